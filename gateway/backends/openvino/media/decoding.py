"""Decodes images and videos into upright RGB pixels at the size that the model takes."""

import io
import math
import struct
import time
import warnings
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import av
import pi_heif
from PIL import ExifTags, Image

from gateway.backends.openvino.messages import PixelBudget, Pixels
from gateway.config.openvino import MediaLimits
from gateway.errors import ClientError

SAMPLES_PER_S = 2  # as Qwen's own processor samples
LEAST_FRAMES = 4
MAX_ASPECT = 200  # OpenVINO refuses more
_IMAGE_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF")
# Self-contained formats only: a playlist could name local files or URLs.
_VIDEO_OPTIONS = {"format_whitelist": "mov,matroska,avi,mpegts,mpeg,ogg,flv,gif", "protocol_whitelist": "none"}
_TURNS_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# What Pillow's readers raise on bytes that they do not expect.
_DAMAGE = (
    OSError,
    ValueError,
    SyntaxError,
    EOFError,
    RuntimeError,
    TypeError,
    LookupError,
    OverflowError,
    struct.error,
)

pi_heif.register_heif_opener()
warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # `max_pixels` is the limit


def decode_image(data: bytes, limits: MediaLimits, budget: PixelBudget | None) -> Pixels:
    try:
        image: Image.Image = Image.open(io.BytesIO(data), formats=_IMAGE_FORMATS)
        _require_size(*image.size, limits)
        image = _to_rgb(_upright(image))
    except Image.DecompressionBombError:
        raise ClientError("it has too many pixels (`media.max_pixels`)") from None
    except _DAMAGE:
        raise ClientError(f"it is damaged, or not one of {', '.join(_IMAGE_FORMATS)}") from None
    width, height = fit(*image.size, 1, limits, budget)
    pixels = image.resize((width, height), Image.Resampling.BICUBIC).tobytes()
    return Pixels((height, width, 3), pixels, _tokens(width, height, budget))


def decode_video(data: bytes, limits: MediaLimits, budget: PixelBudget | None) -> Pixels:
    deadline = time.monotonic() + limits.timeout_s
    try:
        times, keys, duration_s = _scan(data, limits, deadline)
        count = min(max(int(duration_s * SAMPLES_PER_S + 1e-6), LEAST_FRAMES), limits.max_frames, len(times))
        wanted = _spread(times, count)
        frames, size = [], None
        for frame in _frames_at(data, wanted, keys, limits, deadline):
            image = Image.fromarray(frame.to_ndarray(format="rgb24")).rotate(frame.rotation, expand=True)
            size = size or fit(*image.size, count, limits, budget)
            frames.append(image.resize(size, Image.Resampling.BICUBIC).tobytes())
    except av.FFmpegError:
        size = None
    if size is None:
        raise ClientError("it is damaged, or not a video in MP4, MOV, WebM, MKV, AVI, MPEG, Ogg, FLV or GIF")
    frames += frames[-1:] * (count - len(frames))
    span_s = duration_s * (len(times) - 1) / len(times)
    tokens = math.ceil(count / 2) * _tokens(*size, budget)
    return Pixels((count, size[1], size[0], 3), b"".join(frames), tokens, (count - 1) / span_s if span_s else 1)


def fit(width: int, height: int, frames: int, limits: MediaLimits, budget: PixelBudget | None) -> tuple[int, int]:
    """The size nearest to the original that keeps to the budget, by the rule of Qwen's processors."""
    step, least, most = (budget.step, budget.least, budget.most) if budget else (1, 1, limits.resize_pixels * frames)
    most = min(most // frames, limits.resize_pixels)
    area = math.prod(round(side / step) * step for side in (width, height))
    snap: Callable[[float], int]
    if area > most:
        scale, snap = math.sqrt(most / (width * height)), math.floor
    elif area * frames < least:
        scale, snap = math.sqrt(least / (frames * width * height)), math.ceil
    else:
        scale, snap = 1, round
    return max(1, snap(width * scale / step)) * step, max(1, snap(height * scale / step)) * step


def _tokens(width: int, height: int, budget: PixelBudget | None) -> int:
    """Of an image or a pair of frames, with the two tokens that enclose it."""
    return width * height // budget.step**2 + 2 if budget else 0


def _upright(image: Image.Image) -> Image.Image:
    """Reads the orientation alone. Pillow's `exif_transpose` writes every tag back, and fails on a malformed one."""
    image.load()  # which turns a TIFF, and drops its orientation
    try:
        turn = _TURNS_BY_ORIENTATION[image.getexif()[ExifTags.Base.Orientation]]
    except _DAMAGE:  # absent or unreadable
        return image
    return image.transpose(turn)


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I;16"):  # `convert` would clip to white
        image = image.convert("I").point(lambda value: value / 257).convert("L")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _require_size(width: int, height: int, limits: MediaLimits) -> None:
    if width * height > limits.max_pixels:
        raise ClientError(f"at {width}x{height} it has over {limits.max_pixels} pixels (`media.max_pixels`)")
    if max(width, height) > MAX_ASPECT * min(width, height):
        raise ClientError(f"at {width}x{height} one side is over {MAX_ASPECT} times the other")


def _require_time(deadline: float, limits: MediaLimits) -> None:
    if time.monotonic() > deadline:
        raise ClientError(f"decoding it took over {limits.timeout_s:g} s (`media.timeout_s`)")


def _open(data: bytes) -> Any:
    return av.open(io.BytesIO(data), "r", container_options=_VIDEO_OPTIONS, metadata_errors="ignore")


def _scan(data: bytes, limits: MediaLimits, deadline: float) -> tuple[list[int], list[int], float]:
    """The times of all frames and of the key frames, and the duration. Headers lack these in browsers' recordings."""
    with _open(data) as container:
        stream = container.streams.best("video")
        if stream is None or stream.codec_context is None:
            raise ClientError("it has no video track that can be decoded")
        _require_size(stream.width, stream.height, limits)
        times, keys = [], []
        for packet in container.demux(stream):
            _require_time(deadline, limits)
            if packet.size and not packet.is_discard:  # phones trim a clip by marking frames
                times.append(_time(packet))
            if packet.size and packet.is_keyframe:
                keys.append(_time(packet))
        if not times:
            raise ClientError("it has no frames")
        times.sort()
        span_s = float((times[-1] - times[0]) * stream.time_base)
        return times, keys, span_s * len(times) / max(1, len(times) - 1)


def _time(item: Any) -> int:
    return int(item.pts if item.pts is not None else item.dts or 0)


def _spread(times: list[int], count: int) -> list[int]:
    """The frames nearest to evenly spaced moments, which differ from every n-th frame when the frame rate varies."""
    chosen = []
    for index in range(count):
        moment = times[0] + (times[-1] - times[0]) * index / max(1, count - 1)
        after = min(bisect_left(times, moment), len(times) - 1)
        chosen.append(min(times[max(0, after - 1) : after + 1], key=lambda time: abs(time - moment)))
    return chosen


def _frames_at(
    data: bytes, wanted: list[int], keys: list[int], limits: MediaLimits, deadline: float
) -> Iterator[av.VideoFrame]:
    """Decodes only from the key frame before each wanted frame."""
    pending = deque(wanted)
    with _open(data) as container:
        stream = container.streams.best("video")
        stream.codec_context.options = {"max_pixels": str(2 * limits.max_pixels)}  # the size may change mid-stream
        stream.thread_type = "AUTO"
        for packet in container.demux(stream):
            _require_time(deadline, limits)
            start = keys[max(0, bisect_right(keys, pending[0]) - 1)] if keys else 0
            if packet.size and _time(packet) < start and keys[0] < start:
                continue
            for frame in packet.decode():
                while _time(frame) >= pending[0]:
                    yield frame
                    pending.popleft()
                    if not pending:
                        return
