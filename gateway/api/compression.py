"""Expands a request body that came with a `Content-Encoding`."""

import gzip
import io
import sys
import zlib
from collections.abc import Callable, Iterator

from gateway.errors import MAX_QUOTED_CHARS, ClientError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_PIECE_BYTES = 2**18
_READERS: dict[str, Callable[[io.BytesIO], io.BufferedIOBase]] = {
    "gzip": gzip.open,
    "x-gzip": gzip.open,
    "zstd": zstd.open,
}


def encoding_of(header: bytes | None) -> str | None:
    """None for a body that is not compressed. Raises ClientError for an encoding that cannot be read."""
    if header is None:
        return None
    encoding = header.decode("latin-1").strip().lower()
    if encoding in ("", "identity"):
        return None
    if encoding not in _READERS:
        message = f"The `Content-Encoding` `{encoding[:MAX_QUOTED_CHARS]}` is not supported: use gzip, zstd or none."
        raise ClientError(message, status=415, code="unsupported_encoding")
    return encoding


def expanded(raw: bytes, encoding: str) -> Iterator[bytes]:
    """Gives the body in pieces, so that the caller can stop at its limit."""
    try:
        with _READERS[encoding](io.BytesIO(raw)) as reader:
            while piece := reader.read(_PIECE_BYTES):
                yield piece
    except (OSError, EOFError, zlib.error, zstd.ZstdError) as error:
        raise ClientError(f"The request body is not valid {encoding}: {error}") from None
