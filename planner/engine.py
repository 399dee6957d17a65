"""An engine that runs at a backend's measured rates.

It batches continuously. A request waits for a slot, for room in the KV cache and for the prefills before it. A prefill
holds up the whole batch, in the way that the backend's `Schedule` says.
"""

from collections import deque
from dataclasses import dataclass
from functools import partial
from math import ceil

from gateway.routing.catalog.specs import TargetId
from gateway.simulation.clock import FakeClock
from gateway.simulation.engine import OnOutput
from gateway.wire.gauges import Load
from gateway.wire.probe import Probe, ServedModel
from gateway.wire.request import Request
from planner.batch import Batch, Generation
from planner.cache import PassageCache
from planner.fleet import PlannedBackend
from planner.schedule import Decoding
from planner.traffic import ARRIVAL, Arrival

ASSUMED_SLOTS = 256  # This is vLLM's default on most GPUs.
ASSUMED_CACHE_TOKENS = 1_000_000


@dataclass(slots=True)
class EngineUse:
    """Where an engine's time went."""

    prefill_s: float = 0.0
    decode_s: float = 0.0
    spare_s: float = 0.0  # Of the steps' fixed cost, this is the share of the slots or cache that was not taken.
    slots_full_s: float = 0.0
    cache_full_s: float = 0.0
    largest_batch: int = 0

    @property
    def used_s(self) -> float:
        return self.prefill_s + self.decode_s - self.spare_s


@dataclass(slots=True, eq=False)
class _Stride:
    """Decode steps that pass as one event on the clock."""

    began_at: float
    steps: int
    seconds: float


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
        self._waiting: deque[Generation] = deque()
        self._calls_s = 0.0  # New calls need this long before the next pass can begin.
        self._running = 0  # So many hold a slot, whether they prefill or decode.
        self._half_prefilled: Generation | None = None
        self._batch = Batch()
        self._is_busy = False
        self._stride: _Stride | None = None

    def objection(self, request: Request) -> None:
        return None

    def probe(self) -> Probe:
        load = Load(self._running, len(self._waiting), self._cache.usage, self._backend.cache_tokens)
        return Probe(self._models, slots=self._backend.slots, load=load)

    def serve(self, request: Request, target: TargetId, on_output: OnOutput) -> Generation:
        return self.start(request.body[ARRIVAL], target, on_output)

    def start(self, arrival: Arrival, target: TargetId, on_output: OnOutput) -> Generation:
        rates = self._rates[target]
        generation = Generation(arrival, rates, on_output)
        requests_ahead = 0 if self._backend.slots else self._running
        call_s = 0.0 if self._backend.schedule.calls_hold_up_batch else rates.call_s
        self._clock.after(call_s + requests_ahead * rates.request_ahead_s, partial(self._receive, generation))
        return generation

    def _receive(self, generation: Generation) -> None:
        self._waiting.append(generation)
        if self._backend.schedule.calls_hold_up_batch:
            self._calls_s += generation.rates.call_s
        if not self._is_busy:
            self._go_on()
        elif stride := self._stride:
            steps_begun = max(1, ceil(stride.steps * (self._clock.now - stride.began_at) / stride.seconds))
            if steps_begun < stride.steps:
                self._decode(stride.began_at, steps_begun)

    def _go_on(self) -> None:
        self._is_busy = True
        if self._calls_s:
            self.use.prefill_s += self._calls_s
            self._clock.after(self._calls_s, self._go_on)
            self._calls_s = 0.0
        elif generation := self._next_to_prefill():
            self._prefill_chunk(generation)
        elif self._batch:
            self._decode(self._clock.now, self._batch.steps_to_next_report)
        else:
            self._is_busy = False

    def _next_to_prefill(self) -> Generation | None:
        """Gives it a slot and its room in the cache. One that runs alone always fits."""
        if self._half_prefilled:
            return self._half_prefilled
        if not self._waiting or self._running >= self._slots:
            return None
        arrival = self._waiting[0].arrival
        if self._running and not self._cache.has_room(arrival.outline, arrival.output_tokens):
            return None
        generation = self._waiting.popleft()
        cached_tokens = self._cache.hold(arrival.outline, arrival.output_tokens)
        generation.cached = generation.prefilled = min(cached_tokens, arrival.prompt_tokens - 1)
        self._running += 1
        self.use.largest_batch = max(self.use.largest_batch, self._running)
        return generation

    def _prefill_chunk(self, first: Generation) -> None:
        schedule = self._backend.schedule
        left_tokens = schedule.chunk_tokens
        seconds = 0.0
        prefilled = []
        generation: Generation | None = first
        while generation:
            tokens = min(left_tokens, generation.arrival.prompt_tokens - generation.prefilled)
            left_tokens -= tokens
            generation.prefilled += tokens
            seconds += generation.rates.prefill_s(generation.prefilled, tokens)
            if generation.prefilled == generation.arrival.prompt_tokens:
                prefilled.append(generation)
                self._half_prefilled = None
            else:
                self._half_prefilled = generation
            generation = self._next_to_prefill() if left_tokens else None
        self.use.prefill_s += seconds

        step_s = 0.0
        if schedule.is_mixed and self._batch:
            step_s = self._batch.seconds_for(1)
        elif schedule.is_mixed:  # A pass has its fixed cost even with nothing to decode.
            seconds += first.rates.step_s
            self.use.prefill_s += first.rates.step_s
        self._clock.after(seconds + step_s, partial(self._end_chunk, prefilled, step_s))

    def _end_chunk(self, prefilled: list[Generation], step_s: float) -> None:
        if step_s:
            self._advance(1, step_s)
        for generation in prefilled:
            generation.made = 1
            if generation.arrival.output_tokens > 1:
                self._batch.join(generation)
            self._report(generation)
        if self._batch and self._backend.schedule.decoding is Decoding.BETWEEN_CHUNKS:
            self._decode(self._clock.now, 1)
        else:
            self._go_on()

    def _decode(self, began_at: float, steps: int) -> None:
        stride = self._stride = _Stride(began_at, steps, self._batch.seconds_for(steps))
        self._clock.at(max(self._clock.now, began_at + stride.seconds), partial(self._end_stride, stride))

    def _end_stride(self, stride: _Stride) -> None:
        if stride is not self._stride:  # An arrival has cut it short.
            return
        self._stride = None
        self._advance(stride.steps, stride.seconds)
        self._go_on()

    def _advance(self, steps: int, seconds: float) -> None:
        use = self.use
        fullness = max(self._running / self._slots, self._cache.usage)
        use.decode_s += seconds
        use.spare_s += steps * self._batch.fixed_s * (1 - fullness)
        if self._running >= self._slots:
            use.slots_full_s += seconds
        elif self._waiting:
            arrival = self._waiting[0].arrival
            if not self._cache.has_room(arrival.outline, arrival.output_tokens):
                use.cache_full_s += seconds

        for generation in self._batch.advance(steps):
            self._report(generation)

    def _report(self, generation: Generation) -> None:
        if generation.made == generation.arrival.output_tokens:
            generation.gone = True
            self._running -= 1
            self._cache.release(generation.arrival.outline, generation.made)
        generation.on_output(generation)
