# Qwen3.6-35B-A3B on a Ryzen AI NPU, with FastFlowLM 0.9.45 or later:
#
#   flm serve qwen3.6-moe:35b-a3b --ctx-len 32768
backends:
  npu: {kind: fastflowlm, url: "${FLM_URL:-http://127.0.0.1:52625}"}
models:
  qwen3.6-35b:
    variants:
      npu2:
        checkpoint: FastFlowLM/Qwen3.6-35B-A3B-NPU2
        served_name: qwen3.6-moe:35b-a3b # its own tag, from `flm list`
        inputs: [text, image]
        context: 32768 # as --ctx-len, which it does not report
        backends: [npu]
