"""How one target has lately answered, beside other targets that got the same requests."""

from math import inf
from typing import NamedTuple

from gateway.config.base import HealthChecks
from gateway.routing.state.breaker import Breaker
from gateway.wire.request import Request

_MEMORY_S = 60.0  # A target that serves other kinds of request is forgiven a kind that it has not failed for so long.


class _Kind(NamedTuple):
    """An engine can be broken for one kind alone, as by a missing chat template or tool parser."""

    endpoint: str
    streamed: bool
    has_tools: bool


class Standing:
    """Each kind of request has a breaker here, from the first failure that is proven until the next success."""

    def __init__(self) -> None:
        self.doubts = 0  # It has failed this many requests since it last served one, whoever was at fault.
        self._breakers: dict[_Kind, Breaker] = {}
        self._served_at: dict[_Kind, float] = {}

    @property
    def breakers(self) -> list[Breaker]:
        return list(self._breakers.values())

    def breaker_for(self, request: Request) -> Breaker | None:
        return self._breakers.get(_kind_of(request)) if self._breakers else None

    def attempted(self, now: float, request: Request) -> None:
        if breaker := self.breaker_for(request):
            breaker.attempted(now)

    def doubted(self) -> None:
        self.doubts += 1

    def blamed(self, now: float, request: Request, failed_at: float, cause: str, health: HealthChecks) -> None:
        """Another target has served a request that this one failed. If this one has worked since, that is past."""
        kind = _kind_of(request)
        if failed_at >= self._served_at.get(kind, -inf):
            self._breakers.setdefault(kind, Breaker(health.failures, health.cooldown_s)).failed(now, cause)

    def served(self, now: float, request: Request) -> None:
        kind = _kind_of(request)
        self.doubts = 0
        self._served_at[kind] = now
        if self._breakers:
            self._breakers.pop(kind, None)
            self._breakers = {other: one for other, one in self._breakers.items() if now - one.failed_at < _MEMORY_S}


def _kind_of(request: Request) -> _Kind:
    return _Kind(request.endpoint, request.stream, bool(request.body.get("tools")))
