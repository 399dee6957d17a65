"""The scorer's choice of an engine, apart from any clock or socket."""

import json
import random
from collections import OrderedDict
from collections.abc import Iterable
from itertools import takewhile
from typing import Any

from gateway.wire.gauges import Load

SCRAPE_INTERVAL_S = 0.05

_PREFIX_WEIGHT = 3
_QUEUE_WEIGHT = 2
_KV_WEIGHT = 2
_BLOCK_TOKENS = 16
_BLOCK_CHARS = 4 * _BLOCK_TOKENS
_DEFAULT_BLOCKS = 31_250  # This many blocks are remembered for an engine that does not give the size of its cache.


class _EngineView:
    """What the scorer believes about one engine."""

    def __init__(self) -> None:
        self.waiting = 0
        self.cache_usage = 0.0
        self._room = _DEFAULT_BLOCKS
        # The keys identify blocks, and the least recently sent comes first.
        self._sent: OrderedDict[int, None] = OrderedDict()

    def scraped(self, load: Load) -> None:
        self.waiting = load.waiting or 0
        self.cache_usage = load.cache_usage or 0.0
        if load.cache_tokens:
            self._room = load.cache_tokens // _BLOCK_TOKENS

    def matched_share(self, blocks: list[int]) -> float:
        return len(list(takewhile(self._sent.__contains__, blocks))) / max(1, len(blocks))

    def remember(self, blocks: list[int]) -> None:
        for block in blocks:
            self._sent[block] = None
            self._sent.move_to_end(block)
        while len(self._sent) > self._room:
            self._sent.popitem(last=False)


class WeightedScorer:
    def __init__(self, engines: Iterable[str], rng: random.Random) -> None:
        self._views = {name: _EngineView() for name in engines}
        self._rng = rng

    def scraped(self, engine: str, load: Load) -> None:
        self._views[engine].scraped(load)

    def place(self, body: dict[str, Any]) -> str:
        """Picks the engine for a chat request, and remembers that its prompt went there."""
        blocks = _blocks_of(body)
        names = list(self._views)
        self._rng.shuffle(names)  # The first of the best wins, so this draws ties.
        best = max(names, key=lambda name: self._score(self._views[name], blocks))
        self._views[best].remember(blocks)
        return best

    def _score(self, view: _EngineView, blocks: list[int]) -> float:
        fewest = min(other.waiting for other in self._views.values())
        most = max(other.waiting for other in self._views.values())
        queue = (most - view.waiting) / (most - fewest) if most > fewest else 1.0
        return _PREFIX_WEIGHT * view.matched_share(blocks) + _QUEUE_WEIGHT * queue + _KV_WEIGHT * (1 - view.cache_usage)


def _blocks_of(body: dict[str, Any]) -> list[int]:
    text = json.dumps(body["messages"])
    keys = []
    key = 0
    for end in range(_BLOCK_CHARS, len(text) + 1, _BLOCK_CHARS):
        key = hash((key, text[end - _BLOCK_CHARS : end]))
        keys.append(key)
    return keys
