"""The checks that hold a media file to the config's limits. Each error completes "Image 1 cannot be used: ..."."""

from gateway.config.openvino import MediaLimits
from gateway.errors import ClientError

MAX_ASPECT = 200  # OpenVINO refuses more.


def require_file_size(size_bytes: int, limits: MediaLimits) -> None:
    if size_bytes > limits.max_bytes:
        raise ClientError(f"it is larger than {limits.max_bytes} bytes (`media.max_bytes`)")


def require_dimensions(width: int, height: int, limits: MediaLimits) -> None:
    if width * height > limits.max_pixels:
        raise ClientError(f"at {width}x{height} it has over {limits.max_pixels} pixels (`media.max_pixels`)")
    if max(width, height) > MAX_ASPECT * min(width, height):
        raise ClientError(f"at {width}x{height} one side is over {MAX_ASPECT} times the other")
