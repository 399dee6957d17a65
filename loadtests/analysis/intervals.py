"""How many times faster one target is than another, with a 95% interval.

Requests in one stage share a queue and a batch, so they are not independent samples. The interval is therefore taken
over repeats: in each, both targets got the same arrivals, and the ratio of their medians is one observation.
"""

import math
import statistics
from typing import NamedTuple

import numpy as np

MIN_OBSERVATIONS = 3
STAND_IN_BATCHES = 6  # Too few repeats are cut into this many batches in all.
# This is the 97.5th percentile of Student's t, by degrees of freedom.
T_975 = {2: 4.303, 3: 3.182, 4: 2.776, 5: 2.571, 6: 2.447, 7: 2.365, 8: 2.306, 9: 2.262}


class RatioInterval(NamedTuple):
    ratio: float
    low: float
    high: float


def t_975(freedom: int) -> float:
    """Student's t for a 95% interval, with two degrees of freedom or more. Beyond the table it is approximated."""
    return T_975.get(freedom, 1.96 + 2.7 / freedom)


def ratio_interval(leader: list[list[float]], other: list[list[float]]) -> RatioInterval | None:
    """The ratio of `other` to `leader`, from each one's times by repeat, in order of arrival.

    With fewer than three repeats, each is cut into consecutive batches that stand in for them. None means that there
    are too few requests even for that.
    """
    repeats = [(ours, theirs) for ours, theirs in zip(leader, other, strict=False) if ours and theirs]
    log_ratios = []
    for ours, theirs in repeats:
        batches = 1
        if len(repeats) < MIN_OBSERVATIONS:
            batches = min(STAND_IN_BATCHES // len(repeats), len(ours), len(theirs))
        for our_batch, their_batch in zip(np.array_split(ours, batches), np.array_split(theirs, batches), strict=True):
            log_ratios.append(math.log(np.median(their_batch) / np.median(our_batch)))

    count = len(log_ratios)
    if count < MIN_OBSERVATIONS:
        return None
    mean = statistics.fmean(log_ratios)
    half_width = t_975(count - 1) * statistics.stdev(log_ratios) / math.sqrt(count)
    return RatioInterval(math.exp(mean), math.exp(mean - half_width), math.exp(mean + half_width))
