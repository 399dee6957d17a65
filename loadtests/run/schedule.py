"""Which stage comes next: warm-ups, interleaved repeats, and a sweep's search for the highest rate."""

import itertools
import math
from collections.abc import Callable, Iterator

from loadtests.records.run import Stage
from loadtests.workload.profile import MAX_ARRIVALS, Profile

SWEEP_STEPS = 14
SWEEP_PRECISION = 1.1  # the search ends when the rates that held and failed are this close


def stages(profile: Profile, names: list[str], holds: Callable[[str, float], bool]) -> Iterator[Stage]:
    """Each stage must have run before the next is asked for; `holds(target, rate)` judges those that have."""
    index, rounds = itertools.count(), itertools.count()
    rates = dict.fromkeys(names, profile.rate)
    tried: dict[str, dict[float, bool]] = {name: {} for name in names}
    while rates:
        for repeat in range(profile.repeats):
            # Each round another target goes first, so that drift favours none.
            order, turn = list(rates), next(rounds)
            for name in order[turn % len(order) :] + order[: turn % len(order)]:
                rate = rates[name]
                if turn == 0 and profile.warmup_s:
                    yield Stage(index=next(index), target=name, warmup=True, rate=rate, duration_s=profile.warmup_s)
                yield Stage(index=next(index), target=name, repeat=repeat, rate=rate, duration_s=profile.duration_s)
        if not profile.sweep:
            return
        for name, rate in rates.items():
            assert rate
            tried[name][rate] = holds(name, rate)
        rates = {name: rate for name in rates if (rate := next_rate(tried[name], profile.duration_s))}


def bracket(tried: dict[float, bool]) -> tuple[float | None, float | None]:
    """The highest rate that held and the lowest that failed."""
    return (
        max((rate for rate, held in tried.items() if held), default=None),
        min((rate for rate, held in tried.items() if not held), default=None),
    )


def next_rate(tried: dict[float, bool], duration_s: float) -> float | None:
    """Doubles or halves until the limit is bracketed, then bisects."""
    held, failed = bracket(tried)
    if held and failed:
        if failed / held <= SWEEP_PRECISION:
            return None
        rate = float(f"{math.sqrt(held * failed):.3g}")
    else:
        rate = max(tried) * 2 if held else min(tried) / 2
    return rate if len(tried) < SWEEP_STEPS and 1 <= rate * duration_s <= MAX_ARRIVALS else None
