# All the builds behind one name, with a hosted model as the last resort. The other examples have the launch lines.
backends:
  vllm: {kind: vllm, url: "${VLLM_URL:-http://127.0.0.1:8000}", max_concurrency: 64}
  sglang: {kind: sglang, url: "${SGLANG_URL:-http://127.0.0.1:30000}", enabled: "${USE_SGLANG:-false}"}
  mac: {kind: docker-model-runner, url: "${LLM_URL:-http://127.0.0.1:12434}", role: overflow}
  npu: {kind: fastflowlm, url: "${FLM_URL:-http://127.0.0.1:52625}", role: manual, optional: true}
  desk: {kind: openvino, device: CPU}
  cloud: {kind: litellm, api_key: "${ANTHROPIC_API_KEY:-}", enabled: "${USE_CLOUD:-false}"}
models:
  qwen3.6-35b:
    aliases: [team]
    fallbacks: [qwen3.5-35b, hosted]
    defaults:
      top_k: 20
      enable_thinking: true # Qwen's own default, which FastFlowLM does not share
    variants:
      nvfp4: {checkpoint: RedHatAI/Qwen3.6-35B-A3B-NVFP4, backends: [vllm, sglang]}
      gguf: {checkpoint: "hf.co/unsloth/Qwen3.6-35B-A3B-GGUF:UD-Q4_K_M", backends: [mac]}
      npu2:
        checkpoint: FastFlowLM/Qwen3.6-35B-A3B-NPU2
        inputs: [text, image]
        backends: [{backend: npu, served_name: "qwen3.6-moe:35b-a3b", context: 32768}]
  qwen3.5-35b: # another model, not only another precision
    variants:
      int4-ov: {checkpoint: OpenVINO/Qwen3.5-35B-A3B-int4-ov, backends: [desk]}
  hosted:
    variants:
      sonnet: {checkpoint: anthropic/claude-sonnet-4-5, backends: [cloud]}
