"""Who wins at which loads, and where the lead changes hands."""

import itertools
import math

from msgspec import Struct

from loadtests import wording
from loadtests.analysis.ranking import METRIC_NAMES, Ranking, rank, typical_s
from loadtests.analysis.results import TargetResult
from loadtests.wording import listed, times
from loadtests.workload.profile import Load, Metric, Profile


class Crossing(Struct, kw_only=True):
    """`before` is clearly ahead of `after` at the load `low`, and clearly behind it at `high`."""

    before: str
    after: str
    low: Load
    high: Load
    near: float  # This is where the two are level, if their ratio follows a power of the load between two points.


def rankings(profile: Profile, results: list[TargetResult], metric: Metric) -> list[Ranking]:
    """One for each load that was measured."""
    found = []
    for load in profile.loads:
        if points := {result.name: point for result in results if (point := result.at(load))}:
            ranking = rank(points, metric)
            ranking.load = load
            if ranking.leader and not ranking.comparisons and not all(each.is_reliable for each in points.values()):
                ranking.winner = ranking.leader  # It alone could take the load.
            found.append(ranking)
    return found


def crossings(by_load: list[Ranking], results: list[TargetResult], metric: Metric) -> list[Crossing]:
    """The lead changes hands when the leader is clearly ahead of one that, at a lower load, led it as clearly."""
    by_name = {result.name: result for result in results}
    found: list[Crossing] = []
    start = 0  # The rankings before this belong to earlier crossings.
    for index, later in enumerate(by_load):
        for earlier in reversed(by_load[start:index]):
            if _is_clearly_ahead(earlier, later.leader) and _is_clearly_ahead(later, earlier.leader):
                assert earlier.leader and later.leader and earlier.load and later.load
                before, after = by_name[earlier.leader], by_name[later.leader]
                near = _level_load(before, after, earlier.load, later.load, metric)
                found.append(
                    Crossing(before=before.name, after=after.name, low=earlier.load, high=later.load, near=near)
                )
                start = index
                break
    return found


def _is_clearly_ahead(ranking: Ranking, of: str | None) -> bool:
    return any(comparison.target == of and comparison.clear for comparison in ranking.comparisons)


def _level_load(before: TargetResult, after: TargetResult, low: Load, high: Load, metric: Metric) -> float:
    leads = {}  # These are logarithms of how far `before` is ahead, by load.
    for ours in before.by_load:
        theirs = after.at(ours.load)
        if theirs and low <= ours.load <= high:
            our_times_s, their_times_s = ours.times_by_repeat(metric), theirs.times_by_repeat(metric)
            if our_times_s and their_times_s:
                leads[ours.load] = math.log(typical_s(their_times_s) / typical_s(our_times_s))
    below, above = next(pair for pair in itertools.pairwise(leads) if leads[pair[1]] < 0)
    share = leads[below] / (leads[below] - leads[above])
    return float(f"{below * (above / below) ** share:.2g}")


def describe_winners(by_load: list[Ranking], metric: Metric, *, open_loop: bool) -> str:
    """For example, `In end-to-end time, a wins at 1 and 2 users; a and b tie at 4 users; b wins at 8 users`."""
    clauses = []
    for _, group in itertools.groupby(by_load, key=lambda ranking: set(ranking.best)):
        alike = list(group)
        best = alike[0].best
        where = wording.loads([ranking.load for ranking in alike if ranking.load], open_loop=open_loop)
        if not best:
            clauses.append(f"there is no verdict at {where}")
        elif len(best) > 1:
            clauses.append(f"{listed(best)} tie at {where}")
        else:
            clauses.append(f"{best[0]} wins at {where}{_describe_margins(alike)}")
    return f"In {METRIC_NAMES[metric]}, {'; '.join(clauses)}"


def _describe_margins(won: list[Ranking]) -> str:
    """The winner's lead over the runner-up."""
    ratios = [ranking.comparisons[0].ratio for ranking in won if ranking.comparisons]
    if not ratios:
        return ", where the others fail"
    extremes = dict.fromkeys([times(min(ratios)), times(max(ratios))])
    return f", by {' to '.join(extremes)} times"


def describe_crossing(crossing: Crossing, *, open_loop: bool) -> str:
    between = wording.loads([crossing.low, crossing.high], open_loop=open_loop)
    return f"{crossing.before} and {crossing.after} cross between {between}, near {crossing.near:g}"
