"""Plays scripted users on the real clock, through a router that listens on a socket."""

import asyncio
import re
import time
from collections.abc import Sequence
from typing import NamedTuple

import aiohttp
import msgspec

from testbed.traffic.scoring import DURATION_S, TIMEOUT_S, WARM_UP_S, CacheCount, ReplayScore, TurnTiming, p99, score_of
from testbed.traffic.users import ScriptedUser, UserTurn

_LEAD_S = 0.3  # Thousands of users need this long to get ready.
_FIRST_WORD = b" w0"
_STOPPED = re.compile(rb'"finish_reason": ?"stop"')
_MAX_LAG_S = 0.05  # The limit applies to the p99 of the lag.


class SocketRun(NamedTuple):
    score: ReplayScore
    lagged: bool  # Requests were sent late, so the machine was too busy for the score to be believed.


async def play(router_url: str, engine_urls: Sequence[str], users: Sequence[ScriptedUser]) -> SocketRun:
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        player = SocketPlayer(session, router_url)
        async with asyncio.TaskGroup() as tasks:
            for user in users:
                tasks.create_task(player.play(user))
            await asyncio.sleep(WARM_UP_S - player.now)
            at_warm_up = await _cache_count(session, engine_urls)
        at_end = await _cache_count(session, engine_urls)
    return SocketRun(score_of(player.timings, at_end.since(at_warm_up)), lagged=p99(player.lags_s) > _MAX_LAG_S)


class SocketPlayer:
    def __init__(self, session: aiohttp.ClientSession, router_url: str) -> None:
        self.timings: list[TurnTiming] = []
        self.lags_s: list[float] = []
        self._session = session
        self._url = router_url + "/v1/chat/completions"
        self._began = time.monotonic() + _LEAD_S

    @property
    def now(self) -> float:
        return time.monotonic() - self._began

    async def play(self, user: ScriptedUser) -> None:
        for place, turn in enumerate(user.turns):
            at = self.now + turn.think_s if place else user.starts_at
            if at >= DURATION_S:
                return
            await asyncio.sleep(at - self.now)
            self.lags_s.append(self.now - at)
            self.timings.append(await self._send(turn, at))

    async def _send(self, turn: UserTurn, at: float) -> TurnTiming:
        body = msgspec.json.encode(turn.body())
        ttft_s = TIMEOUT_S
        received = bytearray()
        try:
            async with (
                asyncio.timeout(at + TIMEOUT_S - self.now),
                self._session.post(self._url, data=body, headers={"content-type": "application/json"}) as reply,
            ):
                async for data in reply.content.iter_any():
                    received += data
                    if ttft_s == TIMEOUT_S and _FIRST_WORD in received:
                        ttft_s = self.now - at
        except TimeoutError:
            return TurnTiming(at, "timed_out", ttft_s)
        except aiohttp.ClientError:
            return TurnTiming(at, "failed")

        last_word = b' w%d"' % (turn.reply_tokens - 1)
        if last_word in received and _STOPPED.search(received):
            return TurnTiming(at, "done", ttft_s, self.now - at)
        return TurnTiming(at, "failed")


async def _cache_count(session: aiohttp.ClientSession, engine_urls: Sequence[str]) -> CacheCount:
    logs = []
    for url in engine_urls:
        async with session.get(url + "/_log") as reply:
            logs.append(await reply.json())
    return CacheCount(
        prompt_tokens=sum(log["prompt_tokens"] for log in logs),
        cached_tokens=sum(log["cached_tokens"] for log in logs),
    )
