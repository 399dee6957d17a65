"""The figures as text cells. A line is a row of the terminal's table, and a column of the page's."""

from collections.abc import Callable
from typing import NamedTuple

from loadtests.analysis.figures import TAIL_PERCENTILES, Row
from loadtests.analysis.points import Point
from loadtests.analysis.results import TargetResult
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
THROUGHPUT_HEADINGS = {"output_tokens_per_s": "Output tokens a second", "requests_per_s": "Requests a second"}
MAIN_TIMES = ("ttft", "tpot", "e2e")
NEGLIGIBLE_QUEUE_S = 0.001


class Entry(NamedTuple):
    """One target at one load."""

    result: TargetResult
    point: Point


class TableLine(NamedTuple):
    heading: str
    cells: list[str]  # There is one for each entry.

    @property
    def is_empty(self) -> bool:
        return all(cell == MISSING for cell in self.cells)


def entries(summary: Summary) -> list[Entry]:
    return [Entry(result, point) for result in summary.results for point in result.rows]


def measured_times(summary: Summary) -> list[str]:
    """Embeddings and rerank have only the end-to-end time."""
    rows = _rows(entries(summary))
    return [time for time in MAIN_TIMES if any(row[f"{time}_p50_s"] is not None for row in rows)]


def target_lines(entries: list[Entry]) -> list[TableLine]:
    return _shown(
        TableLine("Quality (1 is no loss)", [_quality(entry.result.target) for entry in entries]),
        TableLine("Top-1 agreement", [_agreement(entry.result.target) for entry in entries]),
        TableLine("Time to load", [seconds(entry.result.load_s) for entry in entries]),
    )


def time_lines(entries: list[Entry]) -> list[TableLine]:
    rows = _rows(entries)
    lines = []
    for time in TIME_HEADINGS:
        if not _adds_nothing(rows, time):
            lines += [_median_line(rows, time), _tail_line(rows, time)]
    return _shown(*lines)


def throughput_lines(entries: list[Entry]) -> list[TableLine]:
    rows = _rows(entries)
    return _shown(
        _count_line(rows, "Output tokens a second", "output_tokens_per_s", number),
        _count_line(rows, "Prompt tokens a second", "prompt_tokens_per_s", number),
        _line(rows, "Requests a second", "requests_per_s", number),
        _line(rows, "Goodput, requests a second", "goodput_per_s", number),
        _line(rows, "Within the objective", "good_share", percent),
        _outcome_line(entries),
    )


def request_lines(entries: list[Entry]) -> list[TableLine]:
    rows = _rows(entries)
    return _shown(
        _line(rows, "Requests", "requests", whole_number),
        _line(rows, "Failed", "failed", whole_number),
        _line(rows, "Prompt tokens, mean", "mean_prompt_tokens", whole_number),
        _line(rows, "Cache hit rate", "cache_hit_rate", percent),
        _count_line(rows, "Output tokens, mean", "mean_output_tokens", whole_number),
    )


def brief_lines(summary: Summary) -> list[TableLine]:
    """As many as fit side by side on a terminal."""
    all_entries = entries(summary)
    rows = _rows(all_entries)
    return _shown(
        *(_median_line(rows, time) for time in MAIN_TIMES),
        _line(rows, THROUGHPUT_HEADINGS[summary.throughput], summary.throughput, number),
        _line(rows, "Within the objective", "good_share", percent),
        _count_line(rows, "Cache hit rate", "cache_hit_rate", percent),
        _outcome_line(all_entries),
    )


def _rows(entries: list[Entry]) -> list[Row]:
    return [entry.point.figures.row() for entry in entries]


def _shown(*lines: TableLine) -> list[TableLine]:
    return [line for line in lines if not line.is_empty]


def _outcome_line(entries: list[Entry]) -> TableLine:
    cells = []
    for result, point in entries:
        outcome = result.capacity.outcomes.get(point.load)
        cells.append(outcome.value if outcome and result.profile.has_several_loads else MISSING)
    return TableLine("Outcome", cells)


def _count_line(rows: list[Row], heading: str, column: str, show: Callable[[float | None], str]) -> TableLine:
    """A line that says nothing if it is all zeros, as the output tokens of embeddings are."""
    if not any(row[column] for row in rows):
        return TableLine(heading, [MISSING] * len(rows))
    return _line(rows, heading, column, show)


def _median_line(rows: list[Row], time: str) -> TableLine:
    return _line(rows, f"{TIME_HEADINGS[time]}, median", f"{time}_p50_s", seconds)


def _line(rows: list[Row], heading: str, column: str, show: Callable[[float | None], str]) -> TableLine:
    return TableLine(heading, [show(row[column]) for row in rows])


def _quality(target: BenchTarget) -> str:
    if target.quality is None or target.agreement_method:
        return MISSING
    return f"{target.quality:.3f} ({target.quality_source})"


def _agreement(target: BenchTarget) -> str:
    if target.quality is None or not target.agreement_method:
        return MISSING
    return f"{percent(target.quality)} ({target.agreement_method})"


def _adds_nothing(rows: list[Row], time: str) -> bool:
    if time == "first_answer":  # Without reasoning, it is the time to the first token.
        return all(row["first_answer_mean_s"] == row["ttft_mean_s"] for row in rows)
    if time == "queue":
        return all((row["queue_mean_s"] or 0) < NEGLIGIBLE_QUEUE_S for row in rows)
    return False


def _tail_line(rows: list[Row], time: str) -> TableLine:
    """The highest percentile that every entry's sample supports, or else the lowest one."""
    tails = [_line(rows, f"  p{rank}", f"{time}_p{rank}_s", seconds) for rank in TAIL_PERCENTILES]
    supported = [tail for tail in tails if MISSING not in tail.cells]
    return supported[-1] if supported else tails[0]
