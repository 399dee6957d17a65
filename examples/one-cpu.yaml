# Two engines that take turns on the CPU, and need nothing but Paceline. docs/walkthroughs.md compares them.
#
# `server` stands for any engine with a command line: here it is a second Paceline, so `paceline` must be on the PATH.
# one-gpu.yaml has the same shape with vLLM, SGLang and llama-server.
backends:
  embedded:
    kind: openvino
    group: cpu
    max_concurrency: ${BATCH:-4}
  server:
    group: cpu
    command: paceline serve --model builtin/smollm2-int4 --port {port} --state off
models:
  smollm2:
    variants:
      int8: {checkpoint: builtin/smollm2-int8, backends: [embedded]}
      int4: {checkpoint: builtin/smollm2-int4, served_name: smollm2-int4, backends: [server]}
