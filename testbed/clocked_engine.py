"""A simulated engine on the fake clock."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from gateway.errors import BackendTimeout, ClientError, EngineError, GatewayError, Overloaded, Unreachable
from gateway.routing.catalog.specs import TargetId
from gateway.simulation.clock import FakeClock
from gateway.simulation.engine import OnOutput
from gateway.wire.gauges import Load
from gateway.wire.probe import Probe, ProbeResult, ServedModel
from gateway.wire.request import Request
from testbed.batching import batcher_for
from testbed.batching.base import Batcher, Step
from testbed.engine import BLOCK, EngineOptions, Generation


class WatchedGeneration(Generation):
    def __init__(self, body: dict[str, Any], on_token: Callable[[Generation], None]) -> None:
        super().__init__(body)
        self.on_token = on_token
        self.reports_cached = True

    def usage(self) -> dict[str, Any]:
        return super().usage() | ({} if self.reports_cached else {"prompt_tokens_details": None})


class ClockedEngine:
    """Lets a batcher's steps pass on the fake clock."""

    streams_only = False

    def __init__(self, options: EngineOptions, clock: FakeClock) -> None:
        self.options = options
        self.is_cold = False
        self.has_gauges = True
        self.reports_cached = True
        self.batcher: Batcher[WatchedGeneration] = batcher_for(options)
        self._clock = clock
        self._is_stepping = False

    def objection(self, request: Request) -> str | None:
        return None

    def load(self) -> Load:
        """What a probe would read from its /metrics page."""
        gauges = self.batcher.gauges()
        pool_tokens = self.options.kv_tokens // BLOCK * BLOCK
        return Load(gauges.running, gauges.waiting, gauges.cache_usage, cache_tokens=pool_tokens or None)

    def probe(self) -> ProbeResult:
        if self.options.fault == "frozen":
            return BackendTimeout("It did not answer a probe.")
        return Probe(
            {self.options.model: ServedModel(cold=self.is_cold)}, load=self.load() if self.has_gauges else None
        )

    def serve(self, request: Request, target: TargetId, on_output: OnOutput) -> Generation | GatewayError:
        return self._immediate_error() or self.start(request.body, on_output)

    def _immediate_error(self) -> GatewayError | None:
        match self.options.fault:
            case "http400":
                return ClientError("The request is wrong.")
            case "http429":
                return Overloaded("Too many requests.", status=429, retry_after_s=self.options.retry_after)
            case "http500":
                return EngineError("The engine has failed.")
            case "reset":
                return Unreachable("The connection was reset.")
        return None

    def start(self, body: dict[str, Any], on_token: Callable[[Generation], None]) -> Generation:
        generation = WatchedGeneration(body, on_token)
        generation.reports_cached = self.reports_cached
        if self.options.fault in ("hang", "frozen"):
            return generation
        self.is_cold = False
        self.batcher.waiting.append(generation)
        if not self._is_stepping:
            self._is_stepping = True
            self._clock.at(self._clock.now, self._begin_step)
        return generation

    def _begin_step(self) -> None:
        step = self.batcher.next_step()
        if step is None:
            self._is_stepping = False
        else:
            self._clock.at(self._clock.now + step.seconds, partial(self._end_step, step))

    def _end_step(self, step: Step[WatchedGeneration]) -> None:
        for generation in step.generations:
            if generation.gone:
                continue
            generation.made += 1
            if generation.made == generation.want:
                generation.gone = True
                self.batcher.release(generation)
            generation.on_token(generation)
        self._begin_step()


def clocked_engines(options: Sequence[Mapping[str, Any]], clock: FakeClock) -> dict[str, ClockedEngine]:
    """They are named `e0`, `e1` and so on."""
    return {f"e{n}": ClockedEngine(EngineOptions(**one), clock) for n, one in enumerate(options)}
