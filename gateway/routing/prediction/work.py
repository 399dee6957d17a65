"""The kinds of work that an engine does, and the rates that turn them into seconds.

A batching engine advances all its requests by one token in each step. A step has a fixed cost and a cost for each
request in the batch, and prefilling a prompt holds all of them up. So any stretch of a request's life is a sum of a
few kinds of work. `Work` and `Rates` list those kinds in the same order.
"""

from operator import add, mul
from typing import NamedTuple


class Work(NamedTuple):
    calls: float = 0
    prefill_tokens: float = 0
    steps: float = 0
    sequence_steps: float = 0  # This is the steps times the batch size.
    requests_ahead: float = 0  # An engine whose slots are unknown may be queueing a request behind these.

    def plus(self, other: "Work") -> "Work":
        return Work._make(map(add, self, other))


class Rates(NamedTuple):
    """The seconds that one unit of each kind of work takes."""

    call_s: float
    prefill_token_s: float
    step_s: float
    sequence_s: float
    request_ahead_s: float

    def seconds_for(self, work: Work) -> float:
        seconds: float = sum(map(mul, self, work))
        return seconds


def decode_steps(steps: float, batch: float) -> Work:
    return Work(steps=steps, sequence_steps=steps * batch)
