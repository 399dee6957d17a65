"""Finds the earlier request whose prompt another began with. Its hashes stay in memory, and it holds no text."""

from collections.abc import Hashable
from typing import NamedTuple

from gateway.routing.prediction.workload import Demand

_BLOCKS_PER_GENERATION = 20_000  # Two generations take about 3 MB, and hold 450 to 900 prompts of 4,000 tokens.


class SharedPrefix(NamedTuple):
    request_id: str
    tokens: int
    backend: str  # This one prefilled it.


class _Prompt(NamedTuple):
    request_id: str
    tokens_per_char: float
    backend: str


class RecentPrompts:
    """The prompts that engines have prefilled.

    A key can read what is said of its own requests, so each key has a `scope` that no other's prompts are found in.
    When the newer generation is full, the older one is forgotten. That costs far less than a strict order would.
    """

    def __init__(self) -> None:
        # Each block's digest, mixed with its scope, maps to the latest prompt that had it.
        self._newer: dict[int, _Prompt] = {}
        self._older: dict[int, _Prompt] = {}

    def add(self, scope: Hashable, demand: Demand, request_id: str, prompt_tokens: int, backend: str) -> None:
        salt = hash(scope)
        prefixes = demand.prefixes
        if prefixes.whole_prompt is None:
            return
        prompt = _Prompt(request_id, prompt_tokens / demand.prompt_chars, backend)
        for block in (*prefixes.blocks, prefixes.whole_prompt):
            self._newer[block.digest ^ salt] = prompt
        if len(self._newer) > _BLOCKS_PER_GENERATION:
            self._older = self._newer
            self._newer = {}

    def longest_prefix(self, scope: Hashable, demand: Demand) -> SharedPrefix | None:
        """The most that the prompt's start has in common with an earlier one of the same scope."""
        salt = hash(scope)
        longest = None
        for block in demand.prefixes.blocks:
            if not self._latest_with(block.digest ^ salt):
                break
            longest = block
        last_turn = demand.prefixes.last_turn
        if longest and last_turn and last_turn.end >= longest.end and self._latest_with(last_turn.digest ^ salt):
            longest = last_turn
        if longest and (earlier := self._latest_with(longest.digest ^ salt)):
            return SharedPrefix(earlier.request_id, round(longest.end * earlier.tokens_per_char), earlier.backend)
        return None

    def _latest_with(self, digest: int) -> _Prompt | None:
        return self._newer.get(digest) or self._older.get(digest)
