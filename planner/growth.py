"""Finds how far traffic can grow, by replaying it faster and slower."""

from math import inf, sqrt

from msgspec import Struct

from gateway.simulation.trip import Trip
from loadtests.workload.profile import Objective
from planner.bottleneck import bottleneck
from planner.figures import BackendFigures, Figures, backend_figures, figures_of, replayed_timings, timing_of
from planner.fleet import PlannedFleet
from planner.replay import Replay, replay
from planner.traffic import Arrival, Traffic

SEARCHED_REQUESTS = 3000  # The search takes about ten replays, so a longer trace is cut to its busiest stretch.
LOWEST_SCALE = 1 / 64
HIGHEST_SCALE = 1024.0
_PRECISION = 1.03
_CURVE_SHARES = (0.25, 0.5, 0.7, 0.85, 1.1, 1.25)  # A plot also gets these multiples of the highest scale.


class Point(Struct):
    scale: float
    figures: Figures


class Growth(Struct, kw_only=True):
    max_scale: float  # It is 0 if no traffic is light enough.
    is_lower_bound: bool  # The objective held at every scale that the trace can show.
    bottleneck: str
    backends: list[BackendFigures]  # These are their figures at `max_scale`.
    curve: list[Point]


class Search:
    def __init__(self, fleet: PlannedFleet, traffic: Traffic, objective: Objective) -> None:
        self._fleet = fleet
        self._traffic = traffic.busiest(SEARCHED_REQUESTS)
        self._objective = objective
        self._curve: dict[float, Figures] = {}
        self._passed = 0.0
        self._failed = inf
        self._failure: Replay | None = None  # This is the replay at the lowest scale that failed.
        self._backends_at_limit: list[BackendFigures] = []
        self._lowest = LOWEST_SCALE
        self._highest = HIGHEST_SCALE
        if traffic.users:
            self._lowest = 1 / traffic.users
            self._highest = len({turn.session for turn in self._traffic.arrivals}) / traffic.users

    def run(self, *, for_plot: bool) -> Growth:
        scale: float | None = min(1.0, self._highest)
        while scale:
            self._try(scale)
            scale = self._next_scale()
        for share in _CURVE_SHARES if for_plot else ():
            scale = share * (self._passed or 1)
            self._add_to_curve(scale, replay(self._fleet, self._traffic, scale))
        return Growth(
            max_scale=self._passed,
            is_lower_bound=self._failure is None,
            bottleneck=self._sentence(),
            backends=self._backends_at_limit,
            curve=[Point(scale, self._curve[scale]) for scale in sorted(self._curve)],
        )

    def _next_scale(self) -> float | None:
        if self._failed == inf:
            return min(self._highest, 2 * self._passed) if self._passed < self._highest else None
        if not self._passed:
            return max(self._lowest, self._failed / 2) if self._failed > self._lowest else None
        middle = sqrt(self._passed * self._failed)
        if users := self._traffic.users:
            middle = round(middle * users) / users
        is_open = self._failed > self._passed * _PRECISION and self._passed < middle < self._failed
        return middle if is_open else None

    def _try(self, scale: float) -> None:
        """An overloaded fleet is slow to replay, so the replay stops once the objective is out of reach."""
        requests = len(self._traffic.arrivals) - self._traffic.lead_in
        misses = 0

        def has_failed() -> bool:
            return (requests - misses) / requests < self._objective.share

        def count(arrival: Arrival, trip: Trip) -> bool:
            nonlocal misses
            misses += timing_of(arrival, trip).miss(self._objective) is not None
            return has_failed()

        played = replay(self._fleet, self._traffic, scale, stop_after=count)
        if has_failed():
            self._failed = scale
            self._failure = played
        else:
            self._passed = scale
            self._backends_at_limit = backend_figures(played)
            self._add_to_curve(scale, played)

    def _add_to_curve(self, scale: float, played: Replay) -> None:
        self._curve[scale] = figures_of(replayed_timings(played), self._objective)

    def _sentence(self) -> str:
        if self._failure is None:
            return f"The trace is too small to find a limit: the objective holds at {self._passed:g} times its traffic."
        cause = bottleneck(self._failure, self._objective)
        if self._passed:
            return f"Past {self._passed:.3g} times this traffic, {cause}"
        return f"However light the traffic, {cause}"
