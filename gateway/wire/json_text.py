"""Small helpers around msgspec's JSON codec."""

from typing import Any

import msgspec

MALFORMED = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)  # Decoding bad JSON raises one of these.


def json_text(value: Any) -> str:
    return msgspec.json.encode(value).decode()
