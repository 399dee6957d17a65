"""Latency against throughput: which targets nothing beats on both."""

from typing import NamedTuple

from loadtests.analysis.ranking import MARGIN
from loadtests.analysis.results import TargetResult


class _Speed(NamedTuple):
    latency_s: float
    throughput: float


def throughput_column(results: list[TargetResult]) -> str:
    """Output tokens a second, unless some target's replies have none, or do not count them."""
    answered = [point for result in results for point in result.by_load if point.succeeded]
    return "output_tokens_per_s" if all(point.figures.output_tokens_per_s for point in answered) else "requests_per_s"


def frontier(results: list[TargetResult], metric: str) -> list[str]:
    """A target is beaten by one that can match it at each of its loads, and that it cannot match in turn."""
    column = throughput_column(results)
    curves = {result.name: curve for result in results if (curve := _curve(result, metric, column))}
    return [
        name
        for name, curve in curves.items()
        if not any(_matches(other, curve) and not _matches(curve, other) for other in curves.values())
    ]


def _curve(result: TargetResult, metric: str, column: str) -> list[_Speed]:
    curve = []
    for point in result.by_load:
        latency_s = point.comparable_median_s(metric)
        throughput = point.figures.row()[column]
        if latency_s and throughput:
            curve.append(_Speed(latency_s, throughput))
    return curve


def _matches(ours: list[_Speed], theirs: list[_Speed]) -> bool:
    """Whether, for each of their points, we have one that is as good on both counts, or within the margin of it."""
    return all(any(_is_as_good(our, their) for our in ours) for their in theirs)


def _is_as_good(ours: _Speed, theirs: _Speed) -> bool:
    return ours.latency_s <= theirs.latency_s * MARGIN and ours.throughput * MARGIN >= theirs.throughput
