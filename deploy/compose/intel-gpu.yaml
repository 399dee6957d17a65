# Moves the embedded engine to an Intel GPU, on Linux.
#
#   RENDER_GID=$(stat -c %g /dev/dri/renderD128) docker compose -f compose.yaml -f deploy/compose/intel-gpu.yaml up
services:
  gateway:
    image: paceline-gateway-intel-gpu
    build:
      target: intel-gpu
    environment:
      OPENVINO_DEVICE: ${OPENVINO_DEVICE:-GPU}
    devices: ["/dev/dri:/dev/dri"]
    group_add: ["${RENDER_GID:?set it to the group that owns the GPU, which stat -c %g /dev/dri/renderD128 prints}"]
