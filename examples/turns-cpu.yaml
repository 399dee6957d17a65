# One small model on three real engines that take turns, on one Linux x86-64 machine with no GPU.
#
#   for engine in llamacpp vllm; do tests/engines/engines.sh install $engine; done
#   paceline bench --config examples/turns-cpu.yaml --profile smoke
backends:
  openvino: {kind: openvino, group: cpu}
  llamacpp:
    kind: llamacpp
    group: cpu
    command: ../tests/engines/engines.sh serve llamacpp {port}
  vllm:
    kind: vllm
    group: cpu
    max_concurrency: 4
    command: ../tests/engines/engines.sh serve vllm {port}
models:
  smollm2:
    variants:
      int8: {checkpoint: builtin/smollm2-int8, backends: [openvino]}
      q8-0: {checkpoint: SmolLM2-135M-Instruct.gguf, served_name: smollm2, backends: [llamacpp]}
      fp32: {checkpoint: HuggingFaceTB/SmolLM2-135M-Instruct, served_name: smollm2, backends: [vllm]}
