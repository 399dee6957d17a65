"""The highest load that a target holds: the objective is met, and the backlog is not growing."""

import math
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from loadtests.analysis.backlog import Backlog, BacklogJudge
from loadtests.analysis.points import Point
from loadtests.workload.profile import Load, Profile

MIN_REQUESTS = 30  # With fewer, chance in the arrivals and the lengths hides whether a rate holds.
SWEEP_PRECISION = 1.1  # A sweep ends when the rate that failed is within this factor of the one that held.


class Outcome(StrEnum):
    HELD = "held"
    MISSED = "missed the objective"
    GREW = "backlog grew"
    UNKNOWN = "too short to tell"

    @property
    def failed(self) -> bool:
        return self in (Outcome.MISSED, Outcome.GREW)


class Bracket(NamedTuple):
    """A target's limit lies between these two loads. An end is None until there is such a load."""

    highest_passed: Load | None  # This did not fail, though it may not be shown to hold.
    next_failed: Load | None


@dataclass(frozen=True)
class Capacity:
    outcomes: dict[Load, Outcome]
    bracket: Bracket
    needs_duration_s: int | None  # If this is set, the run was too short to tell, and this duration should do.

    @property
    def highest_held(self) -> Load | None:
        return None if self.needs_duration_s else self.bracket.highest_passed


def capacity(points: list[Point], profile: Profile) -> Capacity:
    """`points` are all of one target's."""
    judge = BacklogJudge(points)
    outcomes = {point.load: _outcome(point, judge, profile) for point in points}
    passed = max((load for load, outcome in outcomes.items() if not outcome.failed), default=None)
    failed = min((load for load, outcome in outcomes.items() if outcome.failed and load > (passed or 0)), default=None)
    bracket = Bracket(passed, failed)
    if not passed or not profile.rate:
        return Capacity(outcomes, bracket, needs_duration_s=None)

    requests = next(point.figures.requests for point in points if point.load == passed)
    is_shown = outcomes[passed] is Outcome.HELD and requests >= MIN_REQUESTS
    if profile.sweep and failed and outcomes[failed] is Outcome.GREW:
        # A sweep also claims that the target can do little more. A queue that grew by chance, or a batch that was
        # still filling, does not show that.
        is_shown &= judge.knows_capacity and judge.best_throughput <= passed * SWEEP_PRECISION
    if is_shown:
        return Capacity(outcomes, bracket, needs_duration_s=None)
    enough_s = max(judge.long_stage_s, profile.duration_s * max(2, MIN_REQUESTS / requests))
    return Capacity(outcomes, bracket, needs_duration_s=math.ceil(enough_s))


def _outcome(point: Point, judge: BacklogJudge, profile: Profile) -> Outcome:
    """A closed loop has no backlog, since its users wait for their replies. Nor has a target that sheds its load."""
    can_have_backlog = point.open_loop and (point.is_reliable or point.meets(profile.objective))
    backlog = judge.backlog(point) if can_have_backlog else Backlog.STEADY
    if backlog is Backlog.GROWING:
        return Outcome.GREW
    if not point.meets(profile.objective):
        return Outcome.MISSED
    return Outcome.HELD if backlog is Backlog.STEADY else Outcome.UNKNOWN
