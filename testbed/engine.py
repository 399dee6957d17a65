"""The timing of a simulated engine, apart from any clock or socket. engine_server.py serves it over HTTP.

The engine batches continuously. Each step costs `step + per_seq * batch`, plus the prefill of the prompt words that its
prefix cache lacks. One word is one token. With no options it answers at once.
"""

import random
from collections import OrderedDict, deque
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

BLOCK = 16  # tokens in a block of the prefix cache
UNLIMITED = 30_000  # a `max_tokens` that clients send to mean no limit
_PREFILL_BUDGET_S = 0.1  # A step admits no more requests once their prefill exceeds a decode step by this much.


@dataclass
class EngineOptions:
    model: str = "m"
    dialect: str = "vllm"  # whose status routes it has: vllm, sglang, or plain for none
    slots: int = 4096  # requests that run at once
    step: float = 0.0  # seconds for a decode step
    per_seq: float = 0.0  # further seconds in a step for each running request
    prefill_rate: float = 0.0  # prompt tokens a second; at 0, prefill takes no time
    cache_tokens: int = 0
    context: int = 131072
    tokens_per_chunk: int = 1
    reasoning_tokens: int = 0  # how many of a stream's first tokens are reasoning
    fault: str = "none"  # engine_server.py lists them
    retry_after: int = 0  # seconds, sent with a 429
    log: int = 0  # 1 keeps every request for /_log


def options(**changes: Any) -> EngineOptions:
    return EngineOptions(**changes)


def words_of(body: dict[str, Any]) -> list[str]:
    if "prompt" in body:
        return str(body["prompt"]).split()
    words: list[str] = []
    for message in body["messages"]:
        content = message.get("content") or ""
        if isinstance(content, list):
            content = " ".join(part.get("text", "") for part in content)
        words += content.split()
    return words


def _natural_length(words: list[str]) -> int:
    """A heavy-tailed number of tokens, which is always the same for the same end of a prompt."""
    length = random.Random(str(words[-8:])).lognormvariate(mu=3.7, sigma=0.6)
    return 1 + min(250, int(length))


class Generation:
    """One request in the engine. It writes exactly `max_tokens` tokens, or a natural length if there is no limit."""

    def __init__(self, body: dict[str, Any]) -> None:
        self.words = words_of(body)
        self.made = 0  # output tokens so far
        self.cached = 0  # prompt tokens that the prefix cache had
        self.gone = False  # Its owner sets this, and the batcher then drops it.
        limit: int | None = body.get("max_completion_tokens") or body.get("max_tokens")
        if limit and limit < UNLIMITED:
            self.want = limit
            self.reason = "length"
        else:
            self.want = _natural_length(self.words)
            self.reason = "stop"

    def usage(self) -> dict[str, Any]:
        return {
            "prompt_tokens": len(self.words),
            "completion_tokens": self.made,
            "total_tokens": len(self.words) + self.made,
            "prompt_tokens_details": {"cached_tokens": self.cached},
        }


AnyGeneration = TypeVar("AnyGeneration", bound=Generation)


class Batcher(Generic[AnyGeneration]):
    """Decides which generations run and how long a step takes. Its owner lets that time pass and makes the tokens."""

    def __init__(self, opts: EngineOptions) -> None:
        self.opts = opts
        self.waiting: deque[AnyGeneration] = deque()
        self.running: list[AnyGeneration] = []
        self._cache: OrderedDict[int, None] = OrderedDict()  # keys of blocks, the least recently used first

    def begin_step(self) -> float | None:
        """Admits what fits, and returns the seconds until each running generation has one more token; None if idle."""
        self.running = [generation for generation in self.running if not generation.gone]
        self.waiting = deque(generation for generation in self.waiting if not generation.gone)
        prefill_s = self._admit()
        if not self.running:
            return None
        return prefill_s + self.opts.step + self.opts.per_seq * len(self.running)

    def _admit(self) -> float:
        """Starts waiting generations in their order, and returns the seconds that their prefill takes."""
        prefill_s = 0.0
        budget_s = self.opts.step + _PREFILL_BUDGET_S
        while self.waiting and len(self.running) < self.opts.slots and prefill_s < budget_s:
            generation = self.waiting.popleft()
            self.running.append(generation)
            generation.cached = self._cache_prompt(generation.words)
            if self.opts.prefill_rate:
                prefill_s += (len(generation.words) - generation.cached) / self.opts.prefill_rate
        return prefill_s

    def _cache_prompt(self, words: list[str]) -> int:
        """Stores a prompt's whole blocks, and returns how many of its first tokens were there already."""
        cached_tokens = 0
        key = 0
        for start in range(0, len(words) - BLOCK + 1, BLOCK):
            key = hash((key, *words[start : start + BLOCK]))
            if cached_tokens == start and key in self._cache:
                cached_tokens += BLOCK
            self._cache[key] = None
            self._cache.move_to_end(key)
        while len(self._cache) * BLOCK > self.opts.cache_tokens:
            self._cache.popitem(last=False)
        return cached_tokens
