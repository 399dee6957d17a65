"""The soak test's clients. They use all three APIs, check every reply word for word, and count how each ended."""

import asyncio
import random
import re
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import aiohttp

LOST = "lost"  # The name of every ending that fails the test begins with this word.
LEFT_EARLY = "left early"

# The settings of the clients' keys, by name. A key's secret is `sk-` and its name.
KEYS: dict[str, dict[str, Any]] = {
    "team": {"share": 3},
    "batch": {"max_concurrency": 6, "max_priority": "low"},
    "few-requests": {"requests_per_minute": 200},
    "few-tokens": {"tokens_per_minute": 200_000, "models": ["m"]},
}

_RATES = ("requests_per_minute", "tokens_per_minute")
# On a slow machine `batch` asks for more than its `max_concurrency` lets through, and would rightly fill the queue.
_MAX_OPEN_OF_BATCH = 50
_PROMPT_WORDS = (5, 2000)
_BRIEF_PROMPT_WORDS = (40, 50)  # The gateway follows no conversation that is much shorter.
_STREAMED_SHARE = 0.7
_LEAVING_SHARE = 0.1
_BULK_TOKENS = 29_000  # These tokens make 4 MB at once, which is more than the sockets hold.
_SLOW_READER_PAUSE_S = 0.1
_READ_BYTES = 2**15
_WORD = re.compile(rb" w\d+")


@dataclass(frozen=True)
class ClientApi:
    path: str
    prompt_field: str
    limit_field: str
    at_limit: bytes  # A reply contains these bytes when it ends at its limit.


_APIS = [
    ClientApi("/v1/chat/completions", "messages", "max_tokens", at_limit=b'"length"'),
    ClientApi("/v1/messages", "messages", "max_tokens", at_limit=b'"max_tokens"'),
    ClientApi("/v1/responses", "input", "max_output_tokens", at_limit=b'"reason":"max_output_tokens"'),
]


class SoakClients:
    def __init__(self, rng: random.Random, killed_since: Callable[[str, float], bool]) -> None:
        """`killed_since` says whether the engine of a backend was killed after a time."""
        self.endings: Counter[str] = Counter()
        self.held_back = 0
        self._rng = rng
        self._open: Counter[str] = Counter()
        self._killed_since = killed_since

    async def ask(self, session: aiohttp.ClientSession) -> None:
        stream = self._rng.random() < _STREAMED_SHARE
        leaves = self._rng.random() < _LEAVING_SHARE
        patience_s = self._rng.uniform(0.05, 0.5) if leaves else None
        key = self._rng.choice(list(KEYS))
        if key == "batch" and self._open[key] >= _MAX_OPEN_OF_BATCH:
            self.held_back += 1
            return
        self._open[key] += 1
        try:
            async with asyncio.timeout(patience_s):
                ending = await self._send(session, key, "m", self._rng.randint(5, 80), stream)
        except TimeoutError:
            ending = LEFT_EARLY if leaves else f"{LOST}: timed out"
        self._open[key] -= 1
        self.endings[ending] += 1

    async def ask_briefly(self, session: aiohttp.ClientSession) -> None:
        ending = await self._send(session, "team", "m", tokens=2, stream=False, prompt_words=_BRIEF_PROMPT_WORDS)
        self.endings[ending] += 1

    async def read_slowly(self, session: aiohttp.ClientSession) -> None:
        ending = await self._send(session, "team", "bulk", _BULK_TOKENS, stream=True, pause_s=_SLOW_READER_PAUSE_S)
        self.endings[ending] += 1

    async def _send(
        self,
        session: aiohttp.ClientSession,
        key: str,
        model: str,
        tokens: int,
        stream: bool,
        pause_s: float = 0,
        prompt_words: tuple[int, int] = _PROMPT_WORDS,
    ) -> str:
        """Returns how the request ended."""
        api = self._rng.choice(_APIS)
        prompt = " ".join(f"p{self._rng.getrandbits(20)}" for _ in range(self._rng.randint(*prompt_words)))
        messages = [{"role": "user", "content": prompt}]
        body = {"model": model, "stream": stream, api.prompt_field: messages, api.limit_field: tokens}
        began = time.monotonic()
        received = bytearray()
        try:
            async with session.post(api.path, json=body, headers={"authorization": f"Bearer sk-{key}"}) as reply:
                async for piece in reply.content.iter_chunked(_READ_BYTES):
                    received += piece
                    await asyncio.sleep(pause_s)
        except aiohttp.ClientError as error:
            return f"{LOST}: {type(error).__name__}"

        if reply.status == 200:
            has_every_word = _WORD.findall(received)[:tokens] == [b" w%d" % number for number in range(tokens)]
            if has_every_word and api.at_limit in received:
                return "served whole"
            was_killed = self._killed_since(reply.headers.get("x-paceline-backend", ""), began)
            if stream and was_killed and b'"error":{' in received:
                return "ended in an error event, engine killed mid-stream"
        if reply.status == 429 and "retry-after" in reply.headers:
            for rate in _RATES:
                if rate in KEYS[key] and rate.encode() in received:
                    return f"refused for its key's `{rate}`"
        return f"{LOST} by `{key}`: {reply.status} {bytes(received[-200:])!r}"
