"""Which prompt prefixes a target has seen, and so probably need not prefill again. It holds hashes, never text."""

from bisect import bisect_left, bisect_right
from collections import OrderedDict
from collections.abc import Container
from operator import attrgetter

from msgspec import Struct

from gateway.routing.prediction.mean import MovingMean

MIN_BLOCKS = 8192  # A target's index then takes about 1 MB, and holds some 150 prompts of 4,000 tokens.
MAX_BLOCKS = 65_536
_MIN_BLOCK_CHARS = 256
_MIN_BLOCK_TOKENS = 64
_GROWTH = 16  # A block is at least 1/16 of the text before it, so that a 1 MB prompt has about 100.
_HIT_WINDOW = 20  # A hit rate follows about this many requests, so that one stray miss moves no conversation.
_end_of = attrgetter("end")


class PrefixBlock(Struct, frozen=True, gc=False):
    end: int  # This is where the block ends in the prompt, in characters.
    digest: int  # This is the hash of the whole prompt up to there.


class Prefixes(Struct, frozen=True):
    """The places up to which a prompt may be cached.

    The blocks of a long prompt are longer than what one turn adds. So the end of a turn is a place of its own.
    """

    blocks: list[PrefixBlock]
    whole_prompt: PrefixBlock | None = None
    last_turn: PrefixBlock | None = None  # This was the whole prompt of the conversation's last turn.


def prefixes_of(text: str, last_turn_end: int = 0) -> Prefixes:
    blocks = _blocks_of(text)
    return Prefixes(blocks, _up_to(len(text), text, blocks), _up_to(last_turn_end, text, blocks))


def _blocks_of(text: str) -> list[PrefixBlock]:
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


def _up_to(end: int, text: str, blocks: list[PrefixBlock]) -> PrefixBlock | None:
    whole_blocks = bisect_right(blocks, end, key=_end_of)
    if not whole_blocks:
        return None
    last_block = blocks[whole_blocks - 1]
    return PrefixBlock(end, hash((last_block.digest, text[last_block.end : end])))


def _longest_known(prefixes: Prefixes, digests: Container[int]) -> PrefixBlock | None:
    blocks = prefixes.blocks
    if not blocks or blocks[0].digest not in digests:
        return None
    first_unknown = bisect_left(blocks, True, key=lambda block: block.digest not in digests)
    longest = blocks[first_unknown - 1]
    last_turn = prefixes.last_turn
    if last_turn and last_turn.end > longest.end and last_turn.digest in digests:
        return last_turn
    return longest


class PrefixMatch(Struct, frozen=True):
    chars: int
    age: int  # This is the bit length of the number of tokens prefilled since the prefix was last used.
    hit_rate: float

    @property
    def likely_chars(self) -> int:
        """What is cached in the likelier of the two cases, a hit and a miss."""
        return self.chars if self.hit_rate > 0.5 else 0


NO_MATCH = PrefixMatch(chars=0, age=0, hit_rate=0.0)


class PrefixIndex:
    """An engine evicts as it prefills, and some keep no cache. So the chance of a hit is learned for each age."""

    def __init__(self) -> None:
        self._max_blocks = MIN_BLOCKS
        self._prefilled_tokens = 0.0
        self._last_used: OrderedDict[int, float] = OrderedDict()  # For each digest, `_prefilled_tokens` at that time.
        self._hit_rate_by_age: dict[int, MovingMean] = {}

    def __len__(self) -> int:
        return len(self._last_used)

    def match(self, prefixes: Prefixes) -> PrefixMatch:
        last_used = self._last_used
        longest = _longest_known(prefixes, last_used)
        if longest is None:
            return NO_MATCH
        age = int(self._prefilled_tokens - last_used[longest.digest]).bit_length()
        return PrefixMatch(chars=longest.end, age=age, hit_rate=self._hit_rate(age))

    def add(self, prefixes: Prefixes, uncached_tokens: float) -> None:
        self._prefilled_tokens += uncached_tokens
        if prefixes.whole_prompt is None:
            return
        last_used = self._last_used
        for block in (prefixes.whole_prompt, *reversed(prefixes.blocks)):  # So a prefix outlives what follows it.
            last_used[block.digest] = self._prefilled_tokens
            last_used.move_to_end(block.digest)
        while len(last_used) > self._max_blocks:
            last_used.popitem(last=False)

    def observe(self, match: PrefixMatch, share_cached: float) -> None:
        if match.age not in self._hit_rate_by_age:
            self._hit_rate_by_age[match.age] = MovingMean(self._hit_rate(match.age), _HIT_WINDOW, prior_weight=2)
        self._hit_rate_by_age[match.age].add(share_cached)

    def cache_size_reported(self, cache_tokens: int) -> None:
        """The index should not forget what the engine still has."""
        self._max_blocks = max(MIN_BLOCKS, min(MAX_BLOCKS, cache_tokens // _MIN_BLOCK_TOKENS))

    def clear(self) -> None:
        self._last_used.clear()

    def _hit_rate(self, age: int) -> float:
        """An age that has not been met yet is taken to be like the nearest younger one."""
        rates = self._hit_rate_by_age
        if age in rates:
            return rates[age].value
        younger = [known for known in rates if known < age]
        return rates[max(younger)].value if younger else 1.0
