"""Decides which choices are in the batch.

When its cache fills, OpenVINO evicts a sequence and computes it again later. With linear attention that fails, and
takes the whole batch with it. So for such models the cache is never allowed to fill.
"""

from collections.abc import Collection

from gateway.backends.openvino.worker.output.choice import GeneratedChoice


class BatchAdmission:
    def __init__(self, slots: int, capacity_tokens: int | None) -> None:
        """`capacity_tokens` is None where OpenVINO's own eviction works."""
        self._slots = slots
        self._capacity_tokens = capacity_tokens

    def admits(self, choice: GeneratedChoice, batch: Collection[GeneratedChoice]) -> bool:
        if sum(other.wanted for other in batch) >= self._slots:
            return False
        if self._capacity_tokens is None or not batch:
            return True
        # The allowance for growth is half of a slot's share of the cache.
        growth_tokens = self._capacity_tokens // (2 * self._slots)
        needed_tokens = sum(_cache_tokens(each, growth_tokens) for each in (choice, *batch))
        return needed_tokens <= self._capacity_tokens

    def to_cut_short(self, batch: Collection[GeneratedChoice]) -> GeneratedChoice | None:
        """The longest answer without `max_tokens`, if another step could overfill the cache."""
        wanted = [choice for choice in batch if choice.wanted]
        if self._capacity_tokens is None or len(wanted) < 2:
            return None
        if sum(_cache_tokens(choice, growth_tokens=1) for choice in wanted) <= self._capacity_tokens:
            return None
        open_ended = [choice for choice in wanted if choice.job.fields.max_tokens is None]
        return max(open_ended, key=lambda choice: choice.tokens, default=None)


def _cache_tokens(choice: GeneratedChoice, growth_tokens: int) -> int:
    """The room to keep for a choice. An answer without `max_tokens` is expected to grow by `growth_tokens`."""
    fields = choice.job.fields
    answer_tokens = fields.max_tokens
    if answer_tokens is None:
        answer_tokens = max(choice.tokens + growth_tokens, fields.min_tokens)
    return choice.prompt.max_tokens + answer_tokens
