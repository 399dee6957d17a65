# One small model on four real engines, on one Linux x86-64 machine with no GPU. They take about 8 GB of memory together.
#
#   for engine in llamacpp vllm sglang; do tests/engines/engines.sh install $engine; done
#   tests/engines/engines.sh serve llamacpp 18001 &
#   tests/engines/engines.sh serve vllm 18002 &
#   tests/engines/engines.sh serve sglang 18003 &
#   paceline serve --config examples/four-engines-cpu.yaml
backends:
  openvino: {kind: openvino}
  llamacpp: {kind: llamacpp, url: "http://127.0.0.1:18001"}
  vllm: {kind: vllm, url: "http://127.0.0.1:18002", max_concurrency: 4}
  sglang: {kind: sglang, url: "http://127.0.0.1:18003"}
models:
  smollm2:
    variants:
      int8: {checkpoint: builtin/smollm2-int8, backends: [openvino]}
      q8-0: {checkpoint: SmolLM2-135M-Instruct.gguf, served_name: smollm2, backends: [llamacpp]}
      fp32: {checkpoint: HuggingFaceTB/SmolLM2-135M-Instruct, served_name: smollm2, backends: [vllm, sglang]}
