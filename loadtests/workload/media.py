"""Pictures and clips for the vision profiles. Each is new, since engines cache what they have encoded."""

import base64
import io
import random
from typing import Any

import av
from PIL import Image

VIDEO_FRAMES = 8
VIDEO_FRAMES_PER_S = 2


def media_part(kind: str, pixels: int, rng: random.Random) -> dict[str, Any]:
    """An OpenAI content part that holds a square image or video."""
    data = io.BytesIO()
    if kind == "image":
        _picture(pixels, rng).save(data, "JPEG")
    else:
        with av.open(data, "w", format="mp4") as container:
            stream = container.add_stream("mpeg4", rate=VIDEO_FRAMES_PER_S)
            stream.width = stream.height = pixels
            for _ in range(VIDEO_FRAMES):
                container.mux(stream.encode(av.VideoFrame.from_image(_picture(pixels, rng))))  # type: ignore[no-untyped-call]
            container.mux(stream.encode())
    media_type = "image/jpeg" if kind == "image" else "video/mp4"
    url = f"data:{media_type};base64,{base64.b64encode(data.getvalue()).decode()}"
    return {"type": f"{kind}_url", f"{kind}_url": {"url": url}}


def _picture(pixels: int, rng: random.Random) -> Image.Image:
    return Image.frombytes("RGB", (8, 8), rng.randbytes(8 * 8 * 3)).resize((pixels, pixels), Image.Resampling.NEAREST)
