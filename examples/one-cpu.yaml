# Two engines that take turns on the CPU, with nothing to install. docs/walkthroughs.md compares them.
#
# Both are embedded. one-gpu.yaml has the same shape, with a `command` for each of vLLM, SGLang and llama-server.
backends:
  first: {kind: openvino, group: cpu, max_concurrency: "${BATCH:-4}"}
  second: {kind: openvino, group: cpu}
models:
  smollm2:
    variants:
      int8: {checkpoint: builtin/smollm2-int8, backends: [first]}
      int4: {checkpoint: builtin/smollm2-int4, backends: [second]}
