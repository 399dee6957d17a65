"""Who is calling, and what they may do."""

import hashlib
import time
from collections.abc import Iterator
from typing import NamedTuple

from starlette.requests import Request
from starlette.types import Scope

from gateway.api.allowance import Allowance
from gateway.api.headers import Headers
from gateway.api.pages import Pages
from gateway.config.schema import Config
from gateway.config.server import ApiKey
from gateway.errors import ClientError
from gateway.routing.job import KEYLESS, Tenant, tenants_of
from gateway.routing.permission import Permitted
from gateway.stored.request_log import Priority
from gateway.telemetry.incidents import Incidents

_RANKS: dict[Priority, int] = {"low": 0, "normal": 1, "high": 2}


class Caller(NamedTuple):
    name: str | None
    id: str | None  # It stays with the key through a reload, unlike the name that a key gets from its place.
    admin: bool
    tenant: Tenant = KEYLESS
    max_priority: Priority = "high"
    models: Permitted = None
    allowance: Allowance | None = None

    def exceeds_priority(self, priority: Priority) -> bool:
        return _RANKS[priority] > _RANKS[self.max_priority]


ANYONE = Caller(name=None, id=None, admin=True)


class Access:
    def __init__(self, incidents: Incidents) -> None:
        self._incidents = incidents
        self._callers: dict[bytes, Caller] = {}  # They are found by the digests of their keys.
        self._pages = Pages([])

    @property
    def key_names(self) -> list[str]:
        return [caller.tenant.name for caller in self._callers.values()]

    def configure(self, config: Config) -> None:
        """A key keeps what it has spent. It is known by its name, or by its secret if it has none."""
        earlier_by_id = {caller.id: caller for caller in self._callers.values()}
        callers: dict[bytes, Caller] = {}
        keys = config.server.api_keys
        for key, tenant in zip(keys, tenants_of(keys), strict=True):
            digest = _digest(key.key.get_secret_value().encode())
            key_id = key.name or digest.hex()
            caller = Caller(
                name=tenant.name,
                id=key_id,
                admin=key.admin,
                tenant=tenant,
                max_priority=key.max_priority,
                models=_permitted_models(key, config),
                allowance=_allowance(key, earlier_by_id.get(key_id)),
            )
            callers.setdefault(digest, caller)
        self._callers = callers
        self._pages = Pages(config.server.cors_origins)

    def identify(self, headers: Headers, scope: Scope) -> Caller:
        """Raises ClientError. Every denial is counted."""
        try:
            return self._holder_of_key(headers) if self._callers else self._anyone(headers, scope)
        except ClientError as error:
            self._denied(error, scope)
            raise

    # These are dependencies of FastAPI's routes.

    async def any_key(self, request: Request) -> Caller:
        return self.identify(dict(request.scope["headers"]), request.scope)

    async def admin_key(self, request: Request) -> None:
        headers = dict(request.scope["headers"])
        caller = self.identify(headers, request.scope)
        if not caller.admin:
            message = "This needs a key that has `admin: true`."
        elif caller is ANYONE and self._pages.is_from_elsewhere(headers):
            message = "A page from another origin needs an admin key."
        else:
            return
        error = ClientError(message, status=403, code="admin_key_required")
        self._denied(error, request.scope)
        raise error

    def _holder_of_key(self, headers: Headers) -> Caller:
        for key in _offered_keys(headers):
            if caller := self._callers.get(_digest(key)):
                return caller
        message = "A valid API key is required: send it as `Authorization: Bearer KEY` or `x-api-key: KEY`."
        raise ClientError(message, status=401, code="invalid_api_key")

    def _anyone(self, headers: Headers, scope: Scope) -> Caller:
        if b"origin" in headers or scope["method"] != "POST":  # A browser sends `Origin` with every POST.
            self._pages.check(headers)
        if scope["path"].startswith("/admin/"):
            self._pages.check_direct_call(headers, local_address=scope["server"][0])
        return ANYONE

    def _denied(self, error: ClientError, scope: Scope) -> None:
        address = scope["client"][0] if scope["client"] else "an unknown address"
        self._incidents.access_denied(str(error.code), address)


def _permitted_models(key: ApiKey, config: Config) -> Permitted:
    if key.models is None:
        return None
    model_of_alias = {alias: name for name, model in config.models.items() for alias in model.aliases}
    return frozenset(model_of_alias.get(name, name) for name in key.models)


def _allowance(key: ApiKey, earlier: Caller | None) -> Allowance | None:
    if not key.requests_per_minute and not key.tokens_per_minute:
        return None
    allowance = earlier.allowance if earlier and earlier.allowance else Allowance()
    allowance.set_limits(time.monotonic(), key.requests_per_minute, key.tokens_per_minute)
    return allowance


def _offered_keys(headers: Headers) -> Iterator[bytes]:
    """Anthropic's clients may fill both headers, one of them with a key for somewhere else."""
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    if scheme.lower() == b"bearer":
        yield token.strip()
    yield headers.get(b"x-api-key", b"").strip()


def _digest(key: bytes) -> bytes:
    """The time that it takes to look up a digest tells nothing of any key."""
    return hashlib.sha256(key).digest()
