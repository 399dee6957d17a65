"""The replies that a simulated engine is decoding. A step costs the simulation the same however many there are."""

import heapq
import itertools
from collections import Counter
from dataclasses import dataclass
from typing import Any

from gateway.routing.prediction.work import Rates
from gateway.simulation.engine import OnOutput
from planner.traffic import Arrival

# The router hears of a reply whenever it has grown by this factor and these tokens. That is often enough for it not
# to take the silence in between for a slowdown.
_REPORT_FACTOR = 1.25
_REPORT_TOKENS = 3


@dataclass(slots=True, eq=False)
class Generation:
    arrival: Arrival
    rates: Rates
    on_output: OnOutput
    cached: int = 0
    prefilled: int = 0  # This many prompt tokens are cached or computed by now.
    made: int = 0  # This many tokens had been written at its last report.
    gone: bool = False

    def usage(self) -> dict[str, Any]:
        return {
            "prompt_tokens": self.arrival.prompt_tokens,
            "completion_tokens": self.made,
            "prompt_tokens_details": {"cached_tokens": self.cached},
        }


class Batch:
    def __init__(self) -> None:
        self.fixed_s = 0.0  # This part of a step does not depend on the batch's size.
        self._members_by_fixed_s: Counter[float] = Counter()  # A backend's targets may differ in it.
        self._members_s = 0.0  # The members add this to the next step.
        self._growth_s = 0.0  # Each step is this much longer than the last, because the contexts grow.
        self._steps = 0
        self._reports: list[tuple[int, int, int, Generation]] = []  # A heap of step, order, tokens by then and member.
        self._order = itertools.count()

    def __len__(self) -> int:
        return len(self._reports)

    @property
    def steps_to_next_report(self) -> int:
        return self._reports[0][0] - self._steps

    def seconds_for(self, steps: int) -> float:
        return steps * (self.fixed_s + self._members_s + self._growth_s * (steps - 1) / 2)

    def join(self, generation: Generation) -> None:
        """It has its first token, and needs more."""
        self._count(generation, 1)
        self._plan_report(generation)

    def advance(self, steps: int) -> list[Generation]:
        """Takes at most `steps_to_next_report`. Returns those that are due a report. Any that are whole have left."""
        self._steps += steps
        self._members_s += steps * self._growth_s
        due = []
        while self._reports and self._reports[0][0] == self._steps:
            _step, _order, tokens, generation = heapq.heappop(self._reports)
            generation.made = tokens
            due.append(generation)
            if tokens == generation.arrival.output_tokens:
                self._count(generation, -1)
            else:
                self._plan_report(generation)
        return due

    def _plan_report(self, generation: Generation) -> None:
        made = generation.made
        tokens = min(generation.arrival.output_tokens, int(made * _REPORT_FACTOR) + _REPORT_TOKENS)
        heapq.heappush(self._reports, (self._steps + tokens - made, next(self._order), tokens, generation))

    def _count(self, generation: Generation, change: int) -> None:
        rates = generation.rates
        self._members_s += change * rates.in_each_step_s(1, generation.prefilled + generation.made)
        self._growth_s += change * rates.context_token_s
        self._members_by_fixed_s[rates.step_s] += change
        self.fixed_s = max([fixed_s for fixed_s, members in self._members_by_fixed_s.items() if members], default=0.0)
