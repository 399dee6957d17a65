"""The gateway's own router on a fake clock, in front of simulated engines. It takes the place of dispatch and probes.

An engine's `fault` may be `http400`, `http429`, `http500`, `reset`, `hang`, or `frozen`, which also stops its probes.
"""

import heapq
import itertools
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import inf
from typing import Any

import msgspec

from gateway.config.schema import Config
from gateway.errors import BackendError, BackendTimeout, ClientError, EngineError, GatewayError, Overloaded, Unreachable
from gateway.routing.catalog.catalog import Catalog
from gateway.routing.decisions import Decision, Placed, Queued
from gateway.routing.job import Job
from gateway.routing.router import Router
from gateway.wire.chunks import Usage
from gateway.wire.gauges import Load
from gateway.wire.probe import Probe, ServedModel
from gateway.wire.request import Request, parse_request
from testbed.engine import Batcher, EngineOptions, Generation

_PROBE_INTERVAL_S = 1.0


class FakeClock:
    """Runs actions in the order of their times, and those of one time in the order in which they were added."""

    def __init__(self) -> None:
        self.now = 0.0
        self._agenda: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()

    def __call__(self) -> float:
        return self.now

    @property
    def is_idle(self) -> bool:
        return not self._agenda

    def at(self, time: float, action: Callable[[], object]) -> None:
        heapq.heappush(self._agenda, (time, next(self._order), action))

    def run(self) -> None:
        while self._agenda:
            self.now, _order, action = heapq.heappop(self._agenda)
            action()


@dataclass
class Trip:
    """What one client saw."""

    at: float
    backends: list[str] = field(default_factory=list)  # There is one for each attempt.
    ttft_s: float = inf
    e2e_s: float = inf
    predicted_s: float = inf
    error: GatewayError | None = None
    error_after_s: float = inf

    @property
    def backend(self) -> str | None:
        return self.backends[-1] if self.backends else None


class _WatchedGeneration(Generation):
    def __init__(self, body: dict[str, Any], on_token: Callable[[Generation], None]) -> None:
        super().__init__(body)
        self.on_token = on_token


class ClockedEngine:
    """Lets a batcher's steps pass on the fake clock."""

    streams_only = False

    def __init__(self, options: EngineOptions, clock: FakeClock) -> None:
        self.options = options
        self.is_cold = False
        self._batcher: Batcher[_WatchedGeneration] = Batcher(options)
        self._clock = clock
        self._is_stepping = False

    def objection(self, request: Request) -> str | None:
        return None

    def load(self) -> Load:
        return Load(running=len(self._batcher.running), waiting=len(self._batcher.waiting))

    def immediate_error(self) -> GatewayError | None:
        errors = {
            "http400": ClientError("The request is wrong."),
            "http429": Overloaded("Too many requests.", status=429, retry_after_s=self.options.retry_after),
            "http500": EngineError("The engine has failed."),
            "reset": Unreachable("The connection was reset."),
        }
        return errors.get(self.options.fault)

    def start(self, body: dict[str, Any], on_token: Callable[[Generation], None]) -> Generation:
        generation = _WatchedGeneration(body, on_token)
        if self.options.fault in ("hang", "frozen"):
            return generation
        self.is_cold = False
        self._batcher.waiting.append(generation)
        if not self._is_stepping:
            self._is_stepping = True
            self._clock.at(self._clock.now, self._begin_step)
        return generation

    def _begin_step(self) -> None:
        step_s = self._batcher.begin_step()
        if step_s is None:
            self._is_stepping = False
        else:
            self._clock.at(self._clock.now + step_s, self._end_step)

    def _end_step(self) -> None:
        for generation in self._batcher.running:
            if not generation.gone:
                generation.made += 1
                generation.gone = generation.made == generation.want
                generation.on_token(generation)
        self._begin_step()


class FleetModel:
    """Model `m` on the backends `e0`, `e1` and so on."""

    def __init__(
        self,
        engines: Sequence[Mapping[str, Any]],
        *,
        gauges: bool = True,
        reports_cached: bool = True,
        timeout_s: float = inf,
        backend: Mapping[str, Any] | None = None,
        **routing: Any,
    ) -> None:
        """`timeout_s` is the clients' patience. `backend` and `routing` are settings of the config."""
        self.clock = FakeClock()
        self.engines = {f"e{n}": ClockedEngine(EngineOptions(**one), self.clock) for n, one in enumerate(engines)}
        self.trips: list[Trip] = []
        self.reports_cached = reports_cached
        self.timeout_s = timeout_s
        self._gauges = gauges

        backends = {name: {"kind": "vllm", "url": name, **(backend or {})} for name in self.engines}
        models = {"m": {"variants": {"base": {"checkpoint": "m", "backends": list(self.engines)}}}}
        config = Config.model_validate({"backends": backends, "models": models, "routing": routing})
        self.router = Router(Catalog(config, self.engines), self.clock)
        self._probe_all()

    def send(self, time: float, body: dict[str, Any], ttft_s: float = inf, **job_fields: Any) -> Trip:
        trip = Trip(time)
        self.trips.append(trip)
        job = Job(parse_request("chat/completions", body, 0), deadline=time + ttft_s, **job_fields)
        self.clock.at(time, _Client(self, job, trip).arrive)
        return trip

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

    def _keep_probing(self) -> None:
        self._probe_all()
        if not self.clock.is_idle:
            self.clock.at(self.clock.now + _PROBE_INTERVAL_S, self._keep_probing)

    def _probe_all(self) -> None:
        for name, engine in self.engines.items():
            backend = self.router.catalog.backends[name]
            self.router.probe_began(backend)
            if engine.options.fault == "frozen":
                self.router.probed(backend, BackendTimeout("It did not answer a probe."))
            else:
                load = engine.load() if self._gauges else None
                self.router.probed(backend, Probe({"m": ServedModel(cold=engine.is_cold)}, load=load))


class _Client:
    """One request. It reports to the router what dispatch would."""

    def __init__(self, fleet: FleetModel, job: Job, trip: Trip) -> None:
        self._fleet = fleet
        self._router = fleet.router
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

    def _attempt(self, placement: Placed) -> None:
        name = placement.target.id.backend
        engine = self._fleet.engines[name]
        self._trip.backends.append(name)
        self._trip.predicted_s = self._elapsed_s + placement.ticket.estimate.finish_s
        self._is_streamed = placement.ticket.streamed
        if error := engine.immediate_error():
            self._fail_soon(error)
        else:
            self._generation = engine.start(self._job.request.body, self._on_token)

    def _on_token(self, generation: Generation) -> None:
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
        if self._is_open and self._generation:
            self._stop_generation()
            self._router.abandoned(self._job)
        self._router.closed(self._job)

    def _stop_generation(self) -> None:
        if self._generation:
            self._generation.gone = True
            self._generation = None
