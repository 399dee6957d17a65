"""Who may call."""

import hashlib
import hmac
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gateway.config.server import ApiKey
from gateway.errors import ClientError


class Caller(NamedTuple):
    name: str | None
    admin: bool


ANYONE = Caller(None, admin=True)


class Access:
    def __init__(self, keys: Sequence[ApiKey]) -> None:
        self._callers = [
            (_digest(key.key.get_secret_value().encode()), Caller(key.name or f"key-{number}", key.admin))
            for number, key in enumerate(keys, 1)
        ]

    def identify(self, headers: Mapping[bytes, bytes]) -> Caller:
        if not self._callers:
            return ANYONE
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        offered = _digest(token.strip() if scheme.lower() == b"bearer" else b"")
        matches = [caller for digest, caller in self._callers if hmac.compare_digest(digest, offered)]
        if not matches:
            message = "A valid API key is required: send it as `Authorization: Bearer KEY`."
            raise ClientError(message, status=401, code="invalid_api_key")
        return matches[0]


def _digest(key: bytes) -> bytes:
    """Digests have one length, so comparing them tells nothing of a key's."""
    return hashlib.sha256(key).digest()
