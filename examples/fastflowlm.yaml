# Qwen3.6-35B-A3B on a Ryzen AI NPU, with FastFlowLM 0.9.45 or later:
#
#   flm serve qwen3.6-moe:35b-a3b --ctx-len 32768
#
# It cannot take stop, seed, n, response_format, logprobs, logit_bias, a forced tool_choice, /v1/completions, or any part but
# text and PNG or JPEG data URLs. Embeddings need `--embed 1`, and the served name embed-gemma:300m.
#
# It keeps settings from one request to the next, so the gateway sets them all: unless the request or `defaults` says otherwise,
# temperature 0.7, top_p 0.8, top_k 20, no penalties and no thinking. It cuts min_p to a whole number, stops at 4,096 tokens
# without max_tokens, and leaves reused tokens out of prompt_tokens.
backends:
  npu: {kind: fastflowlm, url: "${FLM_URL:-http://127.0.0.1:52625}"}
models:
  qwen3.6-35b:
    variants:
      npu2:
        checkpoint: FastFlowLM/Qwen3.6-35B-A3B-NPU2
        served_name: qwen3.6-moe:35b-a3b # its own tag, from `flm list`
        inputs: [text, image]
        context: 32768 # as --ctx-len, which it does not report
        backends: [npu]
