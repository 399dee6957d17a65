"""Which target is fastest, and how sure that is."""

import statistics

from msgspec import Struct

from loadtests.analysis.figures import samples
from loadtests.analysis.intervals import ratio_interval
from loadtests.analysis.results import TargetResult
from loadtests.records.run import Run
from loadtests.wording import seconds, times
from loadtests.workload.profile import Metric

MARGIN = 1.05  # A lead is clear when its whole interval lies beyond this.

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


class SpeedVerdict(Struct, kw_only=True):
    sentence: str
    metric: str
    leader: str | None = None
    winner: str | None = None  # This is the leader, when it is clearly ahead of all the others.
    comparisons: list[SpeedComparison] = []
    interleaved: bool = True


def judge(run: Run, results: list[TargetResult], metric: Metric) -> SpeedVerdict:
    if run.profile.sweep:
        verdict = _by_rate(results)
    else:
        verdict = _by_time([result for result in results if result.is_reliable], metric)
        for result in results:
            if not result.is_reliable:
                verdict.sentence += f"; {result.name} failed {result.overall.figures.error_rate:.0%} of its requests"
    verdict.interleaved = len(run.setups) == 1
    verdict.sentence += "." if verdict.interleaved else " (not interleaved)."
    return verdict


def _by_time(results: list[TargetResult], metric: Metric) -> SpeedVerdict:
    metric_name = METRIC_NAMES[metric]
    times_s = {result.name: _times_by_repeat(result, metric) for result in results}
    timed = [result for result in results if any(times_s[result.name])]
    if not timed:
        return SpeedVerdict(sentence=f"No verdict: no target has a reliable {metric_name}", metric=metric)

    ranked = sorted(timed, key=lambda result: _typical(times_s[result.name]))
    leader, *others = ranked
    if not others:
        median = seconds(leader.row()[f"{metric}_p50_s"])
        sentence = f"{leader.name} has a median {metric_name} of {median}"
        return SpeedVerdict(sentence=sentence, metric=metric, leader=leader.name)

    without_usage = [result.name for result in ranked if result.lacks_usage]
    if metric == "e2e" and without_usage:
        sentence = (
            f"No verdict on {metric_name}: replies from {' and '.join(without_usage)} carry no usage, "
            "so a target could win by writing less; compare with --metric ttft"
        )
        return SpeedVerdict(sentence=sentence, metric=metric)

    comparisons = []
    for other in others:
        interval = ratio_interval(times_s[leader.name], times_s[other.name])
        if interval is None:
            sentence = f"No verdict: too few requests to compare {leader.name} with {other.name}"
            return SpeedVerdict(sentence=sentence, metric=metric)
        clear = interval.low > MARGIN
        comparisons.append(SpeedComparison(other.name, interval.ratio, interval.low, interval.high, clear))
    return SpeedVerdict(
        sentence=_describe_lead(leader.name, comparisons, metric),
        metric=metric,
        leader=leader.name,
        winner=leader.name if all(comparison.clear for comparison in comparisons) else None,
        comparisons=comparisons,
    )


def _times_by_repeat(result: TargetResult, metric: Metric) -> list[list[float]]:
    """A time of zero is left out, because it has no logarithm."""
    by_repeat = []
    for point in result.points:
        by_repeat.append([value for value in samples(point.measurements, metric) if value > 0])
    return by_repeat


def _typical(times_by_repeat: list[list[float]]) -> float:
    return statistics.geometric_mean(statistics.median(values) for values in times_by_repeat if values)


def _describe_lead(leader: str, comparisons: list[SpeedComparison], metric: Metric) -> str:
    """Gives figures for the closest rival, which is the first that is not clearly behind, or else the runner-up."""
    unclear = [comparison for comparison in comparisons if not comparison.clear]
    closest = unclear[0] if unclear else comparisons[0]
    ratio = times(closest.ratio)
    interval = f"95% interval {times(closest.low)} to {times(closest.high)}"
    if closest.clear:
        sentence = f"{leader} {CLAIMS[metric].format(ratio=ratio)} {closest.target}, {interval}"
    else:
        sentence = (
            f"There is no clear difference in {METRIC_NAMES[metric]} between {leader} and {closest.target}: "
            f"ratio {ratio}, {interval}"
        )
    behind = [comparison.target for comparison in comparisons if comparison.clear and comparison is not closest]
    if behind:
        also = "also " if closest.clear else ""
        sentence += f"; {leader} is {also}clearly ahead of {' and '.join(behind)}"
    return sentence


def _by_rate(results: list[TargetResult]) -> SpeedVerdict:
    leader, *others = sorted(results, key=lambda result: result.max_rate or 0, reverse=True)
    if not leader.max_rate:
        return SpeedVerdict(sentence="No target held the objective at any rate tried", metric="max_rate")
    comparisons = [_compare_rates(leader, other) for other in others if other.max_rate]
    unclear = [comparison.target for comparison in comparisons if not comparison.clear]

    sentence = f"{leader.name} holds the objective {_describe_limit(leader)}"
    for other in others:
        sentence += f", {other.name} {_describe_limit(other)}"
    if unclear:
        sentence += f": no clear difference between {' and '.join([leader.name, *unclear])}"
    return SpeedVerdict(
        sentence=sentence,
        metric="max_rate",
        leader=leader.name,
        winner=leader.name if others and not unclear else None,
        comparisons=comparisons,
    )


def _compare_rates(leader: TargetResult, other: TargetResult) -> SpeedComparison:
    """A sweep knows each limit only to lie between a rate that held and one that failed."""
    assert leader.max_rate and other.max_rate
    low = leader.max_rate / other.failed_rate if other.failed_rate else 0
    high = leader.failed_rate / other.max_rate if leader.failed_rate else None
    return SpeedComparison(other.name, leader.max_rate / other.max_rate, low, high, clear=low > MARGIN)


def _describe_limit(result: TargetResult) -> str:
    if not result.max_rate:
        return "at no rate tried"
    if result.failed_rate:
        return f"up to {result.max_rate:g} requests a second"
    return f"to at least {result.max_rate:g} requests a second"
