"""Which prompt prefixes a target has seen, and so probably need not prefill again. It holds hashes, never text."""

from bisect import bisect_left
from collections import OrderedDict
from typing import NamedTuple

from msgspec import Struct

MAX_BLOCKS = 8192  # A target's index then takes about 1 MB, and holds some 150 prompts of 4,000 tokens.
_MIN_BLOCK_CHARS = 256
_GROWTH = 16  # A block is at least 1/16 of the text before it, so that a 1 MB prompt has about 100.
_HIT_WEIGHT = 0.3  # The newest hit or miss has this weight in a hit rate.


class PrefixBlock(Struct, frozen=True, gc=False):
    end: int  # This is where the block ends in the prompt, in characters.
    digest: int  # This is the hash of the whole prompt up to there.


def prefix_blocks(text: str) -> list[PrefixBlock]:
    blocks: list[PrefixBlock] = []
    start = 0
    digest = 0
    while True:
        end = start + max(_MIN_BLOCK_CHARS, start // _GROWTH)
        if end > len(text):
            return blocks
        digest = hash((digest, text[start:end]))
        blocks.append(PrefixBlock(end, digest))
        start = end


class PrefixMatch(NamedTuple):
    chars: int
    age: int  # This is the bit length of the number of tokens prefilled since the prefix was last used.
    hit_rate: float


NO_MATCH = PrefixMatch(chars=0, age=0, hit_rate=0.0)


class PrefixIndex:
    """An engine evicts as it prefills, and some keep no cache. So the chance of a hit is learned for each age."""

    def __init__(self) -> None:
        self._prefilled_tokens = 0.0
        self._last_used: OrderedDict[int, float] = OrderedDict()  # For each digest, `_prefilled_tokens` at that time.
        self._hit_rate_by_age: dict[int, float] = {}

    def __len__(self) -> int:
        return len(self._last_used)

    def match(self, blocks: list[PrefixBlock]) -> PrefixMatch:
        last_used = self._last_used
        if not blocks or blocks[0].digest not in last_used:
            return NO_MATCH
        first_unknown = bisect_left(blocks, True, key=lambda block: block.digest not in last_used)
        last_known = blocks[first_unknown - 1]
        age = int(self._prefilled_tokens - last_used[last_known.digest]).bit_length()
        return PrefixMatch(chars=last_known.end, age=age, hit_rate=self._hit_rate(age))

    def add(self, blocks: list[PrefixBlock], uncached_tokens: float) -> None:
        self._prefilled_tokens += uncached_tokens
        last_used = self._last_used
        for block in reversed(blocks):  # In this order, a prefix outlives the blocks that follow it.
            last_used[block.digest] = self._prefilled_tokens
            last_used.move_to_end(block.digest)
        while len(last_used) > MAX_BLOCKS:
            last_used.popitem(last=False)

    def observe(self, match: PrefixMatch, share_cached: float) -> None:
        rate = self._hit_rate(match.age)
        self._hit_rate_by_age[match.age] = rate + _HIT_WEIGHT * (share_cached - rate)

    def clear(self) -> None:
        self._last_used.clear()

    def _hit_rate(self, age: int) -> float:
        """An age that has not been met yet is taken to be like the nearest younger one."""
        rates = self._hit_rate_by_age
        if age in rates:
            return rates[age]
        younger = [known for known in rates if known < age]
        return rates[max(younger)] if younger else 1.0
