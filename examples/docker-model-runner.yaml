# A GGUF of Qwen3.6-35B-A3B on Docker Model Runner:
#
#   docker desktop enable model-runner --tcp 12434    # on Docker Engine: docker model install-runner
#   docker model pull hf.co/unsloth/Qwen3.6-35B-A3B-GGUF:UD-Q4_K_M
#
# Names are compared as the runner stores them, so `smollm2` finds `ai/smollm2:latest`. What `docker model configure` has set
# overrules the packaged context. To reach the runner from another machine without a tunnel: docker model install-runner --host
#
# Compose sets LLM_URL and LLM_MODEL for a service that lists the model `llm`.
backends:
  runner: {kind: docker-model-runner, url: "${LLM_URL:-http://127.0.0.1:12434}"}
models:
  qwen3.6-35b:
    variants:
      gguf:
        checkpoint: ${LLM_MODEL:-hf.co/unsloth/Qwen3.6-35B-A3B-GGUF:UD-Q4_K_M}
        backends: [runner]
