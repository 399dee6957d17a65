"""An engine that batches continuously, is limited by its slots alone, and pays nothing for long contexts.

Each step costs `step + per_seq * batch`, plus the prefill of the prompt words that its prefix cache lacks.
"""

from collections import OrderedDict

from testbed.batching.base import AnyGeneration, Batcher, EngineGauges, Step
from testbed.batching.kv_pool import block_keys
from testbed.engine import BLOCK, EngineOptions

_PREFILL_BUDGET_S = 0.1  # A step admits no more requests once their prefill exceeds a decode step by this much.
_FULL_BATCH_USAGE = 0.5  # A full batch is said to take this share of the KV cache.


class SimpleBatcher(Batcher[AnyGeneration]):
    def __init__(self, opts: EngineOptions) -> None:
        super().__init__(opts)
        # The keys identify blocks, and the least recently used comes first.
        self._cache: OrderedDict[int, None] = OrderedDict()

    def next_step(self) -> Step[AnyGeneration] | None:
        self._drop_those_gone()
        prefill_s = self._admit()
        if not self.running:
            return None
        return Step(prefill_s + self.opts.step + self.opts.per_seq * len(self.running), list(self.running))

    def gauges(self) -> EngineGauges:
        usage = _FULL_BATCH_USAGE * len(self.running) / self.opts.slots
        return EngineGauges(len(self.running), len(self.waiting), usage)

    def _admit(self) -> float:
        """Starts waiting generations in their order, and returns the seconds that their prefill takes."""
        prefill_s = 0.0
        budget_s = self.opts.step + _PREFILL_BUDGET_S
        while self.waiting and len(self.running) < self.opts.slots and prefill_s < budget_s:
            generation = self._start_next(self._cache_prompt(self.waiting[0].words))
            generation.prefilled = len(generation.words)
            if self.opts.prefill_rate:
                prefill_s += (len(generation.words) - generation.cached) / self.opts.prefill_rate
        return prefill_s

    def _cache_prompt(self, words: list[str]) -> int:
        """Stores a prompt's whole blocks, and returns how many of its first tokens were there already."""
        hits = 0
        for place, key in enumerate(block_keys(words)):
            if hits == place and key in self._cache:
                hits += 1
            self._cache[key] = None
            self._cache.move_to_end(key)
        while len(self._cache) * BLOCK > self.opts.cache_tokens:
            self._cache.popitem(last=False)
        return hits * BLOCK
