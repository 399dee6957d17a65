"""An engine that schedules much as vLLM does, and pays for long contexts.

A request waits for a slot, for the prefills before it, and for room in the KV pool. That room includes its reply, so
nothing is preempted. Prompts are prefilled in chunks, and the batch takes a decode step after every few of them.
"""

from collections.abc import Iterator

from testbed.batching.base import AnyGeneration, Batcher, EngineGauges, Step
from testbed.batching.kv_pool import BlockClaim, KvPool, claim_of
from testbed.engine import BLOCK, EngineOptions


def prefill_seconds(opts: EngineOptions, tokens: float, tokens_before: float) -> float:
    linear_s = tokens / opts.prefill_rate if opts.prefill_rate else 0.0
    return linear_s + opts.per_pair * tokens * (tokens_before + tokens / 2)


def decode_step_seconds(opts: EngineOptions, batch: float, context_tokens: float) -> float:
    return opts.step + opts.per_seq * batch + opts.per_context * context_tokens


class PagedBatcher(Batcher[AnyGeneration]):
    def __init__(self, opts: EngineOptions) -> None:
        super().__init__(opts)
        self.pool = KvPool(opts.kv_tokens // BLOCK)
        self._claims: dict[AnyGeneration, BlockClaim] = {}
        self._gauges = EngineGauges(running=0, waiting=0, cache_usage=0.0)
        self._steps = self._schedule()

    def next_step(self) -> Step[AnyGeneration] | None:
        return next(self._steps)

    def gauges(self) -> EngineGauges:
        """As in vLLM, they date from the last scheduling pass, and blocks that nobody holds count as free."""
        return self._gauges

    def release(self, generation: AnyGeneration) -> None:
        super().release(generation)
        self.pool.release(self._claims.pop(generation), computed_blocks=generation.prefilled // BLOCK)

    def _schedule(self) -> Iterator[Step[AnyGeneration] | None]:
        while True:
            self._drop_those_gone()
            if not self.running and not self.waiting:
                self._claims.clear()  # Any that are left belong to generations that gave up while they waited.
                self._update_gauges()
                yield None
                continue

            for _ in range(self.opts.chunks_per_step):
                chunk = self._prefill_chunk()
                self._update_gauges()
                if chunk is None:
                    break
                yield chunk

            batch = [generation for generation in self.running if generation.prefilled == len(generation.words)]
            if batch:
                context_tokens = sum([generation.prefilled + generation.made for generation in batch])
                yield Step(decode_step_seconds(self.opts, len(batch), context_tokens), batch)

    def _prefill_chunk(self) -> Step[AnyGeneration] | None:
        """A generation whose prompt ends within the chunk gets its first token from it."""
        chunk: Step[AnyGeneration] = Step(seconds=0.0, generations=[])
        chunk_tokens = 0
        while chunk_tokens < self.opts.prefill_chunk:
            generation = self._half_prefilled() or self._admit()
            if generation is None:
                break
            tokens = min(self.opts.prefill_chunk - chunk_tokens, len(generation.words) - generation.prefilled)
            chunk.seconds += prefill_seconds(self.opts, tokens, generation.prefilled)
            chunk_tokens += tokens
            generation.prefilled += tokens
            if generation.prefilled == len(generation.words):
                chunk.generations.append(generation)
        return chunk if chunk_tokens else None

    def _half_prefilled(self) -> AnyGeneration | None:
        """Prompts are prefilled in turn, so only the newest can be unfinished."""
        if self.running and self.running[-1].prefilled < len(self.running[-1].words):
            return self.running[-1]
        return None

    def _admit(self) -> AnyGeneration | None:
        """Starts the first generation in line if there is room. One that runs alone may exceed the pool."""
        if not self.waiting or len(self.running) >= self.opts.slots:
            return None
        generation = self.waiting[0]
        if generation not in self._claims:
            self._claims[generation] = claim_of(generation)
        claim = self._claims[generation]
        if self.running and self.pool.held + self.pool.blocks_to_hold(claim) > self.pool.size:
            return None
        cached_tokens = self.pool.cached_blocks(claim.shared) * BLOCK
        self.pool.hold(claim)
        return self._start_next(cached_tokens)

    def _update_gauges(self) -> None:
        usage = min(1.0, self.pool.held / self.pool.size)
        self._gauges = EngineGauges(len(self.running), len(self.waiting), usage)
