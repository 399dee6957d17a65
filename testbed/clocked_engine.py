"""A simulated engine on the fake clock."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from gateway.errors import ClientError, EngineError, GatewayError, Overloaded, Unreachable
from gateway.wire.gauges import Load
from gateway.wire.request import Request
from testbed.batching import batcher_for
from testbed.batching.base import Batcher, Step
from testbed.engine import BLOCK, EngineOptions, Generation
from testbed.fake_clock import FakeClock


class WatchedGeneration(Generation):
    def __init__(self, body: dict[str, Any], on_token: Callable[[Generation], None]) -> None:
        super().__init__(body)
        self.on_token = on_token


class ClockedEngine:
    """Lets a batcher's steps pass on the fake clock."""

    streams_only = False

    def __init__(self, options: EngineOptions, clock: FakeClock) -> None:
        self.options = options
        self.is_cold = False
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

    def immediate_error(self) -> GatewayError | None:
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
