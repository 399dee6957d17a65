"""One request as routing sees it."""

from collections.abc import Sequence
from math import inf

from msgspec import Struct

from gateway.config.server import ApiKey
from gateway.stored.request_log import Priority, Source
from gateway.wire.request import Request


class Tenant(Struct, frozen=True):
    """Whose request it is: an API key, with the settings that concern the queue. Its name identifies it."""

    name: str
    share: float = 1.0  # This is its weight beside other tenants, in engine time.
    max_concurrency: int | None = None  # Its further requests wait while this many run, or wait for a backend.


KEYLESS = Tenant("")


def tenants_of(keys: Sequence[ApiKey]) -> list[Tenant]:
    """A key without a name is called after its place in the list."""
    return [Tenant(key.name or f"key-{number}", key.share, key.max_concurrency) for number, key in enumerate(keys, 1)]


class Job(Struct, frozen=True, eq=False):
    """What the client asked for. What then happens to it is kept by the router."""

    request: Request
    priority: Priority = "normal"
    source: Source = "live"
    deadline: float = inf  # Generation must start by this time.
    min_quality: float | None = None
    from_admin: bool = False
    tenant: Tenant = KEYLESS
    permitted_models: frozenset[str] | None = None  # By default it may use any.
