"""A simulated engine's options, and a request as that engine sees it. One word is one token.

batching/ has its timing. engine_server.py serves it over HTTP, and clocked_engine.py runs it on a fake clock. With no
options it answers at once.
"""

import random
import re
from dataclasses import dataclass
from typing import Any

BLOCK = 16  # A block of the KV cache holds this many tokens.
UNLIMITED = 30_000  # Clients send this `max_tokens` to mean no limit.
_LENGTH_MARKER = re.compile(r"#([1-9]\d*)")


@dataclass
class EngineOptions:
    model: str = "m"
    dialect: str = "vllm"  # The dialect picks the status routes: vllm, sglang, or plain for none.
    slots: int = 4096  # This many requests run at once.
    step: float = 0.0  # A decode step takes this many seconds.
    per_seq: float = 0.0  # Each running request adds this many seconds to a step.
    prefill_rate: float = 0.0  # The rate is in prompt tokens a second. At 0, prefill takes no time.
    cache_tokens: int = 0  # The prefix cache has this size, unless the engine is paged.
    context: int = 131072
    tokens_per_chunk: int = 1
    reasoning_tokens: int = 0  # This many of a stream's first tokens are reasoning.
    fault: str = "none"  # The faults are listed in engine_server.py.
    retry_after: int = 0  # A 429 asks the client to wait this many seconds.
    log: int = 0  # At 1, the engine keeps every request for /_log.
    # The rest are for a paged engine.
    kv_tokens: int = 0  # The KV pool has this size. Any size but 0 makes the engine a paged one.
    per_pair: float = 0.0  # Prefilling a token takes this many further seconds for each token before it.
    per_context: float = 0.0  # Each token of context in the batch adds this many seconds to a step.
    prefill_chunk: int = 8192  # This many prompt tokens are prefilled at a time.
    chunks_per_step: int = 1  # At most this many chunks are prefilled between two decode steps.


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
    """A last word like `#57` gives the length. Otherwise it is heavy-tailed, and follows from the prompt's end."""
    marker = _LENGTH_MARKER.fullmatch(words[-1]) if words else None
    if marker:
        return int(marker[1])
    length = random.Random(str(words[-8:])).lognormvariate(mu=3.7, sigma=0.6)
    return 1 + min(250, int(length))


class Generation:
    """One request in the engine. It writes exactly `max_tokens` tokens, or a natural length if there is no limit."""

    def __init__(self, body: dict[str, Any]) -> None:
        self.words = words_of(body)
        self.made = 0  # This many output tokens exist so far.
        self.cached = 0  # The prefix cache had this many of the prompt's tokens.
        self.prefilled = 0  # This many prompt tokens are cached or computed by now.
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
