"""Which stage comes next: warm-ups, interleaved repeats, and a sweep's search for the highest rate."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator

from loadtests.analysis.sweep import bracket
from loadtests.records.run import Stage
from loadtests.workload.profile import MAX_ARRIVALS, Profile

MAX_SWEEP_RATES = 14  # The limit applies to each target.
SWEEP_PRECISION = 1.1  # The search ends when the rate that failed is within this factor of the one that held.


def stages(profile: Profile, names: list[str], holds: Callable[[str, float], bool]) -> Iterator[Stage]:
    """Each stage must have run before the next is asked for; `holds(target, rate)` judges those that have."""
    indexes = itertools.count()
    round_numbers = itertools.count()
    rates = dict.fromkeys(names, profile.rate)  # A target leaves this when its sweep is over.
    held_by_rate: dict[str, dict[float, bool]] = defaultdict(dict)
    while rates:
        for repeat in range(profile.repeats):
            round_number = next(round_numbers)
            # In each round another target goes first, so that drift favours none.
            for name in _rotated(list(rates), round_number):
                rate = rates[name]
                if round_number == 0 and profile.warmup_s:
                    yield Stage(index=next(indexes), target=name, warmup=True, rate=rate, duration_s=profile.warmup_s)
                yield Stage(index=next(indexes), target=name, repeat=repeat, rate=rate, duration_s=profile.duration_s)
        if not profile.sweep:
            return
        for name, rate in list(rates.items()):
            assert rate is not None, "a sweep is an open loop"
            held_by_rate[name][rate] = holds(name, rate)
            next_rate = _next_rate(held_by_rate[name], profile.duration_s)
            if next_rate is None:
                del rates[name]
            else:
                rates[name] = next_rate


def _rotated(names: list[str], steps: int) -> list[str]:
    first = steps % len(names)
    return names[first:] + names[:first]


def _next_rate(held_by_rate: dict[float, bool], duration_s: float) -> float | None:
    """Doubles or halves the rate until the limit is bracketed, then bisects. None ends the search."""
    if len(held_by_rate) >= MAX_SWEEP_RATES:
        return None
    held, failed = bracket(held_by_rate)
    if failed is None:
        rate = max(held_by_rate) * 2
    elif held is None:
        rate = min(held_by_rate) / 2
    elif failed / held > SWEEP_PRECISION:
        midpoint = math.sqrt(held * failed)
        rate = float(f"{midpoint:.3g}")  # Reports show these rates, so three figures are enough.
    else:
        return None
    arrivals = rate * duration_s
    return rate if 1 <= arrivals <= MAX_ARRIVALS else None
