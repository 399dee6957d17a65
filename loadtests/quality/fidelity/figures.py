"""Shares and their 95% intervals. The tokens of one reply are not independent, so a prompt is one observation."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from loadtests.quality.scores import Interval, t_interval

_NORMAL_QUANTILE = 1.96


class Tally(NamedTuple):
    """What one prompt adds to a share."""

    hits: int
    trials: int


def share(tallies: Sequence[Tally]) -> float | None:
    return _pooled(tallies) if tallies else None


def share_interval(tallies: Sequence[Tally]) -> Interval | None:
    """Wilson's interval, for as many independent trials as would vary as much as these prompts do.

    A few misses cannot show how misses cluster. So both variances get one more cluster, whose size is halfway, by
    ratio, between a token and a whole reply.
    """
    spread = t_interval(0, _residuals(tallies)) if tallies else None
    if spread is None:
        return None
    found = _pooled(tallies)
    trials = _trials(tallies)
    cluster = math.sqrt(trials / len(tallies))
    observed_variance = (trials * spread.high / _NORMAL_QUANTILE) ** 2 + cluster**2
    independent_variance = trials * found * (1 - found) + cluster
    return _wilson(found, trials / max(observed_variance / independent_variance, 1))


def difference_interval(ours: Sequence[Tally], theirs: Sequence[Tally]) -> Interval | None:
    """The interval of our share less theirs. The two have the same prompts in the same order."""
    if not ours:
        return None
    differences = [our - their for our, their in zip(_residuals(ours), _residuals(theirs), strict=True)]
    unseen_share = _NORMAL_QUANTILE**2 / _trials(ours)  # Builds that never differed may still do so this often.
    interval = t_interval(_pooled(ours) - _pooled(theirs), differences, unseen_share)
    return interval.within(-1, 1) if interval else None


def _pooled(tallies: Sequence[Tally]) -> float:
    return sum(tally.hits for tally in tallies) / _trials(tallies)


def _trials(tallies: Sequence[Tally]) -> int:
    return sum(tally.trials for tally in tallies)


def _residuals(tallies: Sequence[Tally]) -> list[float]:
    """By the delta method, a ratio of two sums varies as the mean of these does."""
    found = _pooled(tallies)
    mean_trials = _trials(tallies) / len(tallies)
    return [(tally.hits - found * tally.trials) / mean_trials for tally in tallies]


def _wilson(found: float, trials: float) -> Interval:
    weight = _NORMAL_QUANTILE**2 / trials
    centre = (found + weight / 2) / (1 + weight)
    half_width = math.sqrt(weight * found * (1 - found) + weight**2 / 4) / (1 + weight)
    # Rounding must not put a share of exactly 0 or 1 outside its own interval.
    return Interval(min(centre - half_width, found), max(centre + half_width, found)).within(0, 1)
