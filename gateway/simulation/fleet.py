"""Routers in front of simulated engines. It takes the place of the gateway's probe loops."""

import itertools
from collections.abc import Callable, Mapping
from math import inf

from gateway.config.schema import Config
from gateway.routing.catalog.catalog import Catalog
from gateway.routing.job import Job
from gateway.routing.router import Router
from gateway.simulation.client import Client
from gateway.simulation.clock import FakeClock
from gateway.simulation.engine import Engine
from gateway.simulation.trip import Trip

_PROBE_INTERVAL_S = 1.0


class Simulation:
    def __init__(
        self,
        config: Config,
        engines: Mapping[str, Engine],
        clock: FakeClock,
        *,
        replicas: int = 1,
        probes_idle_engines: bool = True,
    ) -> None:
        """Several `replicas` of the router share nothing, and get the requests in turn.

        Idle engines need no probes if they never fail and have no other clients. Quiet hours then cost nothing.
        """
        self.routers = [Router(Catalog(config, engines), clock, clock.after) for _ in range(replicas)]
        self._engines = engines
        self._clock = clock
        self._probes_idle_engines = probes_idle_engines
        self._balancer = itertools.cycle(self.routers)
        self._probe(with_idle=True)

    def arrive(self, job: Job, trip: Trip, on_end: Callable[[], None], patience_s: float = inf) -> None:
        """A request comes now. Its trip is filled in as it goes, and `on_end` is called once, however it ends."""
        Client(next(self._balancer), self._engines, self._clock, job, trip, on_end).arrive(patience_s)

    def run(self) -> None:
        """Runs the clock until nothing is left to happen."""
        self._clock.after(0, self._keep_probing)
        self._clock.run()

    def _keep_probing(self) -> None:
        self._probe(with_idle=self._probes_idle_engines)
        self._clock.after(0, self._probe_again_unless_idle)  # A probe itself may leave the router something to do.

    def _probe_again_unless_idle(self) -> None:
        if self._clock.is_idle:
            return
        at = self._clock.now + _PROBE_INTERVAL_S
        self._clock.at(at if self._probes_idle_engines else max(at, self._clock.next_time), self._keep_probing)

    def _probe(self, *, with_idle: bool) -> None:
        for router in self.routers:
            for name, backend in router.catalog.backends.items():
                lifecycle = backend.state.lifecycle
                if (with_idle or backend.state.ledger) and (lifecycle is None or lifecycle.is_alive):
                    router.probe_began(backend)
                    router.probed(backend, self._engines[name].probe())
