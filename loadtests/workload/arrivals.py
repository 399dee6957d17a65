"""When conversations start in an open loop."""

import itertools
import random

from loadtests.workload.profile import Profile, mean

# Gaps are gamma distributed. Shape 1 is a Poisson process; at 0.1 their deviation is about three times their mean.
GAP_SHAPES = {"poisson": 1.0, "bursty": 0.1}


def arrival_times(profile: Profile, rate: float, duration_s: float, draw: str) -> list[float]:
    """Seconds from the start. Only the spacing is random, so that even a short run offers the rate that it states."""
    count = max(1, round(rate * duration_s / mean(profile.turns)))
    if profile.arrivals == "constant":
        return [duration_s * index / count for index in range(count)]
    rng = random.Random(f"{profile.seed}/{draw}/arrivals")
    shape = GAP_SHAPES[profile.arrivals]
    gaps = [rng.gammavariate(shape, 1) for _ in range(count + 1)]
    *times, end = itertools.accumulate(gaps)
    return [duration_s * time / end for time in times]
