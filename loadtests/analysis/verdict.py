"""Which target is fastest, and how sure that is.

Requests in one stage share a queue and a batch, so they are not independent samples. The interval is therefore taken
over repeats: in each, both targets got the same arrivals, and the ratio of their medians is one observation.
"""

import math
import statistics

import numpy as np
from msgspec import Struct

from loadtests.analysis.figures import samples
from loadtests.analysis.results import TargetResult
from loadtests.records.run import Run
from loadtests.wording import seconds, times
from loadtests.workload.profile import Metric

MARGIN = 1.05  # the whole interval must lie beyond this
MAX_ERROR_RATE = 0.05  # past this, a target's times describe only the requests that it chose to answer
MIN_BATCHES = 3
T_975 = {2: 4.303, 3: 3.182, 4: 2.776, 5: 2.571, 6: 2.447, 7: 2.365, 8: 2.306, 9: 2.262}  # by degrees of freedom

NAMES = {"ttft": "time to first token", "tpot": "time per output token", "e2e": "end-to-end time"}
CLAIMS = {
    "ttft": "reaches the first token {} times sooner than",
    "tpot": "writes tokens {} times as fast as",
    "e2e": "finishes a request {} times sooner than",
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
    winner: str | None = None  # the leader, when it is clearly ahead of all others
    comparisons: list[SpeedComparison] = []
    interleaved: bool = True


def judge(run: Run, results: list[TargetResult], metric: Metric) -> SpeedVerdict:
    verdict = _by_rate(results) if run.profile.sweep else _by_time(results, metric)
    if verdict.comparisons and all(comparison.clear for comparison in verdict.comparisons):
        verdict.winner = verdict.leader
    verdict.interleaved = len(run.setups) == 1
    verdict.sentence += "." if verdict.interleaved else " (not interleaved)."
    return verdict


def t_975(freedom: int) -> float:
    """Student's t for a 95% interval, with two degrees of freedom or more."""
    return T_975.get(freedom, 1.96 + 2.7 / freedom)


def interval(leader: list[list[float]], other: list[list[float]]) -> tuple[float, float, float] | None:
    """The ratio of `other` to `leader` and its 95% interval, from each one's samples by repeat, in order of arrival.

    With fewer than three repeats, each is cut into consecutive batches that stand in for them.
    """
    pairs = [(ours, theirs) for ours, theirs in zip(leader, other, strict=False) if ours and theirs]
    logs = []
    for ours, theirs in pairs:
        cuts = 1 if len(pairs) >= MIN_BATCHES else min(2 * MIN_BATCHES // len(pairs), len(ours), len(theirs))
        for our_batch, their_batch in zip(np.array_split(ours, cuts), np.array_split(theirs, cuts), strict=True):
            logs.append(math.log(np.median(their_batch) / np.median(our_batch)))
    if len(logs) < MIN_BATCHES:
        return None
    reach = t_975(len(logs) - 1) * statistics.stdev(logs) / math.sqrt(len(logs))
    centre = statistics.fmean(logs)
    return math.exp(centre), math.exp(centre - reach), math.exp(centre + reach)


def _by_time(results: list[TargetResult], metric: Metric) -> SpeedVerdict:
    def by_repeat(result: TargetResult) -> list[list[float]]:
        return [[value for value in samples(point.records, metric) if value > 0] for point in result.points]

    def typical(result: TargetResult) -> float:
        return statistics.geometric_mean(statistics.median(values) for values in by_repeat(result) if values)

    unreliable = [result for result in results if (result.overall.figures.error_rate or 0) > MAX_ERROR_RATE]
    aside = "".join(
        f"; {each.name} failed {each.overall.figures.error_rate:.0%} of its requests" for each in unreliable
    )
    ranked = sorted((each for each in results if each not in unreliable and any(by_repeat(each))), key=typical)
    if not ranked:
        return SpeedVerdict(sentence=f"No verdict: no target has a reliable {NAMES[metric]}{aside}", metric=metric)
    leader, *others = ranked
    if not others:
        median = seconds(leader.row()[f"{metric}_p50_s"])
        sentence = f"{leader.name} has a median {NAMES[metric]} of {median}{aside}"
        return SpeedVerdict(sentence=sentence, metric=metric, leader=leader.name)
    if metric == "e2e" and (uncounted := [each.name for each in ranked if each.lacks_usage]):
        sentence = f"No verdict on {NAMES[metric]}: replies from {' and '.join(uncounted)} carry no usage"
        sentence += f", so a target could win by writing less; compare with --metric ttft{aside}"
        return SpeedVerdict(sentence=sentence, metric=metric)

    comparisons = []
    for other in others:
        if not (found := interval(by_repeat(leader), by_repeat(other))):
            sentence = f"No verdict: too few requests to compare {leader.name} with {other.name}{aside}"
            return SpeedVerdict(sentence=sentence, metric=metric)
        comparisons.append(SpeedComparison(other.name, *found, clear=found[1] > MARGIN))
    closest = next((comparison for comparison in comparisons if not comparison.clear), comparisons[0])
    ratio, span = times(closest.ratio), f"95% interval {times(closest.low)} to {times(closest.high)}"
    if closest.clear:
        sentence = f"{leader.name} {CLAIMS[metric].format(ratio)} {closest.target}, {span}"
    else:
        sentence = f"There is no clear difference in {NAMES[metric]} between {leader.name} and {closest.target}"
        sentence += f": ratio {ratio}, {span}"
    if behind := [comparison.target for comparison in comparisons if comparison.clear and comparison is not closest]:
        sentence += f"; {leader.name} is {'also ' * closest.clear}clearly ahead of {' and '.join(behind)}"
    return SpeedVerdict(sentence=sentence + aside, metric=metric, leader=leader.name, comparisons=comparisons)


def _by_rate(results: list[TargetResult]) -> SpeedVerdict:
    """A sweep knows each limit only to lie between a rate that held and one that failed."""
    leader, *others = sorted(results, key=lambda result: -(result.max_rate or 0))
    if not leader.max_rate:
        return SpeedVerdict(sentence="No target held the objective at any rate tried", metric="max_rate")
    comparisons = []
    for other in others:
        if other.max_rate:
            low = leader.max_rate / other.failed_rate if other.failed_rate else 0
            high = leader.failed_rate / other.max_rate if leader.failed_rate else None
            comparisons.append(SpeedComparison(other.name, leader.max_rate / other.max_rate, low, high, low > MARGIN))

    def limit(result: TargetResult) -> str:
        if not result.max_rate:
            return "at no rate tried"
        return f"{'up to' if result.failed_rate else 'to at least'} {result.max_rate:g} requests a second"

    sentence = f"{leader.name} holds the objective {limit(leader)}"
    sentence += "".join(f", {other.name} {limit(other)}" for other in others)
    if close := [comparison.target for comparison in comparisons if not comparison.clear]:
        sentence += f": no clear difference between {' and '.join([leader.name, *close])}"
    winner = leader.name if others and not close else None
    return SpeedVerdict(
        sentence=sentence, metric="max_rate", leader=leader.name, winner=winner, comparisons=comparisons
    )
