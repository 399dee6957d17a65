# Adds Qwen3.6 on SGLang. It needs an NVIDIA GPU with 32 GB, and NVIDIA's container toolkit.
#
#   docker compose -f compose.yaml -f deploy/compose/sglang.yaml up
services:
  gateway:
    environment:
      USE_SGLANG: "true"

  sglang:
    image: lmsysorg/sglang:${SGLANG_TAG:-v0.5.23}
    entrypoint: [sglang, serve]
    command:
      - --model-path=RedHatAI/Qwen3.6-35B-A3B-NVFP4
      - --host=0.0.0.0
      - --port=30000
      - --context-length=${GPU_CONTEXT:-32768}
      - --max-running-requests=${SGLANG_SLOTS:-64}
      - --mem-fraction-static=${SGLANG_MEMORY_SHARE:-0.85}
      - --reasoning-parser=qwen3
      - --tool-call-parser=qwen3_coder
      - --enable-metrics
      - --enable-cache-report
    environment:
      HF_TOKEN:
      SGLANG_ENABLE_HEALTH_ENDPOINT_GENERATION: "0" # or each health check generates a token
    volumes:
      - gpu-models:/root/.cache
    shm_size: 16gb
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, device_ids: ["${SGLANG_GPU:-0}"], capabilities: [gpu]}
    healthcheck:
      test: [CMD, python3, -c, "import http.client as h; c = h.HTTPConnection('127.0.0.1:30000'); c.request('GET', '/health'); exit(c.getresponse().status != 200)"]
      interval: 15s
      start_period: 1h # the first start downloads 21 GiB
    restart: unless-stopped
    logging:
      driver: local

volumes:
  gpu-models:
