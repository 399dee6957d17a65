"""An engine that runs at a backend's measured rates.

It batches continuously. A request waits for a slot, for room in the KV cache and for the prefills before it. A prefill
holds up the whole batch, which takes a decode step after each chunk of prompts.
"""

from collections import deque
from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import Any

from gateway.routing.catalog.specs import TargetId
from gateway.routing.prediction.work import Rates
from gateway.simulation.clock import FakeClock
from gateway.simulation.engine import OnOutput
from gateway.wire.gauges import Load
from gateway.wire.probe import Probe, ServedModel
from gateway.wire.request import Request
from planner.cache import PassageCache
from planner.fleet import PlannedBackend
from planner.traffic import ARRIVAL, Arrival

ASSUMED_SLOTS = 256  # This is vLLM's default on most GPUs.
ASSUMED_CACHE_TOKENS = 1_000_000
_CHUNK_TOKENS = 2048  # This is the default of llama-server, and of vLLM on smaller GPUs.
# Decode steps pass in strides. The router hears of a reply whenever it has grown by this factor and these tokens.
_REPORT_FACTOR = 1.3
_REPORT_TOKENS = 4


@dataclass(slots=True)
class EngineUse:
    """Where an engine's time went."""

    prefill_s: float = 0.0
    decode_s: float = 0.0
    used_s: float = 0.0  # Of a step's fixed cost, this counts only the share of the slots or cache that was taken.
    slots_full_s: float = 0.0
    cache_full_s: float = 0.0
    largest_batch: int = 0


@dataclass(slots=True, eq=False)
class _Generation:
    arrival: Arrival
    rates: Rates
    on_output: OnOutput
    cached: int = 0
    prefilled: int = 0  # This many prompt tokens are cached or computed by now.
    made: int = 0
    due: int = 1  # The router hears of it after the first stride that reaches this many tokens.
    latest: int = 1  # No stride takes it past this many.
    gone: bool = False

    def usage(self) -> dict[str, Any]:
        return {
            "prompt_tokens": self.arrival.prompt_tokens,
            "completion_tokens": self.made,
            "prompt_tokens_details": {"cached_tokens": self.cached},
        }


@dataclass(slots=True, eq=False)
class _Stride:
    batch: list[_Generation]
    began_at: float
    steps: int
    step_s: float
    fixed_s: float  # This part of a step does not depend on the batch.


class RatedEngine:
    streams_only = False

    def __init__(self, backend: PlannedBackend, clock: FakeClock) -> None:
        self.use = EngineUse()
        self._backend = backend
        self._clock = clock
        self._rates = {target.id: target.rates for target in backend.targets if target.rates}
        self._models = {target.checkpoint: ServedModel() for target in backend.targets}
        self._slots = backend.slots or ASSUMED_SLOTS
        self._cache = PassageCache(backend.cache_tokens or ASSUMED_CACHE_TOKENS)
        self._waiting: deque[_Generation] = deque()
        self._running: list[_Generation] = []
        self._is_busy = False
        self._stride: _Stride | None = None

    def objection(self, request: Request) -> None:
        return None

    def probe(self) -> Probe:
        usage = min(1.0, self._cache.held_tokens / self._cache.size_tokens)
        load = Load(len(self._running), len(self._waiting), usage, self._backend.cache_tokens)
        return Probe(self._models, slots=self._backend.slots, load=load)

    def serve(self, request: Request, target: TargetId, on_output: OnOutput) -> _Generation:
        rates = self._rates[target]
        generation = _Generation(request.body[ARRIVAL], rates, on_output)
        requests_ahead = 0 if self._backend.slots else len(self._running)
        self._clock.after(rates.call_s + requests_ahead * rates.request_ahead_s, partial(self._receive, generation))
        return generation

    def _receive(self, generation: _Generation) -> None:
        self._waiting.append(generation)
        if not self._is_busy:
            self._go_on()
        elif stride := self._stride:
            steps_begun = max(1, ceil((self._clock.now - stride.began_at) / stride.step_s))
            if steps_begun < stride.steps:
                self._run(_Stride(stride.batch, stride.began_at, steps_begun, stride.step_s, stride.fixed_s))

    def _go_on(self, *, is_step_due: bool = False) -> None:
        self._is_busy = True
        if not is_step_due and self._prefill_chunk():
            return
        if batch := [generation for generation in self._running if generation.made]:
            self._decode(batch, steps=1 if is_step_due else min([one.latest - one.made for one in batch]))
        else:
            self._is_busy = False

    def _next_to_prefill(self) -> _Generation | None:
        """Prompts are prefilled in turn, so only the newest can be unfinished. One that runs alone always fits."""
        if self._running and self._running[-1].prefilled < self._running[-1].arrival.prompt_tokens:
            return self._running[-1]
        if not self._waiting or len(self._running) >= self._slots:
            return None
        arrival = self._waiting[0].arrival
        if self._running and not self._cache.has_room(arrival.outline, arrival.output_tokens):
            return None
        generation = self._waiting.popleft()
        cached_tokens = self._cache.hold(arrival.outline, arrival.output_tokens)
        generation.cached = generation.prefilled = min(cached_tokens, arrival.prompt_tokens - 1)
        self._running.append(generation)
        self.use.largest_batch = max(self.use.largest_batch, len(self._running))
        return generation

    def _prefill_chunk(self) -> bool:
        """Returns whether there was any prompt. Those that end in one chunk get their first tokens together."""
        left_tokens = _CHUNK_TOKENS
        seconds = 0.0
        prefilled = []
        while left_tokens and (generation := self._next_to_prefill()):
            tokens = min(left_tokens, generation.arrival.prompt_tokens - generation.prefilled)
            left_tokens -= tokens
            generation.prefilled += tokens
            seconds += generation.rates.prefill_s(generation.prefilled, tokens)
            if generation.prefilled == generation.arrival.prompt_tokens:
                prefilled.append(generation)
        if left_tokens == _CHUNK_TOKENS:
            return False
        self.use.prefill_s += seconds
        self.use.used_s += seconds
        self._clock.after(seconds, partial(self._end_chunk, prefilled))
        return True

    def _end_chunk(self, prefilled: list[_Generation]) -> None:
        is_step_due = any(generation.made for generation in self._running)
        self._write(prefilled, 1)
        self._go_on(is_step_due=is_step_due)

    def _decode(self, batch: list[_Generation], steps: int) -> None:
        fixed_s = max([one.rates.step_s for one in batch])
        step_s = fixed_s + sum([one.rates.in_each_step_s(1, one.prefilled + one.made) for one in batch])
        step_s += sum([one.rates.context_token_s for one in batch]) * (steps - 1) / 2  # The contexts grow meanwhile.
        self._run(_Stride(batch, self._clock.now, steps, step_s, fixed_s))

    def _run(self, stride: _Stride) -> None:
        self._stride = stride
        ends_at = max(self._clock.now, stride.began_at + stride.steps * stride.step_s)
        self._clock.at(ends_at, partial(self._end_stride, stride))

    def _end_stride(self, stride: _Stride) -> None:
        if stride is not self._stride:  # An arrival has cut it short.
            return
        self._stride = None
        self._account_for(stride)
        self._write(stride.batch, stride.steps)
        self._go_on()

    def _account_for(self, stride: _Stride) -> None:
        use = self.use
        seconds = stride.steps * stride.step_s
        fullness = max(len(stride.batch) / self._slots, min(1.0, self._cache.held_tokens / self._cache.size_tokens))
        use.decode_s += seconds
        use.used_s += seconds - stride.steps * stride.fixed_s * (1 - fullness)
        if len(self._running) >= self._slots:
            use.slots_full_s += seconds
        elif self._waiting:
            arrival = self._waiting[0].arrival
            if not self._cache.has_room(arrival.outline, arrival.output_tokens):
                use.cache_full_s += seconds

    def _write(self, batch: list[_Generation], tokens: int) -> None:
        for generation in batch:
            generation.made += tokens
            if generation.made < generation.due:
                continue
            output_tokens = generation.arrival.output_tokens
            generation.due = min(output_tokens, int(generation.made * _REPORT_FACTOR) + _REPORT_TOKENS)
            generation.latest = min(output_tokens, 2 * generation.due)
            if generation.made == output_tokens:
                generation.gone = True
                self._running.remove(generation)
                self._cache.release(generation.arrival.outline, generation.made)
            generation.on_output(generation)
