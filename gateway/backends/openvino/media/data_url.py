"""Reads the bytes in a `data:` URL."""

import base64
import binascii
import re
from urllib.parse import unquote_to_bytes

from gateway.backends.openvino.media.limits import require_file_size
from gateway.config.openvino import MediaLimits
from gateway.errors import ClientError

_SCHEME = "data:"
# A piece is a stretch of text that does not end inside a %XX escape.
_PIECE = re.compile(r".{1,16384}[^%]{0,2}", re.DOTALL)
_URL_SAFE_TO_STANDARD = bytes.maketrans(b"-_", b"+/")
_WHITESPACE = " \t\r\n"


def is_data_url(url: str) -> bool:
    return url[: len(_SCHEME)].lower() == _SCHEME


def read_data_url(url: str, limits: MediaLimits) -> bytes:
    header, comma, payload = url.partition(",")
    if not comma:
        raise ClientError("its data URL has no comma before the data")
    is_base64 = header.rstrip().lower().endswith(";base64")
    require_file_size(_min_decoded_bytes(payload, is_base64), limits)
    # It is unquoted in pieces, since `unquote_to_bytes` takes over 200 bytes of memory for each escape.
    data = b"".join(unquote_to_bytes(piece.group()) for piece in _PIECE.finditer(payload))
    if is_base64:
        data = _decode_base64(data)
    require_file_size(len(data), limits)
    return data


def _min_decoded_bytes(payload: str, is_base64: bool) -> int:
    """A floor under the file's size, so that a file that is far too large is refused without decoding it."""
    escapes = payload.count("%")
    if not is_base64:
        return len(payload) - 2 * escapes
    filler = sum(payload.count(character) for character in _WHITESPACE + "=")
    filler += 3 * escapes  # Any escape may stand for filler.
    return (len(payload) - filler) * 3 // 4


def _decode_base64(encoded: bytes) -> bytes:
    """Takes either alphabet, with or without line breaks and padding."""
    digits = encoded.translate(_URL_SAFE_TO_STANDARD, delete=_WHITESPACE.encode()).rstrip(b"=")
    padding = b"=" * (-len(digits) % 4)
    try:
        return base64.b64decode(digits + padding, validate=True)
    except binascii.Error:
        raise ClientError("its data URL is not valid base64") from None
