"""Made-up traces with the shape of the public ones, for runs that need no file.

Sizes and pauses are drawn independently from log-normal distributions, whose medians and spreads are close to those
of the recorded traces. What the recordings have beyond that, such as users who are slower than others, is missing.
"""

import random
from collections.abc import Callable, Iterable, Iterator

from gateway.stored.traces.rows import TraceRow
from loadtests.workload.agents import LONGEST_PROMPT, Spread, agent_rows
from testbed.traffic.rows import TRACE_ROWS, TRACE_SESSIONS, TraceName

_CHAT_TICK_MS = 3000  # The recording's clock ticks this seldom, so its rows arrive in clumps.
_CHAT_GAP_MS = 320
_CHAT_PREAMBLE = 512
_CHAT_OPENING = Spread(median=5200, sigma=1.25, most=120_000)
_CHAT_QUESTION = Spread(median=900, sigma=1.5, most=60_000)
_CHAT_REPLY = Spread(median=290, sigma=0.6, most=2000)
_CHAT_ROWS_BACK = Spread(median=370, sigma=0.9, most=4000)
_FOLLOW_UP_CHANCE = 0.36


def _long_chats(rng: random.Random) -> list[TraceRow]:
    rows: list[TraceRow] = []
    at_ms = 0.0
    for place in range(TRACE_ROWS["mooncake"]):
        back = _CHAT_ROWS_BACK.draw(rng)
        if back <= place and rng.random() < _FOLLOW_UP_CHANCE:
            shared = rows[place - back].prompt
            prompt = min(LONGEST_PROMPT, shared + _CHAT_QUESTION.draw(rng))
        else:
            back = min(place, 1)
            shared = _CHAT_PREAMBLE * back
            prompt = _CHAT_PREAMBLE + _CHAT_OPENING.draw(rng)
        tick_ms = int(at_ms // _CHAT_TICK_MS) * _CHAT_TICK_MS
        rows.append(TraceRow(prompt, _CHAT_REPLY.draw(rng), back, shared, tick_ms))
        at_ms += rng.expovariate(1 / _CHAT_GAP_MS)
    return rows


_COMPLETION_PROMPT = Spread(median=1450, sigma=1.0, most=7500)
_COMPLETION_REPLY = Spread(median=14, sigma=1.0, most=2000)
_COMPLETION_GAP_MS = 100  # Requests within a burst are this far apart on average.
_LULL_MS = Spread(median=14_000, sigma=1.3, most=180_000)
_LULL_CHANCE = 0.007


def _bursts_of_completions(rng: random.Random) -> Iterator[TraceRow]:
    at_ms = 0.0
    for _ in range(TRACE_ROWS["azure-code"]):
        yield TraceRow(_COMPLETION_PROMPT.draw(rng), _COMPLETION_REPLY.draw(rng), at_ms=round(at_ms))
        is_lull = rng.random() < _LULL_CHANCE
        at_ms += _LULL_MS.draw(rng) if is_lull else rng.expovariate(1 / _COMPLETION_GAP_MS)


_SHORT_CHAT_PROMPT = Spread(median=900, sigma=0.85, most=4200)
_SHORT_CHAT_REPLY = Spread(median=170, sigma=0.8, most=1000)
_SHORT_CHAT_GAP_MS = 185


def _short_chats(rng: random.Random) -> Iterator[TraceRow]:
    at_ms = 0.0
    for _ in range(TRACE_ROWS["azure-conv"]):
        yield TraceRow(_SHORT_CHAT_PROMPT.draw(rng), _SHORT_CHAT_REPLY.draw(rng), at_ms=round(at_ms))
        at_ms += rng.expovariate(1 / _SHORT_CHAT_GAP_MS)


_GENERATORS: dict[TraceName, Callable[[random.Random], Iterable[TraceRow]]] = {
    "agents": lambda rng: agent_rows(TRACE_SESSIONS, rng),
    "mooncake": _long_chats,
    "azure-code": _bursts_of_completions,
    "azure-conv": _short_chats,
}


def generated_rows(trace: TraceName, seed: int) -> list[TraceRow]:
    return list(_GENERATORS[trace](random.Random(f"{trace} {seed}")))
