# Qwen3.5-35B-A3B in INT4 on an Intel CPU or GPU, inside the gateway. The weights take about 22 GiB, and are downloaded
# at the first start. There is no engine to launch.
#
#   paceline check --config examples/openvino.yaml
#   paceline serve --config examples/openvino.yaml
backends:
  desk: {kind: openvino, device: "${OPENVINO_DEVICE:-CPU}"}
models:
  qwen3.5-35b:
    variants:
      int4-ov: {checkpoint: OpenVINO/Qwen3.5-35B-A3B-int4-ov, backends: [desk]}
