"""The all-knowing router in front of its engines."""

from collections.abc import Mapping, Sequence
from typing import Any

from benchmarks.all_knowing.homes import Homes
from benchmarks.all_knowing.lane import KnownRequest, Lane, Manner
from gateway.simulation.clock import FakeClock
from testbed.clocked_engine import clocked_engines
from testbed.playback import Playback, Visit
from testbed.traffic.users import ScriptedUser


class AllKnowingFleet:
    """One run with one strategy."""

    def __init__(self, engines: Sequence[Mapping[str, Any]], manner: Manner, homes: Homes) -> None:
        self._clock = FakeClock()
        self._engines = clocked_engines(engines, self._clock)
        self._lanes = {name: Lane(name, engine, self._clock, manner) for name, engine in self._engines.items()}
        self._homes = homes

    def play(self, users: Sequence[ScriptedUser]) -> Playback:
        playback = Playback(users, self._clock, self._engines.values(), self._serve)
        self._clock.run()
        return playback

    def _serve(self, visit: Visit) -> None:
        request = KnownRequest.of(visit)
        if visit.turn in self._homes:
            lane = self._lanes[self._homes[visit.turn]]
        else:
            lane = min(self._lanes.values(), key=lambda lane: lane.added_latency_s(request))
        lane.take(request)
