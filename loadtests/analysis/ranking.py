"""Which target is fastest at one load, and how sure that is."""

import statistics

from msgspec import Struct

from loadtests.analysis.intervals import TimesByRepeat, ratio_interval
from loadtests.analysis.points import Point
from loadtests.wording import listed, seconds, times
from loadtests.workload.profile import Load, Metric

MARGIN = 1.05  # A lead is clear when its whole interval lies beyond this.
MAX_NAMED_BEHIND = 3

METRIC_NAMES = {"ttft": "time to first token", "tpot": "time per output token", "e2e": "end-to-end time"}
CLAIMS = {
    "ttft": "reaches the first token {ratio} times sooner than",
    "tpot": "writes tokens {ratio} times as fast as",
    "e2e": "finishes a request {ratio} times sooner than",
}


class SpeedComparison(Struct):
    """How many times better the leading target is than `target`."""

    target: str
    ratio: float
    low: float
    high: float | None
    clear: bool


class Ranking(Struct, kw_only=True):
    sentence: str
    load: Load | None = None
    leader: str | None = None
    winner: str | None = None  # This is the leader, when it is clearly ahead of all the others.
    tied: list[str] = []  # Where there is no winner, these are the leader and all that are not clearly behind it.
    comparisons: list[SpeedComparison] = []

    @property
    def best(self) -> list[str]:
        return [self.winner] if self.winner else self.tied


def ranked(leader: str, comparisons: list[SpeedComparison], sentence: str) -> Ranking:
    unclear = [comparison.target for comparison in comparisons if not comparison.clear]
    return Ranking(
        sentence=sentence,
        leader=leader,
        winner=None if unclear else leader,
        tied=[leader, *unclear] if unclear else [],
        comparisons=comparisons,
    )


def rank(points: dict[str, Point], metric: Metric) -> Ranking:
    """`points` are the targets' at one load, by name. One that fails too many requests is not ranked."""
    ranking = _rank_reliable({name: point for name, point in points.items() if point.is_reliable}, metric)
    for name, point in points.items():
        if not point.is_reliable:
            ranking.sentence += f"; {name} failed {point.figures.error_rate:.0%} of its requests"
    return ranking


def typical_s(times_s: TimesByRepeat) -> float:
    return statistics.geometric_mean(statistics.median(values) for values in times_s.values())


def _rank_reliable(points: dict[str, Point], metric: Metric) -> Ranking:
    metric_name = METRIC_NAMES[metric]
    times_s = {name: by_repeat for name, point in points.items() if (by_repeat := point.times_by_repeat(metric))}
    if not times_s:
        return Ranking(sentence=f"No verdict: no target has a reliable {metric_name}")

    leader, *others = sorted(times_s, key=lambda name: typical_s(times_s[name]))
    if not others:
        median = seconds(points[leader].figures.times[f"{metric}_p50_s"])
        return Ranking(sentence=f"{leader} has a median {metric_name} of {median}", leader=leader)

    without_usage = [name for name in times_s if points[name].lacks_usage]
    if metric == "e2e" and without_usage:
        return Ranking(
            sentence=f"No verdict on {metric_name}: replies from {listed(without_usage)} carry no usage, "
            "so a target could win by writing less; compare with --metric ttft"
        )

    comparisons = []
    for other in others:
        # The more targets are tried, the further ahead the luckiest is. Wider intervals allow for that.
        interval = ratio_interval(times_s[leader], times_s[other], claims=len(others))
        if interval is None:
            return Ranking(sentence=f"No verdict: too few requests to compare {leader} with {other}")
        comparisons.append(SpeedComparison(other, *interval, clear=interval.low > MARGIN))
    return ranked(leader, comparisons, _describe_lead(leader, comparisons, metric))


def _describe_lead(leader: str, comparisons: list[SpeedComparison], metric: Metric) -> str:
    """Gives figures for the closest rival, which is the first that is not clearly behind, or else the runner-up."""
    unclear = [comparison for comparison in comparisons if not comparison.clear]
    closest = unclear[0] if unclear else comparisons[0]
    ratio = times(closest.ratio)
    interval = f"95% interval {times(closest.low)} to {times(closest.high)}"
    if len(comparisons) > 1:
        interval += f", allowing for the {len(comparisons) + 1} tried"
    if closest.clear:
        sentence = f"{leader} {CLAIMS[metric].format(ratio=ratio)} {closest.target}, {interval}"
    else:
        tied = listed([leader, *(comparison.target for comparison in unclear)])
        figure = "ratio" if len(unclear) == 1 else "ratio of the first two"
        sentence = (
            f"There is no clear difference in {METRIC_NAMES[metric]} between {tied}: {figure} {ratio}, {interval}"
        )
    behind = [comparison.target for comparison in comparisons if comparison.clear and comparison is not closest]
    if behind:
        also = "also " if closest.clear else ""
        names = listed(behind) if len(behind) <= MAX_NAMED_BEHIND else f"the other {len(behind)}"
        sentence += f"; {leader} is {also}clearly ahead of {names}"
    return sentence
