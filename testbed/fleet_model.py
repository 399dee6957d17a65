"""The gateway's own router on a fake clock, in front of simulated engines. It takes the place of dispatch and probes.

An engine's `fault` may be `http400`, `http429`, `http500`, `reset`, `hang`, or `frozen`, which also stops its probes.

To play a scenario of testbed/traffic:

    scenario = TRACE_SCENARIOS["agents"]
    users = scenario.users(generated_rows(scenario.trace, seed), seed)
    score = FleetModel(scenario.engine_options(), replicas=2).play(users).score()
"""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import inf
from typing import Any

import msgspec

from gateway.config.schema import Config
from gateway.errors import BackendError, BackendTimeout, GatewayError
from gateway.routing.catalog.catalog import Catalog
from gateway.routing.decisions import Decision, Placed, Queued
from gateway.routing.job import Job
from gateway.routing.router import Router
from gateway.wire.chunks import Usage
from gateway.wire.probe import Probe, ServedModel
from gateway.wire.request import parse_request
from testbed.clocked_control import ClockedControl, Managed
from testbed.clocked_engine import ClockedEngine, clocked_engines
from testbed.engine import Generation
from testbed.fake_clock import FakeClock
from testbed.playback import Playback, Visit
from testbed.traffic.scoring import TIMEOUT_S
from testbed.traffic.users import ScriptedUser
from testbed.trip import Trip

_PROBE_INTERVAL_S = 1.0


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
        self.reports_cached = reports_cached
        self.timeout_s = timeout_s
        self._gauges = gauges

        backends = {name: {"kind": "vllm", "url": name, **(backend or {})} for name in self.engines}
        for name, engine in (managed or {}).items():
            backends[name] |= {"command": [name], **engine.settings}
        served_by = defaultdict(list)
        for name, clocked in self.engines.items():
            served_by[clocked.options.model].append(name)
        models = {name: {"variants": {"base": {"checkpoint": name, "backends": on}}} for name, on in served_by.items()}
        config = Config.model_validate({"backends": backends, "models": models, "routing": routing})
        self.routers = [Router(Catalog(config, self.engines), self.clock, self.clock.after) for _ in range(replicas)]
        self.router = self.routers[0]
        self.control = ClockedControl(self.router, self.clock, managed or {}, self._passed_probe)
        self._balancer = itertools.cycle(self.routers)
        self._probe_all()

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
        self.clock.at(self.clock.now, self._keep_probing)
        self.clock.run()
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
        _Client(self, next(self._balancer), job, trip, on_end).arrive()

    def _keep_probing(self) -> None:
        self._probe_all()
        self.clock.after(0, self._probe_again_unless_idle)  # A probe itself may leave the router something to do.

    def _probe_again_unless_idle(self) -> None:
        if not self.clock.is_idle:
            self.clock.at(self.clock.now + _PROBE_INTERVAL_S, self._keep_probing)

    def _probe_all(self) -> None:
        for router in self.routers:
            for name, engine in self.engines.items():
                self._probe(router, name, engine)

    def _probe(self, router: Router, name: str, engine: ClockedEngine) -> None:
        backend = router.catalog.backends[name]
        if backend.state.lifecycle and not backend.state.lifecycle.is_alive:
            return
        router.probe_began(backend)
        if engine.options.fault == "frozen":
            router.probed(backend, BackendTimeout("It did not answer a probe."))
        else:
            router.probed(backend, self._passed_probe(name))

    def _passed_probe(self, name: str) -> Probe:
        engine = self.engines[name]
        load = engine.load() if self._gauges else None
        return Probe({engine.options.model: ServedModel(cold=engine.is_cold)}, load=load)


class _Client:
    """One request. It reports to the router what dispatch would."""

    def __init__(self, fleet: FleetModel, router: Router, job: Job, trip: Trip, on_end: Callable[[], None]) -> None:
        self._fleet = fleet
        self._router = router
        self._on_end = on_end
        self._clock = fleet.clock
        self._job = job
        self._trip = trip
        self._generation: Generation | None = None
        self._is_streamed = False

    @property
    def _is_open(self) -> bool:
        return self._job in self._router.open_jobs

    @property
    def _elapsed_s(self) -> float:
        return self._clock.now - self._trip.at

    def arrive(self) -> None:
        self._follow(self._router.submit(self._job, self))
        if self._fleet.timeout_s < inf:
            self._clock.at(self._clock.now + self._fleet.timeout_s, self._give_up)

    def on_dequeued(self, decision: Decision) -> None:
        self._follow(decision)

    def on_backend_hung(self, error: BackendError) -> None:
        self._fail_soon(error)

    def _follow(self, decision: Decision) -> None:
        """It may run inside one of the router's events, so whatever it has to report waits for the clock."""
        if isinstance(decision, Placed):
            self._attempt(decision)
        elif isinstance(decision, Queued):
            self._clock.at(decision.until, self._queue_time_ran_out)
        else:
            self._trip.error = decision.error
            self._trip.error_after_s = self._elapsed_s
            self._clock.at(self._clock.now, partial(self._router.closed, self._job))
            self._on_end()

    def _attempt(self, placement: Placed) -> None:
        name = placement.target.id.backend
        engine = self._fleet.engines[name]
        self._trip.backends.append(name)
        self._trip.waits = self._router.engine_waits(self._job)
        self._trip.predicted_s = self._elapsed_s + placement.ticket.estimate.finish_s
        self._is_streamed = placement.ticket.streamed
        if error := engine.immediate_error():
            self._fail_soon(error)
        else:
            self._generation = engine.start(self._job.request.body, self._on_token)

    def _on_token(self, generation: Generation) -> None:
        if generation.made == 1:
            self._trip.ttft_s = min(self._trip.ttft_s, self._elapsed_s)
        if self._is_streamed:
            self._router.output_seen(self._job, generation.made)
        if self._job.request.stream:
            self._router.committed(self._job)
        if generation.gone:
            self._trip.e2e_s = self._elapsed_s
            usage = msgspec.convert(generation.usage(), Usage)
            if not self._fleet.reports_cached:
                usage.prompt_tokens_details = None
            self._router.succeeded(self._job, usage)
            self._router.closed(self._job)
            self._on_end()

    def _fail_soon(self, error: GatewayError) -> None:
        def fail() -> None:
            if self._is_open:
                self._follow(self._router.failed(self._job, error))

        self._stop_generation()
        self._clock.at(self._clock.now, fail)

    def _queue_time_ran_out(self) -> None:
        if self._is_open:
            self._router.queue_time_ran_out(self._job)

    def _give_up(self) -> None:
        if not self._is_open or self._trip.error:
            return
        if self._generation:
            self._stop_generation()
            self._router.abandoned(self._job)
        self._router.closed(self._job)
        self._on_end()

    def _stop_generation(self) -> None:
        if self._generation:
            self._generation.gone = True
            self._generation = None
