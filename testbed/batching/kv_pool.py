"""One pool of KV blocks, which the running requests and the prefix cache share."""

from collections import Counter, OrderedDict
from collections.abc import Sequence
from itertools import filterfalse
from typing import NamedTuple

from testbed.engine import BLOCK, Generation


def block_keys(words: Sequence[str]) -> list[int]:
    """A key for each whole block. It stands for all the words up to that block's end."""
    keys = []
    key = 0
    for block in zip(*[iter(words)] * BLOCK, strict=False):
        key = hash((key, block))
        keys.append(key)
    return keys


class BlockClaim(NamedTuple):
    """The blocks that a generation needs from its start to its end."""

    shared: list[int]  # These keys identify the prompt's blocks, which other generations may use too.
    private: int  # The end of the prompt and the reply need this many blocks.


def claim_of(generation: Generation) -> BlockClaim:
    shared = block_keys(generation.words[:-1])  # The last token is always computed, since it yields the first output.
    total = (len(generation.words) + generation.want) // BLOCK + 1
    return BlockClaim(shared, private=total - len(shared))


class KvPool:
    """Blocks that nobody holds are the prefix cache. They are evicted oldest first, a prompt's tail before its head."""

    def __init__(self, blocks: int) -> None:
        self.size = blocks
        self._holders: Counter[int] = Counter()  # Each held key maps to the number of generations that hold it.
        self._private = 0
        self._unheld: OrderedDict[int, None] = OrderedDict()  # The next block to be evicted comes first.

    @property
    def held(self) -> int:
        return len(self._holders) + self._private

    def blocks_to_hold(self, claim: BlockClaim) -> int:
        """By how much the claim would raise `held`."""
        return claim.private + len(list(filterfalse(self._holders.__contains__, claim.shared)))

    def cached_blocks(self, keys: Sequence[int]) -> int:
        """How many of a prompt's first blocks are in the pool."""
        for place, key in enumerate(keys):
            if key not in self._unheld and key not in self._holders:
                return place
        return len(keys)

    def hold(self, claim: BlockClaim) -> None:
        unheld = self._unheld
        for key in filter(unheld.__contains__, claim.shared):
            del unheld[key]
        self._holders.update(claim.shared)
        self._private += claim.private
        excess = len(unheld) + self.held - self.size
        for _ in range(min(excess, len(unheld))):
            unheld.popitem(last=False)

    def release(self, claim: BlockClaim, computed_blocks: int) -> None:
        """Only the blocks that were computed stay as cache."""
        holders = self._holders
        self._private -= claim.private
        for place in reversed(range(len(claim.shared))):
            key = claim.shared[place]
            others = holders.pop(key) - 1
            if others:
                holders[key] = others
            elif place < computed_blocks:
                self._unheld[key] = None
