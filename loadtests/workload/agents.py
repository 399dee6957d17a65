"""Sessions of coding agents: made up in the shape of recorded ones, and clipped to fit a run.

Sizes and pauses are drawn independently from log-normal distributions. Their medians and spreads are close to those of
150 sessions in callanjfox/kv-cache-tester. What those have beyond that, such as users who are slower than others, is
missing.
"""

import itertools
import math
import random
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gateway.stored.traces.rows import TraceRow

LONGEST_PROMPT = 128_000
LONGEST_REPLY = 2048
LONGEST_PAUSE_S = 30


class Spread(NamedTuple):
    """A log-normal distribution of whole numbers."""

    median: float
    sigma: float
    most: int

    def draw(self, rng: random.Random) -> int:
        value = rng.lognormvariate(math.log(self.median), self.sigma)
        return min(self.most, math.ceil(value))


_TURNS = Spread(median=50, sigma=1.0, most=150)
# The preamble holds tool definitions and the system prompt.
_PREAMBLE = Spread(median=15_000, sigma=0.08, most=17_500)
_FIRST_QUESTION = Spread(median=4500, sigma=1.3, most=45_000)
_TOOL_RESULT = Spread(median=400, sigma=1.75, most=60_000)
_REPLY = Spread(median=260, sigma=0.9, most=8000)
_PAUSE_S = Spread(median=14, sigma=1.2, most=600)
# With this chance an agent rewrites its history, so that only a part of its last prompt is repeated.
_REWRITE_CHANCE = 0.02


def agent_rows(sessions: int, rng: random.Random) -> Iterator[TraceRow]:
    """The turns of each session, one session after another."""
    for session in range(sessions):
        shared = _PREAMBLE.draw(rng)
        preamble = shared
        prompt = preamble + _FIRST_QUESTION.draw(rng)
        for turn in range(_TURNS.draw(rng)):
            output = _REPLY.draw(rng)
            think_s = _PAUSE_S.draw(rng) if turn else 0
            yield TraceRow(prompt, output, back=min(turn, 1), shared=shared, session=session, think_s=think_s)
            is_rewritten = rng.random() < _REWRITE_CHANCE
            shared = round(rng.triangular(preamble, prompt, preamble)) if is_rewritten else prompt
            prompt += output + _TOOL_RESULT.draw(rng)
            if prompt > LONGEST_PROMPT:
                break


def to_sessions(rows: Iterable[TraceRow]) -> list[list[TraceRow]]:
    return [list(session) for _, session in itertools.groupby(rows, lambda row: row.session)]


def clipped(row: TraceRow) -> TraceRow:
    """A run is too short for the rare reply or pause that takes many minutes."""
    return row._replace(output=min(row.output, LONGEST_REPLY), think_s=min(row.think_s, LONGEST_PAUSE_S))
