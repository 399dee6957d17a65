"""Which prompt prefixes a target has seen, and so probably need not prefill again. Holds hashes, never text."""

from bisect import bisect_left
from collections import OrderedDict
from typing import NamedTuple

from gateway.wire.request import Request

MAX_BLOCKS = 8192  # for each target: about 1 MB, and some 150 prompts of 4,000 tokens
_BLOCK_CHARS = 256
_GROWTH = 16  # a block is at least 1/16 of the text before it, so that a 1 MB prompt has about 100
_WEIGHT = 0.3  # of the newest hit or miss in a hit rate

Blocks = list[tuple[int, int]]  # where each block ends, and the hash of the prompt up to there


def prefix_blocks(request: Request) -> Blocks:
    text = request.text
    blocks: Blocks = []
    start, digest = 0, 0
    while (end := start + max(_BLOCK_CHARS, start // _GROWTH)) <= len(text):
        digest = hash((digest, text[start:end]))
        blocks.append((end, digest))
        start = end
    return blocks


class Match(NamedTuple):
    chars: int
    age: int  # the bit length of the tokens prefilled since the prefix was last used
    hit_rate: float


NO_MATCH = Match(0, 0, 0.0)


class PrefixIndex:
    """An engine evicts as it prefills, and some keep no cache. So the chance of a hit is learned for each age."""

    def __init__(self) -> None:
        self._last_used: OrderedDict[int, float] = OrderedDict()
        self._prefilled_tokens = 0.0
        self._hit_rates: dict[int, float] = {}

    def __len__(self) -> int:
        return len(self._last_used)

    def match(self, blocks: Blocks) -> Match:
        known = self._last_used
        if not blocks or blocks[0][1] not in known:
            return NO_MATCH
        end, digest = blocks[bisect_left(blocks, True, key=lambda block: block[1] not in known) - 1]
        age = int(self._prefilled_tokens - known[digest]).bit_length()
        return Match(end, age, self._hit_rate(age))

    def add(self, blocks: Blocks, uncached_tokens: float) -> None:
        self._prefilled_tokens += uncached_tokens
        known = self._last_used
        for _, digest in reversed(blocks):  # so that a prefix outlives what follows it
            known[digest] = self._prefilled_tokens
            known.move_to_end(digest)
        while len(known) > MAX_BLOCKS:
            known.popitem(last=False)

    def learn(self, match: Match, hit: float) -> None:
        rate = self._hit_rate(match.age)
        self._hit_rates[match.age] = rate + _WEIGHT * (hit - rate)

    def clear(self) -> None:
        self._last_used.clear()

    def _hit_rate(self, age: int) -> float:
        """An age not met yet is taken to be like the nearest younger one."""
        rates = self._hit_rates
        if age in rates:
            return rates[age]
        return rates.get(max((known for known in rates if known < age), default=-1), 1.0)
