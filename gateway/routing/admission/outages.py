"""Which backends have stopped serving, and whether they may only be restarting.

An engine that is gone fails each request at once. Left alone, it would use up a whole queue before a probe noticed.
"""

from collections.abc import Callable, Container
from dataclasses import dataclass
from functools import partial

from gateway.errors import GatewayError, Overloaded, Unreachable
from gateway.routing.decisions import CallLater
from gateway.routing.state.backend import BackendState

SHORT_OUTAGE_S = 5.0  # Waiting requests keep their places for at least this long, even if the backend is found down.
_FAILURES_IN_A_ROW = 2  # One dropped connection is no outage.


def may_be_outage(error: GatewayError) -> bool:
    """An engine that restarts drops connections, or answers 503. One that names a time to come back is paused."""
    return isinstance(error, Unreachable) or (isinstance(error, Overloaded) and not error.retry_after_s)


@dataclass(eq=False)
class _Outage:
    failed_attempts: int = 0
    has_failed_a_probe: bool = False
    is_short: bool = True


class Outages:
    """`on_change` hears of a backend whose waiting requests should be weighed again."""

    def __init__(self, call_later: CallLater, on_change: Callable[[BackendState], None]) -> None:
        self.away: set[BackendState] = set()  # No waiting request is sent to these until they pass a probe.
        self._outages: dict[BackendState, _Outage] = {}
        self._call_later = call_later
        self._on_change = on_change

    def is_short(self, backend: BackendState) -> bool:
        outage = self._outages.get(backend)
        return outage is not None and outage.is_short

    def attempt_failed(self, backend: BackendState) -> None:
        outage = self._outage_of(backend)
        outage.failed_attempts += 1
        if outage.failed_attempts == _FAILURES_IN_A_ROW:
            self.away.add(backend)
            self._on_change(backend)

    def attempt_succeeded(self, backend: BackendState) -> None:
        """It does not bring a backend back, because an engine that shuts down may still finish its replies."""
        if backend in self._outages and backend not in self.away and backend.condition.is_up:
            del self._outages[backend]

    def probed(self, backend: BackendState, *, has_passed: bool, went_down: bool) -> None:
        """`went_down` says that the probe took some of its targets out of service."""
        if went_down or (backend in self._outages and not has_passed):
            self._outage_of(backend).has_failed_a_probe = True
        elif backend in self._outages:
            self._end(backend)

    def reconfigured(self, backends: Container[BackendState]) -> None:
        """Forgets the backends that are gone."""
        self._outages = {backend: outage for backend, outage in self._outages.items() if backend in backends}
        self.away.intersection_update(self._outages)

    def _outage_of(self, backend: BackendState) -> _Outage:
        if backend not in self._outages:
            outage = self._outages[backend] = _Outage()
            self._call_later(SHORT_OUTAGE_S, partial(self._has_lasted, backend, outage))
        return self._outages[backend]

    def _has_lasted(self, backend: BackendState, outage: _Outage) -> None:
        """If probes are so rare that none has run by now, requests must find out whether the engine is back."""
        if self._outages.get(backend) is not outage:
            return
        if outage.has_failed_a_probe:
            outage.is_short = False
            self._on_change(backend)
        else:
            self._end(backend)

    def _end(self, backend: BackendState) -> None:
        outage = self._outages.pop(backend)
        if outage.has_failed_a_probe or backend in self.away:
            self.away.discard(backend)
            self._on_change(backend)
