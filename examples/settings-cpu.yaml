# Two engines whose settings a benchmark varies, on one Linux x86-64 machine with no GPU.
#
#   tests/engines/engines.sh install llamacpp
#   paceline bench --config examples/settings-cpu.yaml --target smollm2:q8-0 --vary SLOTS=1,2,4 --users 1,2,4
#   paceline bench --config examples/settings-cpu.yaml --target smollm2:int8 --vary BATCH=1,4 --users 1,2,4
#
# The two reports in docs/images added: --input-tokens 8 --output-tokens 12 --duration 4 --warmup 0.1
backends:
  llamacpp:
    kind: llamacpp
    group: cpu
    command: ../tests/engines/engines.sh serve llamacpp {port} --parallel ${SLOTS:-4}
  openvino:
    kind: openvino
    group: cpu
    max_concurrency: ${BATCH:-8}
    properties: {INFERENCE_NUM_THREADS: "${THREADS:-1}"}
models:
  smollm2:
    variants:
      q8-0: {checkpoint: SmolLM2-135M-Instruct.gguf, served_name: smollm2, backends: [llamacpp]}
      int8: {checkpoint: builtin/smollm2-int8, backends: [openvino]}
