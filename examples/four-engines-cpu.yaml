# One small model on four real engines, on one Linux x86-64 machine with no GPU. They take about 8 GB of memory together.
#
#   for engine in llamacpp vllm sglang; do tests/engines/engines.sh install $engine; done
#   tests/engines/engines.sh serve vllm 18002 &
#   tests/engines/engines.sh serve sglang 18003 &
#   docker model package --gguf ~/.cache/engines/models/SmolLM2-135M-Instruct.gguf --context-size 2048 ai/smollm2
#   paceline serve --config examples/four-engines-cpu.yaml
backends:
  openvino: {kind: openvino, properties: {INFERENCE_NUM_THREADS: 1}}  # The test engines have one thread each too.
  vllm: {kind: vllm, url: "http://127.0.0.1:18002", max_concurrency: 4}
  sglang: {kind: sglang, url: "http://127.0.0.1:18003"}
  runner: {kind: docker-model-runner, url: "http://127.0.0.1:12434"}
models:
  smollm2:
    variants:
      int8: {checkpoint: builtin/smollm2-int8, backends: [openvino]}
      fp32: {checkpoint: HuggingFaceTB/SmolLM2-135M-Instruct, served_name: smollm2, backends: [vllm, sglang]}
      q8-0: {checkpoint: ai/smollm2, backends: [runner]}
