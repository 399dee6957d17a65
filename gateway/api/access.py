"""Who may call."""

import hashlib
import hmac
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from starlette.requests import Request

from gateway.config.server import ApiKey
from gateway.errors import ClientError


class Caller(NamedTuple):
    name: str | None
    admin: bool


ANYONE = Caller(None, admin=True)


class Access:
    def __init__(self) -> None:
        self._callers: list[tuple[bytes, Caller]] = []

    def configure(self, keys: Sequence[ApiKey]) -> None:
        self._callers = [
            (_digest(key.key.get_secret_value().encode()), Caller(key.name or f"key-{number}", key.admin))
            for number, key in enumerate(keys, 1)
        ]

    def identify(self, headers: Mapping[bytes, bytes]) -> Caller:
        """Anthropic's clients may fill both headers, one of them with a key for somewhere else."""
        if not self._callers:
            return ANYONE
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        for key in (token if scheme.lower() == b"bearer" else b"", headers.get(b"x-api-key", b"")):
            offered = _digest(key.strip())
            if matches := [caller for digest, caller in self._callers if hmac.compare_digest(digest, offered)]:
                return matches[0]
        message = "A valid API key is required: send it as `Authorization: Bearer KEY` or `x-api-key: KEY`."
        raise ClientError(message, status=401, code="invalid_api_key")

    async def any_key(self, request: Request) -> None:
        self.identify(dict(request.scope["headers"]))

    async def admin_key(self, request: Request) -> None:
        """With no keys set, any site that the operator visits could otherwise post here through the browser."""
        caller = self.identify(dict(request.scope["headers"]))
        if not caller.admin:
            raise ClientError("This needs a key that has `admin: true`.", status=403, code="admin_key_required")
        if caller is ANYONE and request.headers.get("sec-fetch-site") in ("cross-site", "same-site"):
            raise ClientError("A page from another origin needs an admin key.", status=403, code="admin_key_required")


def _digest(key: bytes) -> bytes:
    """Digests have one length, so comparing them tells nothing of a key's."""
    return hashlib.sha256(key).digest()
