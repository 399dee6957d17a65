"""95% intervals of a target's figures, and of how many times faster one target is than another.

Requests in one stage share a queue and a batch, so they are not independent samples. Intervals are therefore taken
over repeats: in each, all targets got the same arrivals, and a median or a ratio of medians is one observation.
"""

import functools
import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from loadtests.analysis.figures import SIGNIFICANCE

MIN_OBSERVATIONS = 3
STAND_IN_BATCHES = 6  # Too few repeats are cut into this many batches in all.
INTEGRATION_STEPS = 100_000

TimesByRepeat = dict[int, list[float]]  # Each repeat's times are in order of arrival, and none is empty.


class Estimate(NamedTuple):
    """A figure with the ends of its interval."""

    value: float
    low: float
    high: float


@functools.cache
def student_t(freedom: int, error_rate: float) -> float:
    """The value that Student's t passes, in either direction, with this probability. It has a table's precision."""
    # With t = √freedom · tan(angle), the density is proportional to a power of the angle's cosine.
    edges = np.linspace(0, math.pi / 2, INTEGRATION_STEPS + 1)
    density = np.cos((edges[:-1] + edges[1:]) / 2) ** (freedom - 1)
    angle = np.interp(1 - error_rate, density.cumsum() / density.sum(), edges[1:])
    return round(math.sqrt(freedom) * math.tan(angle), 3)


def geometric_interval(observations: Sequence[float], *, claims: int = 1) -> Estimate | None:
    """The geometric mean's interval. None means that there are too few observations.

    So many `claims` share the 5% chance of error (Bonferroni's rule), so that all their intervals hold together.
    """
    count = len(observations)
    if count < MIN_OBSERVATIONS:
        return None
    logarithms = [math.log(observation) for observation in observations]
    mean = statistics.fmean(logarithms)
    half_width = student_t(count - 1, SIGNIFICANCE / claims) * statistics.stdev(logarithms) / math.sqrt(count)
    return Estimate(math.exp(mean), math.exp(mean - half_width), math.exp(mean + half_width))


def median_interval(times: TimesByRepeat) -> Estimate | None:
    medians = []
    for values in times.values():
        medians += _medians(values, min(_batches_per_repeat(len(times)), len(values)))
    return geometric_interval(medians)


def ratio_interval(leader: TimesByRepeat, other: TimesByRepeat, *, claims: int = 1) -> Estimate | None:
    """The ratio of `other` to `leader`, over the repeats that both have."""
    repeats = sorted(leader.keys() & other.keys())
    ratios = []
    for repeat in repeats:
        batches = min(_batches_per_repeat(len(repeats)), len(leader[repeat]), len(other[repeat]))
        for ours, theirs in zip(_medians(leader[repeat], batches), _medians(other[repeat], batches), strict=True):
            ratios.append(theirs / ours)
    return geometric_interval(ratios, claims=claims)


def _batches_per_repeat(repeats: int) -> int:
    """With fewer than three repeats, each is cut into consecutive batches that stand in for them."""
    return 1 if repeats >= MIN_OBSERVATIONS else STAND_IN_BATCHES // repeats


def _medians(values: list[float], batches: int) -> list[float]:
    return [float(np.median(batch)) for batch in np.array_split(values, batches)]
