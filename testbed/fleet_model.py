"""The gateway's simulation in front of the testbed's engines, whose true speeds the router has to learn.

An engine's `fault` may be `http400`, `http429`, `http500`, `reset`, `hang`, or `frozen`, which also stops its probes.

To play a scenario of testbed/traffic:

    scenario = TRACE_SCENARIOS["agents"]
    users = scenario.users(generated_rows(scenario.trace, seed), seed)
    score = FleetModel(scenario.engine_options(), replicas=2).play(users).score()
"""

import statistics
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import inf
from typing import Any

from gateway.config.schema import Config
from gateway.routing.job import Job
from gateway.simulation.clock import FakeClock
from gateway.simulation.fleet import Simulation
from gateway.simulation.trip import Trip
from gateway.wire.request import parse_request
from testbed.clocked_control import ClockedControl, Managed
from testbed.clocked_engine import clocked_engines
from testbed.playback import Playback, Visit
from testbed.traffic.scoring import TIMEOUT_S
from testbed.traffic.users import ScriptedUser


class FleetModel:
    """The backends `e0`, `e1` and so on. Each serves its engine's `model`, which is `m` by default."""

    def __init__(
        self,
        engines: Sequence[Mapping[str, Any]],
        *,
        replicas: int = 1,
        gauges: bool = True,
        reports_cached: bool = True,
        timeout_s: float = inf,
        backend: Mapping[str, Any] | None = None,
        managed: Mapping[str, Managed] | None = None,
        **routing: Any,
    ) -> None:
        """`timeout_s` is the clients' patience. `backend` and `routing` are settings of the config.

        Several `replicas` of the router share nothing, and get the requests in turn. The first starts and stops the
        backends that are `managed`.
        """
        self.clock = FakeClock()
        self.engines = clocked_engines(engines, self.clock)
        self.trips: list[Trip] = []
        self.timeout_s = timeout_s
        for clocked in self.engines.values():
            clocked.has_gauges = gauges
            clocked.reports_cached = reports_cached

        backends = {name: {"kind": "vllm", "url": name, **(backend or {})} for name in self.engines}
        for name, engine in (managed or {}).items():
            backends[name] |= {"command": [name], **engine.settings}
        served_by = defaultdict(list)
        for name, clocked in self.engines.items():
            served_by[clocked.options.model].append(name)
        models = {name: {"variants": {"base": {"checkpoint": name, "backends": on}}} for name, on in served_by.items()}
        config = Config.model_validate({"backends": backends, "models": models, "routing": routing})
        self._simulation = Simulation(config, self.engines, self.clock, replicas=replicas)
        self.routers = self._simulation.routers
        self.router = self.routers[0]
        self.control = ClockedControl(self.router, self.clock, managed or {}, lambda name: self.engines[name].probe())

    def send(self, time: float, body: dict[str, Any], ttft_s: float = inf, **job_fields: Any) -> Trip:
        trip = Trip(time)
        self.trips.append(trip)
        job = Job(parse_request("chat/completions", body, 0), deadline=time + ttft_s, **job_fields)
        self.clock.at(time, partial(self._arrive, job, trip, on_end=lambda: None))
        return trip

    def play(self, users: Sequence[ScriptedUser]) -> Playback:
        """Runs until the users are done. They give up on a request after a scenario's time-out, if not sooner."""
        self.timeout_s = min(self.timeout_s, TIMEOUT_S)
        playback = Playback(users, self.clock, self.engines.values(), self._serve)
        self.run()
        return playback

    def send_directly(self, time: float, name: str, body: dict[str, Any]) -> None:
        """Some other client puts a request on an engine."""
        self.clock.at(time, partial(self.engines[name].start, body, lambda _generation: None))

    def change(self, time: float, name: str, options: Mapping[str, Any]) -> None:
        self.clock.at(time, partial(vars(self.engines[name].options).update, options))

    def run(self) -> "FleetModel":
        self._simulation.run()
        return self

    def between(self, start: float, end: float = inf) -> list[Trip]:
        return [trip for trip in self.trips if start <= trip.at < end]

    def mean_s(self, start: float = 0.0) -> float:
        return statistics.fmean(min(trip.e2e_s, self.timeout_s) for trip in self.between(start))

    def share(self, name: str, start: float = 0.0, end: float = inf) -> float:
        return statistics.fmean(trip.backend == name for trip in self.between(start, end))

    def _serve(self, visit: Visit) -> None:
        job = Job(parse_request("chat/completions", visit.turn.body(), 0))
        self.trips.append(visit.trip)
        self._arrive(job, visit.trip, visit.on_end)

    def _arrive(self, job: Job, trip: Trip, on_end: Callable[[], None]) -> None:
        self._simulation.arrive(job, trip, on_end, self.timeout_s)
