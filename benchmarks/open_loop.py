"""Sends each request at its own time, whatever became of the earlier ones, and scores the latencies."""

import asyncio
import json
import re
import statistics
import time
from collections.abc import Iterable
from dataclasses import dataclass

import aiohttp

from benchmarks.fleets import TIMEOUT_S, WARM_UP_S, TimedRequest

# Runs that share the machine start this far apart, so that the same arrival does not reach all in one instant.
STAGGER_S = 0.137

_FIRST_WORD = b" w0"
_FINISHED = re.compile(rb'"finish_reason": ?"(stop|length)"')
_MAX_LAG_S = 0.05  # The limit applies to the p99 of the lag.


@dataclass(frozen=True)
class ReplyTiming:
    """Its durations count from when the request was due."""

    at: float
    status: int | None  # A request that timed out or broke has None.
    ok: bool
    ttft_s: float | None
    e2e_s: float
    lag_s: float  # The request was sent this late.


@dataclass(frozen=True)
class LatencyScore:
    mean_s: float
    failed: int
    lagged: bool  # If the load generator fell behind, the score should not be believed.


async def drive(url: str, requests: Iterable[TimedRequest], headers: dict[str, str] | None = None) -> list[ReplyTiming]:
    encoded = [(request.at, json.dumps(request.body).encode()) for request in requests]
    headers = {"content-type": "application/json", **(headers or {})}
    async with aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0), headers=headers) as session:
        began = time.monotonic()
        return await asyncio.gather(*(_send(session, body, began, at) for at, body in encoded))


async def _send(session: aiohttp.ClientSession, body: bytes, run_began: float, at: float) -> ReplyTiming:
    due = run_began + at
    await asyncio.sleep(due - time.monotonic())
    lag_s = time.monotonic() - due
    status = None
    ttft_s = None
    received = bytearray()
    try:
        async with asyncio.timeout(TIMEOUT_S), session.post("/v1/chat/completions", data=body) as reply:
            async for data in reply.content.iter_any():
                received += data
                if ttft_s is None and _FIRST_WORD in received:
                    ttft_s = time.monotonic() - due
            status = reply.status
    except (TimeoutError, aiohttp.ClientError):
        pass
    ok = status == 200 and ttft_s is not None and _FINISHED.search(received) is not None
    return ReplyTiming(at=at, status=status, ok=ok, ttft_s=ttft_s, e2e_s=time.monotonic() - due, lag_s=lag_s)


def after_warm_up(replies: Iterable[ReplyTiming]) -> list[ReplyTiming]:
    return [reply for reply in replies if reply.at >= WARM_UP_S]


def score(replies: Iterable[ReplyTiming]) -> LatencyScore:
    scored = after_warm_up(replies)
    lag_p99_s = statistics.quantiles([reply.lag_s for reply in scored], n=100)[-1]
    return LatencyScore(
        mean_s=statistics.fmean(reply.e2e_s if reply.ok else TIMEOUT_S for reply in scored),
        failed=sum(not reply.ok for reply in scored),
        lagged=lag_p99_s > _MAX_LAG_S,
    )
