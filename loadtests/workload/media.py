"""Pictures and clips for the vision profiles. Each is new, since engines cache what they have encoded."""

import base64
import io
import random
from typing import Any

import av
from PIL import Image

VIDEO_FRAMES = 8
VIDEO_FRAMES_PER_S = 2
SQUARES_PER_SIDE = 8


def media_part(kind: str, pixels: int, rng: random.Random) -> dict[str, Any]:
    """An OpenAI content part that holds a square image or video."""
    if kind == "image":
        return {"type": "image_url", "image_url": {"url": _data_url("image/jpeg", _jpeg(pixels, rng))}}
    return {"type": "video_url", "video_url": {"url": _data_url("video/mp4", _mp4(pixels, rng))}}


def _data_url(media_type: str, data: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def _jpeg(pixels: int, rng: random.Random) -> bytes:
    file = io.BytesIO()
    _picture(pixels, rng).save(file, "JPEG")
    return file.getvalue()


def _mp4(pixels: int, rng: random.Random) -> bytes:
    file = io.BytesIO()
    with av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("mpeg4", rate=VIDEO_FRAMES_PER_S)
        stream.width = pixels
        stream.height = pixels
        for _ in range(VIDEO_FRAMES):
            frame = av.VideoFrame.from_image(_picture(pixels, rng))  # type: ignore[no-untyped-call]
            container.mux(stream.encode(frame))
        container.mux(stream.encode())  # This flushes the encoder.
    return file.getvalue()


def _picture(pixels: int, rng: random.Random) -> Image.Image:
    """A grid of squares in random colours."""
    rgb_bytes = rng.randbytes(SQUARES_PER_SIDE**2 * 3)
    grid = Image.frombytes("RGB", (SQUARES_PER_SIDE, SQUARES_PER_SIDE), rgb_bytes)
    return grid.resize((pixels, pixels), Image.Resampling.NEAREST)
