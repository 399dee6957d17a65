"""The side-by-side table, as text cells for the terminal and the page."""

from collections.abc import Callable
from typing import NamedTuple

from loadtests.analysis.figures import TAIL_PERCENTILES, Row
from loadtests.analysis.summary import Summary
from loadtests.records.run import BenchTarget
from loadtests.wording import MISSING, number, percent, seconds, whole_number

TIME_HEADINGS = {
    "ttft": "Time to first token",
    "first_answer": "Time to first answer token",
    "tpot": "Time per output token",
    "gap": "Gap between chunks",
    "e2e": "End-to-end latency",
    "queue": "Of which in the gateway's queue",
}
NEGLIGIBLE_QUEUE_S = 0.001


class TableLine(NamedTuple):
    heading: str
    cells: list[str]  # There is one for each target.

    @property
    def is_empty(self) -> bool:
        return all(cell == MISSING for cell in self.cells)


def side_by_side(summary: Summary) -> list[list[TableLine]]:
    """The table's lines, in groups. Those that would say nothing are left out."""
    rows = [result.row() for result in summary.results]
    groups = [
        [TableLine("Quality (1 is no loss)", [_quality(target) for target in summary.run.targets])],
        [_line(rows, "Highest rate that held, a second", "max_rate", number)],
        _time_lines(rows),
        [
            _line(rows, "Output tokens a second", "output_tokens_per_s", number),
            _line(rows, "Requests a second", "requests_per_s", number),
            _line(rows, "Goodput, requests a second", "goodput_per_s", number),
            _line(rows, "Within the objective", "good_share", percent),
        ],
        [
            _line(rows, "Requests", "requests", whole_number),
            _line(rows, "Failed", "failed", whole_number),
            _line(rows, "Prompt tokens, mean", "mean_prompt_tokens", whole_number),
            _line(rows, "Output tokens, mean", "mean_output_tokens", whole_number),
        ],
    ]
    shown = []
    for group in groups:
        if lines := [line for line in group if not line.is_empty]:
            shown.append(lines)
    return shown


def _line(rows: list[Row], heading: str, column: str, show: Callable[[float | None], str]) -> TableLine:
    return TableLine(heading, [show(row[column]) for row in rows])


def _quality(target: BenchTarget) -> str:
    if target.quality is None:
        return MISSING
    return f"{target.quality:.3f} ({target.quality_source})"


def _time_lines(rows: list[Row]) -> list[TableLine]:
    lines = []
    for time, heading in TIME_HEADINGS.items():
        if not _adds_nothing(rows, time):
            lines.append(_line(rows, f"{heading}, median", f"{time}_p50_s", seconds))
            lines.append(_tail_line(rows, time))
    return lines


def _adds_nothing(rows: list[Row], time: str) -> bool:
    if time == "first_answer":  # Without reasoning, it is the time to the first token.
        return all(row["first_answer_mean_s"] == row["ttft_mean_s"] for row in rows)
    if time == "queue":
        return all((row["queue_mean_s"] or 0) < NEGLIGIBLE_QUEUE_S for row in rows)
    return False


def _tail_line(rows: list[Row], time: str) -> TableLine:
    """The highest percentile that every target's sample supports, or else the lowest one."""
    tails = [_line(rows, f"  p{rank}", f"{time}_p{rank}_s", seconds) for rank in TAIL_PERCENTILES]
    supported = [tail for tail in tails if MISSING not in tail.cells]
    return supported[-1] if supported else tails[0]
