"""An open loop: consecutive rows of a trace, which arrive whatever became of the earlier ones."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

from gateway.stored.traces.rows import TraceRow
from testbed.engine import EngineOptions
from testbed.traffic.hardware import peak_rate, total_kv_tokens
from testbed.traffic.prompts import prompts_for
from testbed.traffic.rows import UnfitTrace
from testbed.traffic.scoring import DURATION_S
from testbed.traffic.users import ScriptedUser, UserTurn

_MARGIN = 1.15  # A stretch of light rows needs more of them than the trace's mean suggests.


@dataclass(frozen=True)
class ArrivalLoad:
    """Takes as many rows as make up the load, from a random start, and stretches their times evenly over the run."""

    load: float  # The load is a share of the fleet's capacity.

    def users(
        self, rows: Sequence[TraceRow], engines: Sequence[EngineOptions], scale: int, rng: random.Random
    ) -> list[ScriptedUser]:
        def rows_needed(sample: Sequence[TraceRow]) -> int:
            return round(self.load * peak_rate(engines, sample) * DURATION_S * scale)

        costed = _without_lost_prefixes(rows, total_kv_tokens(engines))
        count = rows_needed(costed)
        reserved = round(count * _MARGIN)
        if len(rows) <= reserved:
            raise UnfitTrace(f"This load takes more than {reserved:,} rows, and the trace has {len(rows):,}.")
        start = rng.randrange(len(rows) - reserved)
        end = min(len(rows), start + rows_needed(costed[start : start + count]))

        prompts = prompts_for(rows[:end], scale, rng)
        first_ms = rows[start].at_ms
        span_ms = rows[end - 1].at_ms + 1 - first_ms
        users = []
        for place in range(start, end):
            at = DURATION_S * (rows[place].at_ms - first_ms) / span_ms
            users.append(ScriptedUser(at, [UserTurn.of(costed[place], prompts[place], scale)]))
        return users


def _without_lost_prefixes(rows: Sequence[TraceRow], kv_tokens: int) -> list[TraceRow]:
    """A prefix that the whole fleet's cache would have lost by now saves no work."""
    costed = []
    written = [0]  # Each row's entry counts the tokens that were written to the cache before that row.
    for place, row in enumerate(rows):
        is_kept = written[place] - written[place - row.back] < kv_tokens
        costed.append(row if is_kept else row._replace(shared=0))
        written.append(written[place] + row.prompt - costed[place].shared)
    return costed
