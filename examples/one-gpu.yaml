# Three engines that take turns on one NVIDIA GPU of 32 GB or more. The gateway starts each when a request needs it, so
# there is nothing to launch. To compare all three in one run:
#
#   paceline bench --config examples/one-gpu.yaml
x-shared: &gpu0
  group: gpu0
  idle_stop_s: 1800
  env: {CUDA_VISIBLE_DEVICES: "0"}

backends:
  vllm:
    <<: *gpu0
    kind: vllm
    max_concurrency: 64 # as --max-num-seqs, which vLLM does not report
    command: >
      vllm serve RedHatAI/Qwen3.6-35B-A3B-NVFP4 --host 127.0.0.1 --port {port} --max-model-len 65536 --max-num-seqs 64
      --reasoning-parser qwen3 --enable-auto-tool-choice --tool-call-parser qwen3_coder --enable-prompt-tokens-details
  sglang:
    <<: *gpu0
    kind: sglang
    command: >
      sglang serve --model-path RedHatAI/Qwen3.6-35B-A3B-NVFP4 --host 127.0.0.1 --port {port} --context-length 65536
      --reasoning-parser qwen3 --tool-call-parser qwen3_coder --enable-cache-report
  llamacpp:
    <<: *gpu0
    kind: llamacpp
    command: >
      llama-server -m "${GGUF:-Qwen3.6-35B-A3B-Q4_K_M.gguf}" --alias qwen3.6-35b --host 127.0.0.1 --port {port}
      --ctx-size 131072 --parallel ${SLOTS:-2} --n-gpu-layers 999 --metrics
models:
  qwen3.6-35b:
    defaults: {top_k: 20}
    variants:
      nvfp4: {checkpoint: RedHatAI/Qwen3.6-35B-A3B-NVFP4, backends: [vllm, sglang]}
      q4-k-m: {checkpoint: Qwen3.6-35B-A3B-Q4_K_M.gguf, served_name: qwen3.6-35b, backends: [llamacpp]}
