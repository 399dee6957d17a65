# The gateway's config under Compose. Each overlay in this folder sets the variables that turn its backend on.
backends:
  local:
    kind: openvino
    device: ${OPENVINO_DEVICE:-CPU}
  qwen-openvino:
    kind: openvino
    enabled: ${USE_QWEN_OPENVINO:-false}
    device: ${OPENVINO_DEVICE:-CPU}
  vllm:
    kind: vllm
    enabled: ${USE_VLLM:-false}
    url: http://vllm:8000
    max_concurrency: ${VLLM_SLOTS:-} # vLLM does not report it
  sglang:
    kind: sglang
    enabled: ${USE_SGLANG:-false}
    url: http://sglang:30000
  model-runner:
    kind: docker-model-runner
    enabled: ${USE_MODEL_RUNNER:-false}
    url: ${MODEL_RUNNER_URL:-}

models:
  smollm2:
    variants:
      int8: {checkpoint: builtin/smollm2-int8, backends: [local]}
      int4: {checkpoint: builtin/smollm2-int4, backends: [local]}
      gguf: {checkpoint: "ai/smollm2:135M-Q4_K_M", backends: [model-runner]}
  qwen3.6-35b:
    variants:
      nvfp4: {checkpoint: RedHatAI/Qwen3.6-35B-A3B-NVFP4, backends: [vllm, sglang]}
  qwen3.5-35b:
    variants:
      int4-ov: {checkpoint: OpenVINO/Qwen3.5-35B-A3B-int4-ov, backends: [qwen-openvino]}
