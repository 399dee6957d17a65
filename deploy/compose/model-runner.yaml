# Adds smollm2:gguf on Docker Model Runner, which must be turned on in Docker. It needs Compose 2.38 or later.
#
#   docker compose -f compose.yaml -f deploy/compose/model-runner.yaml up
services:
  gateway:
    environment:
      USE_MODEL_RUNNER: "true"
    models:
      smollm2:
        endpoint_var: MODEL_RUNNER_URL

models:
  smollm2:
    model: ai/smollm2:135M-Q4_K_M
    context_size: 8192
