"""Plays scripted users on the fake clock, through any router."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from math import inf

from gateway.simulation.clock import FakeClock
from gateway.simulation.trip import Trip
from testbed.clocked_engine import ClockedEngine
from testbed.traffic.scoring import DURATION_S, TIMEOUT_S, WARM_UP_S, CacheCount, ReplayScore, TurnTiming, score_of
from testbed.traffic.users import ScriptedUser, UserTurn


@dataclass(frozen=True, eq=False)
class Visit:
    """One turn of one user. The router fills in its trip, and calls `on_end` once, however it ends."""

    user: ScriptedUser
    place: int  # The turn has this place in the user's script.
    trip: Trip
    on_end: Callable[[], None]

    @property
    def turn(self) -> UserTurn:
        return self.user.turns[self.place]


class Playback:
    """Puts the users on the clock. Its owner then runs the clock."""

    def __init__(
        self,
        users: Sequence[ScriptedUser],
        clock: FakeClock,
        engines: Collection[ClockedEngine],
        serve: Callable[[Visit], None],
    ) -> None:
        # Each user's trips are in the order of their turns.
        self.trips: dict[ScriptedUser, list[Trip]] = {user: [] for user in users}
        self._clock = clock
        self._engines = engines
        self._serve = serve
        self._count_at_warm_up = CacheCount()
        clock.at(WARM_UP_S, self._end_warm_up)
        for user in users:
            clock.at(user.starts_at, partial(self._visit, user, 0))

    def score(self) -> ReplayScore:
        timings = [_timing_of(trip) for trips in self.trips.values() for trip in trips]
        return score_of(timings, self._cache_count().since(self._count_at_warm_up))

    def _visit(self, user: ScriptedUser, place: int) -> None:
        trip = Trip(self._clock.now)
        self.trips[user].append(trip)
        self._serve(Visit(user, place, trip, on_end=partial(self._pause_before, user, place + 1)))

    def _pause_before(self, user: ScriptedUser, place: int) -> None:
        if place < len(user.turns):
            at = self._clock.now + user.turns[place].think_s
            if at < DURATION_S:
                self._clock.at(at, partial(self._visit, user, place))

    def _end_warm_up(self) -> None:
        self._count_at_warm_up = self._cache_count()

    def _cache_count(self) -> CacheCount:
        return CacheCount(
            prompt_tokens=sum(engine.batcher.prompt_tokens for engine in self._engines),
            cached_tokens=sum(engine.batcher.cached_tokens for engine in self._engines),
        )


def _timing_of(trip: Trip) -> TurnTiming:
    if trip.error:
        return TurnTiming(trip.at, "failed")
    if trip.e2e_s == inf:
        return TurnTiming(trip.at, "timed_out", ttft_s=min(trip.ttft_s, TIMEOUT_S))
    return TurnTiming(trip.at, "done", trip.ttft_s, trip.e2e_s)
