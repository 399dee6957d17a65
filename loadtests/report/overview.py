"""The report's first table: a row for each target, with how it stands at each load."""

from typing import Literal, NamedTuple

from loadtests.analysis.capacity import Outcome
from loadtests.analysis.points import Point
from loadtests.analysis.ranking import Ranking
from loadtests.analysis.results import TargetResult
from loadtests.analysis.summary import Summary
from loadtests.wording import MISSING, number, percent, seconds, times

Place = Literal["wins", "tied", "behind", ""]  # A target that is not ranked has none.


class Placing(NamedTuple):
    place: Place
    ratio: str = ""  # The leader has neither this nor an interval.
    interval: str = ""


class Cell(NamedTuple):
    """A target at one load."""

    latency: str
    throughput: str
    placing: Placing
    trouble: str  # This says why the load did not hold, if it did not.


class OverviewRow(NamedTuple):
    name: str
    cells: list[Cell | None]  # There is one for each load, or in a sweep one for the target's highest rate.
    limit: str
    unbeaten: bool


def overview(summary: Summary) -> list[OverviewRow]:
    """With one ranking, the leader comes first. With several, the targets keep the order that they were given in."""
    verdict = summary.verdict
    order = [verdict.leader, *(comparison.target for comparison in verdict.comparisons)] if verdict.comparisons else []
    results = sorted(summary.results, key=lambda each: order.index(each.name) if each.name in order else len(order))
    return [
        OverviewRow(result.name, _cells(summary, result), describe_limit(result), result.name in summary.frontier)
        for result in results
    ]


def describe_limit(result: TargetResult) -> str:
    if result.capacity.needs_duration_s:
        return Outcome.UNKNOWN.value
    if not result.highest_load:
        return "none" if result.by_load else MISSING
    return f"{result.highest_load:g}" if result.capacity.bracket.next_failed else f"{result.highest_load:g} or more"


def _cells(summary: Summary, result: TargetResult) -> list[Cell | None]:
    verdict = summary.verdict
    if not verdict.by_load:
        return [_cell(summary, result, result.overall, verdict)]
    cells = []
    for ranking in verdict.by_load:
        point = result.at(ranking.load) if ranking.load else None
        cells.append(_cell(summary, result, point, ranking) if point else None)
    return cells


def _cell(summary: Summary, result: TargetResult, point: Point, ranking: Ranking) -> Cell:
    row = point.figures.row()
    outcome = result.capacity.outcomes.get(point.load)
    trouble = outcome.value if outcome and outcome.failed else ""
    if not point.is_reliable:
        trouble = f"{percent(point.figures.error_rate)} failed"
    return Cell(
        latency=seconds(row[f"{summary.latency}_p50_s"]),
        throughput=number(row[summary.throughput]),
        placing=_placing(result.name, ranking),
        trouble=trouble,
    )


def _placing(name: str, ranking: Ranking) -> Placing:
    if name == ranking.winner:
        return Placing("wins")
    if name == ranking.leader and ranking.tied:
        return Placing("tied")
    for comparison in ranking.comparisons:
        if comparison.target == name:
            interval = f"{times(comparison.low)} to {times(comparison.high)}"
            return Placing("behind" if comparison.clear else "tied", times(comparison.ratio), interval)
    return Placing("")
