"""Starts and stops simulated engines on the fake clock, as the router orders."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from math import inf
from typing import Any

from gateway.routing.catalog.backend import RoutedBackend
from gateway.routing.router import Router
from gateway.routing.state.backend import BackendState
from gateway.simulation.clock import FakeClock
from gateway.wire.probe import ProbeResult


@dataclass
class Managed:
    """How one engine starts and stops. `settings` are its keys in the config, such as `group`."""

    load_s: float
    stop_s: float = 0.0
    fails_to_start: bool = False
    pause_s: float = 1.0  # This is its back-off after a failure.
    settings: Mapping[str, Any] = field(default_factory=dict)


@dataclass
class EngineRun:
    backend: str
    started_at: float
    stop_ordered_at: float = inf
    gone_at: float = inf


class ClockedControl:
    """It is the router's `EngineControl`."""

    def __init__(
        self, router: Router, clock: FakeClock, engines: Mapping[str, Managed], probe: Callable[[str], ProbeResult]
    ) -> None:
        self.runs: list[EngineRun] = []
        self._router = router
        self._clock = clock
        self._engines = engines
        self._probe = probe
        self._backends = {backend.state: backend for backend in router.catalog.backends.values()}
        self._latest: dict[BackendState, EngineRun] = {}
        router.engines_controlled_by(self)

    def start(self, backend: BackendState) -> None:
        routed = self._backends[backend]
        run = self._latest[backend] = EngineRun(routed.spec.name, self._clock.now)
        self.runs.append(run)
        self._clock.after(self._engines[run.backend].load_s, partial(self._end_load, routed, run))

    def stop(self, backend: BackendState) -> None:
        run = self._latest[backend]
        run.stop_ordered_at = self._clock.now
        run.gone_at = self._clock.now + self._engines[run.backend].stop_s
        self._clock.at(run.gone_at, partial(self._router.engine_stopped, self._backends[backend]))

    def _end_load(self, backend: RoutedBackend, run: EngineRun) -> None:
        engine = self._engines[run.backend]
        if run.stop_ordered_at < inf:
            return
        if engine.fails_to_start:
            self._router.engine_failed(backend, "it exited with code 1", engine.pause_s)
        else:
            self._router.engine_started(backend, self._probe(run.backend))
