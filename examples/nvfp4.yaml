# Qwen3.6-35B-A3B in NVFP4 on an NVIDIA GPU of 32 GB or more. Launch vLLM, SGLang, or one of each on its own GPU:
#
#   vllm serve RedHatAI/Qwen3.6-35B-A3B-NVFP4 --port 8000 --max-model-len 65536 --max-num-seqs 64 \
#     --reasoning-parser qwen3 --enable-auto-tool-choice --tool-call-parser qwen3_coder --enable-prompt-tokens-details
#
#   sglang serve --model-path RedHatAI/Qwen3.6-35B-A3B-NVFP4 --host 0.0.0.0 --port 30000 --context-length 65536 \
#     --reasoning-parser qwen3 --tool-call-parser qwen3_coder --enable-cache-report
backends:
  vllm:
    kind: vllm
    url: ${VLLM_URL:-http://127.0.0.1:8000}
    api_key: ${VLLM_API_KEY:-}
    max_concurrency: 64 # as --max-num-seqs, which vLLM does not report
  sglang:
    kind: sglang
    url: ${SGLANG_URL:-http://127.0.0.1:30000}
    enabled: ${USE_SGLANG:-false}
models:
  qwen3.6-35b:
    defaults: {top_k: 20}
    variants:
      nvfp4: {checkpoint: RedHatAI/Qwen3.6-35B-A3B-NVFP4, backends: [vllm, sglang]}
