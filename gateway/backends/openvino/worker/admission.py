"""Decides which choices are in the batch.

When its cache fills, OpenVINO evicts a sequence and computes it again later. With linear attention that fails, and
takes the whole batch with it. So for such models the cache is never allowed to fill.
"""

from collections.abc import Collection

from gateway.backends.openvino.worker.reply import Choice


class BatchAdmission:
    def __init__(self, slots: int, capacity_tokens: int | None) -> None:
        """`capacity_tokens` is None where OpenVINO's own eviction works."""
        self._slots, self._capacity_tokens = slots, capacity_tokens

    def admits(self, choice: Choice, batch: Collection[Choice]) -> bool:
        if sum(other.wanted for other in batch) >= self._slots:
            return False
        if self._capacity_tokens is None or not batch:
            return True
        growth_tokens = self._capacity_tokens // (2 * self._slots)
        return sum(_claim(each, growth_tokens) for each in (choice, *batch)) <= self._capacity_tokens

    def to_cut_short(self, batch: Collection[Choice]) -> Choice | None:
        """The longest answer without `max_tokens`, if another step could overfill the cache."""
        wanted = [choice for choice in batch if choice.wanted]
        if self._capacity_tokens is None or len(wanted) < 2:
            return None
        if sum(_claim(choice, 1) for choice in wanted) <= self._capacity_tokens:
            return None
        open_ended = [choice for choice in wanted if not choice.reply.job.fields.max_tokens]
        return max(open_ended, key=lambda choice: choice.tokens, default=None)


def _claim(choice: Choice, growth_tokens: int) -> int:
    fields = choice.reply.job.fields
    return choice.prompt.most_tokens + (fields.max_tokens or max(choice.tokens + growth_tokens, fields.min_tokens))
