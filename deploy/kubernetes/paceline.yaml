server:
  api_keys: ["${PACELINE_API_KEY}"]
  grace_period_s: 110 # with the preStop sleep, it must fit in terminationGracePeriodSeconds

backends:
  vllm: {kind: vllm, url: "http://vllm:8000"}

models:
  qwen3.6-35b:
    variants:
      nvfp4: {checkpoint: RedHatAI/Qwen3.6-35B-A3B-NVFP4, backends: [vllm]}
