"""What is played next: settings and targets in turn, each load, and a sweep's search for the highest rate."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from loadtests.analysis.capacity import SWEEP_PRECISION, Bracket
from loadtests.records.run import Settings
from loadtests.workload.conversations import BenchWorkload
from loadtests.workload.profile import MAX_ARRIVALS, Load, Profile

MAX_SWEEP_RATES = 14  # The limit applies to each target.
USUAL_SWEEP_RATES = 8

_Item = TypeVar("_Item")
# Given a target and the rates that it has been tried at, this says where its limit lies.
FindBracket = Callable[[str, list[Load]], Bracket]


class Part(NamedTuple):
    """What is played between two starts of the gateway."""

    settings: Settings
    repeats: list[int]


class Step(NamedTuple):
    """A stage to be measured."""

    target: str
    load: Load
    repeat: int


def parts(profile: Profile, combinations: list[Settings]) -> list[Part]:
    """Settings take turns as targets do, so the intervals cover drift and the luck of each start.

    A sweep chooses each rate from all the repeats of the last, so it plays one setting after another.
    """
    repeats = list(range(profile.repeats))
    if profile.sweep or len(combinations) == 1:
        return [Part(settings, repeats) for settings in combinations]
    return [Part(settings, [repeat]) for repeat in repeats for settings in _rotated(combinations, repeat)]


def steps(profile: Profile, names: list[str], repeats: list[int], find_bracket: FindBracket) -> Iterator[Step]:
    """Each step must have been played before the next is asked for."""
    if profile.sweep:
        yield from _sweep_steps(profile, names, repeats, find_bracket)
        return
    for repeat in repeats:
        # A target plays all its loads in a row, because its engine may have to be loaded for its turn.
        for name in _rotated(names, repeat):
            for load in profile.loads:
                yield Step(name, load, repeat)


def seconds_per_target(workload: BenchWorkload) -> float:
    """How long the measured stages of one target, with one combination of settings, send requests."""
    profile = workload.profile
    if profile.sweep:
        return USUAL_SWEEP_RATES * profile.repeats * profile.duration_s
    return profile.repeats * sum(workload.duration_at(load if profile.rate else None) for load in profile.loads)


def _sweep_steps(profile: Profile, names: list[str], repeats: list[int], find_bracket: FindBracket) -> Iterator[Step]:
    rates = {name: [profile.loads[0]] for name in names}  # A target leaves this when its sweep is over.
    round_number = 0
    while rates:
        for repeat in repeats:
            for name in _rotated(list(rates), round_number):
                yield Step(name, rates[name][-1], repeat)
            round_number += 1
        for name, tried in list(rates.items()):
            rate = _next_rate(find_bracket(name, tried), profile.duration_s)
            if rate is None or rate in tried or len(tried) >= MAX_SWEEP_RATES:
                del rates[name]
            else:
                tried.append(rate)


def _rotated(items: list[_Item], steps: int) -> list[_Item]:
    """In each round another goes first, so that drift favours none."""
    first = steps % len(items)
    return items[first:] + items[:first]


def _next_rate(bracket: Bracket, duration_s: float) -> float | None:
    """Doubles or halves the rate until the limit is bracketed, then bisects. None ends the search."""
    passed, failed = bracket
    if passed and failed:
        if failed / passed <= SWEEP_PRECISION:
            return None
        rate = float(f"{math.sqrt(passed * failed):.3g}")  # Reports show these rates, so three figures are enough.
    elif passed:
        rate = passed * 2
    elif failed:
        rate = failed / 2
    else:
        return None
    return rate if 1 <= rate * duration_s <= MAX_ARRIVALS else None
