# Adds Qwen3.6 on vLLM. It needs an NVIDIA GPU with 32 GB, and NVIDIA's container toolkit.
#
#   docker compose -f compose.yaml -f deploy/compose/vllm.yaml up
services:
  gateway:
    environment:
      USE_VLLM: "true"
      VLLM_SLOTS: ${VLLM_SLOTS:-64}

  vllm:
    image: vllm/vllm-openai:v0.35.0
    entrypoint: [vllm, serve]
    command:
      - RedHatAI/Qwen3.6-35B-A3B-NVFP4
      - --host=0.0.0.0
      - --port=8000
      - --max-model-len=${GPU_CONTEXT:-32768}
      - --max-num-seqs=${VLLM_SLOTS:-64}
      - --gpu-memory-utilization=${VLLM_MEMORY_SHARE:-0.9}
      - --reasoning-parser=qwen3
      - --enable-auto-tool-choice
      - --tool-call-parser=qwen3_coder
      - --enable-prompt-tokens-details # reports cached tokens; /metrics is on by default
    environment:
      HF_TOKEN:
      VLLM_NO_USAGE_STATS: "1"
    volumes:
      - gpu-models:/root/.cache
    shm_size: 16gb
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, device_ids: ["${VLLM_GPU:-0}"], capabilities: [gpu]}
    healthcheck:
      test: [CMD, python3, -c, "import http.client as h; c = h.HTTPConnection('127.0.0.1:8000'); c.request('GET', '/health'); exit(c.getresponse().status != 200)"]
      interval: 15s
      start_period: 1h # the first start downloads 21 GiB
    restart: unless-stopped
    logging:
      driver: local

volumes:
  gpu-models:
