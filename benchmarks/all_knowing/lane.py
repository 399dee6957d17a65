"""One engine, and the requests that the all-knowing router holds back for it."""

import bisect
import math
from dataclasses import dataclass
from typing import NamedTuple

from gateway.simulation.clock import FakeClock
from testbed.batching.kv_pool import BlockClaim, claim_of
from testbed.batching.paged import PagedBatcher, decode_step_seconds, prefill_seconds
from testbed.clocked_engine import ClockedEngine
from testbed.direct_client import DirectClient
from testbed.engine import BLOCK, Generation
from testbed.playback import Visit
from testbed.traffic.scoring import TIMEOUT_S

_MEMORY_S = 3.0  # An engine's recent load is averaged over about this long.
_MAX_BUSY_SHARE = 0.85
_MAX_PATIENCE_S = TIMEOUT_S / 2


class Manner(NamedTuple):
    foresight: float  # Delay to requests that have yet to arrive counts with this weight.
    patience: float  # The higher this is, the more readily a prefill waits for running requests to finish.


@dataclass(frozen=True, slots=True)
class KnownRequest:
    visit: Visit
    claim: BlockClaim
    prompt_tokens: int
    steps: int

    @classmethod
    def of(cls, visit: Visit) -> "KnownRequest":
        generation = Generation(visit.turn.body())
        return cls(visit, claim_of(generation), len(generation.words), steps=generation.want - 1)


@dataclass(frozen=True, slots=True)
class _Sized:
    """A request, with the time that it would take from one engine."""

    request: KnownRequest
    prefill_s: float
    step_s: float  # The request adds this much to each step.
    size_s: float  # The size covers all of the request's work, with its share of the steps of a full batch.

    @property
    def work_s(self) -> float:
        """The time that it takes from everything else on the engine."""
        return self.prefill_s + self.request.steps * self.step_s


class _Held(NamedTuple):
    sized: _Sized
    client: DirectClient


class Lane:
    def __init__(self, name: str, engine: ClockedEngine, clock: FakeClock, manner: Manner) -> None:
        assert isinstance(engine.batcher, PagedBatcher)
        self._name = name
        self._engine = engine
        self._batcher = engine.batcher
        self._opts = engine.options
        self._clock = clock
        self._manner = manner
        self._held: list[_Held] = []  # The smallest request comes first.
        self._recent_work_s = 0.0  # These two sums fade with time.
        self._recent_steps = 0.0
        self._recent_at = 0.0

    def added_latency_s(self, request: KnownRequest) -> float:
        """The request's own latency here, plus the delay that it would cause to all others."""
        sized = self._sized(request)
        own_s = sized.prefill_s + request.steps * (self._opts.step + sized.step_s)
        others_s = 0.0
        for generation in self._present():
            shared_steps = min(request.steps, generation.want - generation.made)
            own_s += self._prefill_left_s(generation) + shared_steps * self._step_s(len(generation.words))
            others_s += sized.prefill_s + shared_steps * sized.step_s
        # Of two held requests, the larger waits for the smaller.
        queue_s = sum(min(sized.size_s, held.sized.size_s) for held in self._held)
        return own_s + others_s + queue_s + self._manner.foresight * self._later_delay_s(sized, own_s)

    def take(self, request: KnownRequest) -> None:
        sized = self._sized(request)
        client = DirectClient(request.visit, self._clock, on_progress=self._release_soon)
        bisect.insort(self._held, _Held(sized, client), key=lambda held: held.sized.size_s)
        self._fade()
        self._recent_work_s += sized.work_s
        self._recent_steps += request.steps
        self._release_soon()

    def _later_delay_s(self, sized: _Sized, own_s: float) -> float:
        """What the request and those that have yet to arrive will cost each other, if the recent load goes on."""
        self._fade()
        busy_share = min(_MAX_BUSY_SHARE, self._recent_work_s / _MEMORY_S)
        stretch = 1 / (1 - busy_share)
        typical_batch = self._recent_steps / _MEMORY_S * self._opts.step * stretch
        return busy_share * (own_s + sized.work_s * typical_batch * stretch)

    def _release_soon(self) -> None:
        self._clock.at(self._clock.now, self._release)

    def _release(self) -> None:
        """Sends the held requests whose time has come. One that can no longer finish is left to time out."""
        self._held = [held for held in self._held if self._can_finish(held)]
        while self._held and self._may_start(self._held[0]):
            self._held.pop(0).client.send(self._name, self._engine)

    def _can_finish(self, held: _Held) -> bool:
        alone_s = held.sized.work_s + held.sized.request.steps * self._opts.step
        return held.client.elapsed_s + alone_s < TIMEOUT_S

    def _may_start(self, held: _Held) -> bool:
        """The engine's own queue is in order of arrival, so it gets nothing that would wait there."""
        present = self._present()
        if not present:
            return True
        pool = self._batcher.pool
        has_slot = len(present) < self._opts.slots
        has_memory = pool.held + pool.blocks_to_hold(held.sized.request.claim) <= pool.size
        is_prefilling = sum(self._prefill_left_s(generation) for generation in present) > self._opts.step
        return has_slot and has_memory and not is_prefilling and not self._is_worth_waiting(held, present)

    def _is_worth_waiting(self, held: _Held, present: list[Generation]) -> bool:
        """Smith's rule: some running requests go first if a prefill would cost them more than they cost those held."""
        if held.client.elapsed_s > _MAX_PATIENCE_S:
            return False
        steps_left = sorted(generation.want - generation.made for generation in present)
        for finishing, steps in enumerate(steps_left, start=1):
            saved_s = finishing * held.sized.prefill_s
            lost_s = len(self._held) * steps * self._opts.step
            if self._manner.patience * saved_s > lost_s:
                return True
        return False

    def _present(self) -> list[Generation]:
        return [one for one in (*self._batcher.running, *self._batcher.waiting) if not one.gone]

    def _sized(self, request: KnownRequest) -> _Sized:
        cached_tokens = self._batcher.pool.cached_blocks(request.claim.shared) * BLOCK
        prefill_s = prefill_seconds(self._opts, request.prompt_tokens - cached_tokens, cached_tokens)
        step_s = self._step_s(request.prompt_tokens)
        share_of_batch = max(1 / self._opts.slots, request.prompt_tokens / self._opts.kv_tokens)
        size_s = prefill_s + request.steps * (step_s + self._opts.step * share_of_batch)
        return _Sized(request, prefill_s, step_s, size_s)

    def _step_s(self, context_tokens: int) -> float:
        return decode_step_seconds(self._opts, 1, context_tokens) - self._opts.step

    def _prefill_left_s(self, generation: Generation) -> float:
        if generation.made:
            return 0.0
        return prefill_seconds(self._opts, len(generation.words) - generation.prefilled, generation.prefilled)

    def _fade(self) -> None:
        kept = math.exp((self._recent_at - self._clock.now) / _MEMORY_S)
        self._recent_work_s *= kept
        self._recent_steps *= kept
        self._recent_at = self._clock.now
