"""Users who each send their next request when the last has ended, and what those requests cost a server."""

import asyncio
import json
import statistics
import time
from dataclasses import dataclass
from typing import Any

import aiohttp
import uvloop

from benchmarks.agent_request import agent_fields
from testbed.servers import ServerProcess


@dataclass(frozen=True)
class ClosedLoop:
    users: int
    seconds: float  # No new request starts after this time.
    max_tokens: int = 16
    stream: bool = False
    prompt: str = "lorem ipsum " * 100
    as_agent: bool = False  # If so, a coding agent's long conversation takes the place of the prompt.

    def run(self, server: ServerProcess) -> list[float]:
        """Each request's duration. A wrong or cut reply is an error, not a sample."""
        return uvloop.run(self._run(server.url))

    def median_latency_s(self, server: ServerProcess) -> float:
        return statistics.median(self.run(server))

    def cpu_per_request_s(self, server: ServerProcess) -> float:
        before_s = server.cpu_s()
        requests = len(self.run(server))
        return (server.cpu_s() - before_s) / requests

    def cpu_per_token_s(self, server: ServerProcess) -> float:
        return self.cpu_per_request_s(server) / self.max_tokens

    async def _run(self, url: str) -> list[float]:
        body = self._body()
        last_word = b" w%d" % (self.max_tokens - 1)
        durations_s = []
        ends_at = time.monotonic() + self.seconds

        async def user(session: aiohttp.ClientSession) -> None:
            while (sent_at := time.monotonic()) < ends_at:
                async with session.post(url + "/v1/chat/completions", data=body) as reply:
                    content = await reply.read()
                if reply.status != 200 or last_word not in content:
                    raise RuntimeError(f"bad reply {reply.status}: {content[:200]!r}")
                durations_s.append(time.monotonic() - sent_at)

        headers = {"content-type": "application/json"}
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), headers=headers) as session:
            await asyncio.gather(*(user(session) for _ in range(self.users)))
        return durations_s

    def _body(self) -> bytes:
        messages = [{"role": "user", "content": self.prompt}]
        body: dict[str, Any] = {"model": "m", "messages": messages, "max_tokens": self.max_tokens}
        if self.as_agent:
            body |= agent_fields()
        if self.stream:
            body["stream"] = True
        return json.dumps(body).encode()
