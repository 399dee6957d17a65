"""Who may call."""

import hashlib
import hmac
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from starlette.requests import Request

from gateway.config.server import ApiKey
from gateway.errors import ClientError
from gateway.routing.job import KEYLESS, Tenant


class Caller(NamedTuple):
    name: str | None
    admin: bool
    tenant: Tenant = KEYLESS


ANYONE = Caller(None, admin=True)


class _KnownKey(NamedTuple):
    digest: bytes
    caller: Caller


class Access:
    def __init__(self) -> None:
        self._keys: list[_KnownKey] = []

    def configure(self, keys: Sequence[ApiKey]) -> None:
        self._keys = []
        for number, key in enumerate(keys, 1):
            name = key.name or f"key-{number}"
            caller = Caller(name, key.admin, Tenant(name, key.share, key.max_concurrency))
            self._keys.append(_KnownKey(_digest(key.key.get_secret_value().encode()), caller))

    def identify(self, headers: Mapping[bytes, bytes]) -> Caller:
        if not self._keys:
            return ANYONE
        for key in _offered_keys(headers):
            if caller := self._caller_with(key):
                return caller
        message = "A valid API key is required: send it as `Authorization: Bearer KEY` or `x-api-key: KEY`."
        raise ClientError(message, status=401, code="invalid_api_key")

    async def any_key(self, request: Request) -> None:
        self.identify(dict(request.scope["headers"]))

    async def admin_key(self, request: Request) -> None:
        caller = self.identify(dict(request.scope["headers"]))
        if not caller.admin:
            raise ClientError("This needs a key that has `admin: true`.", status=403, code="admin_key_required")
        # With no keys set, any site that the operator visits could otherwise post here through the browser.
        if caller is ANYONE and request.headers.get("sec-fetch-site") in ("cross-site", "same-site"):
            raise ClientError("A page from another origin needs an admin key.", status=403, code="admin_key_required")

    def _caller_with(self, key: bytes) -> Caller | None:
        """It compares with every key, so its time does not tell which one matched."""
        offered = _digest(key)
        matches = [known.caller for known in self._keys if hmac.compare_digest(known.digest, offered)]
        return matches[0] if matches else None


def _offered_keys(headers: Mapping[bytes, bytes]) -> Iterator[bytes]:
    """Anthropic's clients may fill both headers, one of them with a key for somewhere else."""
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    if scheme.lower() == b"bearer":
        yield token.strip()
    yield headers.get(b"x-api-key", b"").strip()


def _digest(key: bytes) -> bytes:
    """Digests have one length, so comparing them tells nothing of a key's."""
    return hashlib.sha256(key).digest()
