"""Whether a target kept up with an open loop.

Good latencies do not show that. A queue that grows without end stays within any limit for a while, and a short stage
is over by then. The test is therefore on what the target got done: its throughput, taken to the end of the last reply,
can never be above its capacity.
"""

import math
import statistics
from enum import StrEnum

from loadtests.analysis.figures import elapsed_s
from loadtests.analysis.points import Point

# Growth is in seconds of latency for each second of the stage. A rate that is 10% above capacity makes it 0.1.
LEVEL_GROWTH = 0.05
CHANCE_GROWTH = 2  # Over n random arrivals, chance alone seldom makes more growth than this over √n.
PROVEN_REACH = 1.05  # A target keeps up with rates up to this multiple of its best throughput.
LEVEL_REACH = 1.15  # Where its capacity is unknown and latency is level, it keeps up with this multiple.
LONG_STAGE = 20  # An overloaded stage shows the capacity if it lasts this many times as long as one conversation.


class Backlog(StrEnum):
    STEADY = "steady"
    GROWING = "growing"
    UNKNOWN = "unknown"  # The stage was too short to tell.


class BacklogJudge:
    """Judges each rate of one target in the light of all of them."""

    def __init__(self, points: list[Point]) -> None:
        self.best_throughput = max((point.figures.requests_per_s or 0 for point in points), default=0)
        # The start and the end of a stage, when the engine is partly idle, weigh little in one that is this long.
        self.long_stage_s = LONG_STAGE * min((_conversation_s(point) for point in points if point.succeeded), default=0)
        self.knows_capacity = any(_grows_clearly(point) and _stage_s(point) >= self.long_stage_s for point in points)

    def backlog(self, point: Point) -> Backlog:
        offered = point.figures.requests / sum(stage.duration_s for stage in point.stages)
        if _grows_clearly(point):
            return Backlog.GROWING
        if offered <= PROVEN_REACH * self.best_throughput:
            return Backlog.STEADY
        if self.knows_capacity:
            return Backlog.GROWING
        if _growth(point) <= LEVEL_GROWTH and offered <= LEVEL_REACH * self.best_throughput:
            return Backlog.STEADY
        return Backlog.UNKNOWN


def _growth(point: Point) -> float:
    """The slope of the line that best fits latency against time of arrival."""
    succeeded = point.succeeded
    arrivals_s = [measurement.offset_s for measurement in succeeded]
    if len(set(arrivals_s)) < 2:
        return 0
    return statistics.linear_regression(arrivals_s, [measurement.e2e_s for measurement in succeeded]).slope


def _grows_clearly(point: Point) -> bool:
    count = len(point.succeeded)
    return count > 0 and _growth(point) > max(LEVEL_GROWTH, CHANCE_GROWTH / math.sqrt(count))


def _stage_s(point: Point) -> float:
    return elapsed_s(point.stages, point.measurements) / len(point.stages)


def _conversation_s(point: Point) -> float:
    """The median time from a conversation's first request to the end of its last. Most have one request."""
    starts_s: dict[tuple[int, int], float] = {}
    lengths_s = {}
    for measurement in point.succeeded:
        conversation = (measurement.stage, measurement.conversation)
        start_s = starts_s.setdefault(conversation, measurement.offset_s)
        lengths_s[conversation] = measurement.offset_s + measurement.e2e_s - start_s
    return statistics.median(lengths_s.values())
