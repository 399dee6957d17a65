"""Decodes an image into upright RGB pixels at the size that the model takes."""

import io
import struct
import warnings

import pi_heif
from PIL import ExifTags, Image

from gateway.backends.openvino.media.limits import require_dimensions
from gateway.backends.openvino.media.resizing import fit, min_tokens
from gateway.backends.openvino.messages import PixelBudget, Pixels
from gateway.config.openvino import MediaLimits
from gateway.errors import ClientError

_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF")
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
_16_BIT_PER_8_BIT = 65535 / 255

pi_heif.register_heif_opener()
warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # `media.max_pixels` is the limit.


def decode_image(data: bytes, limits: MediaLimits, budget: PixelBudget | None) -> Pixels:
    try:
        image: Image.Image = Image.open(io.BytesIO(data), formats=_FORMATS)
        require_dimensions(image.width, image.height, limits)
        image = _to_rgb(_upright(image))
    except Image.DecompressionBombError:
        raise ClientError("it has too many pixels (`media.max_pixels`)") from None
    except _DAMAGE:
        raise ClientError(f"it is damaged, or not one of {', '.join(_FORMATS)}") from None
    size = fit(image.width, image.height, frames=1, limits=limits, budget=budget)
    return Pixels(
        shape=(size.height, size.width, 3),
        data=image.resize(size, Image.Resampling.BICUBIC).tobytes(),
        min_tokens=min_tokens(size, budget),
    )


def _upright(image: Image.Image) -> Image.Image:
    """Reads the orientation alone. Pillow's `exif_transpose` writes every tag back, and fails on a malformed one."""
    image.load()  # Loading turns a TIFF and drops its orientation, so it must come first.
    try:
        orientation = image.getexif()[ExifTags.Base.Orientation]
        turn = _TURNS_BY_ORIENTATION[orientation]
    except _DAMAGE:  # The orientation is absent, unreadable or upright.
        return image
    return image.transpose(turn)


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I;16"):  # `convert` alone would clip 16-bit grey to white.
        image = image.convert("I").point(lambda value: value / _16_BIT_PER_8_BIT).convert("L")
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    return image.convert("RGB")
