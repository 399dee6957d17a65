"""Plays traffic through the real router, in front of engines that run at a fleet's rates."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from msgspec import structs

from gateway.routing.catalog.names import Names
from gateway.simulation.clock import FakeClock
from gateway.simulation.fleet import Simulation
from gateway.simulation.trip import Trip
from planner.engine import EngineUse, RatedEngine
from planner.fleet import PlannedFleet
from planner.traffic import Arrival, Traffic


@dataclass(frozen=True)
class Replay:
    trips: list[tuple[Arrival, Trip]]
    use: dict[str, EngineUse]
    duration_s: float


IsDecisive = Callable[[Arrival, Trip], bool]


def _never(arrival: Arrival, trip: Trip) -> bool:
    return False


def replay(fleet: PlannedFleet, traffic: Traffic, scale: float, stop_after: IsDecisive = _never) -> Replay:
    """`scale` divides the gaps between arrivals, or multiplies the sessions that are open at once.

    `stop_after` is asked as each scored request ends. Once it says yes, no more requests arrive.
    """
    player = _Player(fleet, traffic.lead_in, stop_after)
    if traffic.users:
        player.play_sessions(traffic, max(1, round(traffic.users * scale)))
    else:
        player.play_arrivals(traffic, scale)
    player.simulation.run()
    use = {name: engine.use for name, engine in player.engines.items()}
    return Replay(player.trips[traffic.lead_in :], use, player.ended_at)


def names_of(fleet: PlannedFleet) -> Names:
    return _Player(fleet).simulation.routers[0].catalog.names


class _Player:
    def __init__(self, fleet: PlannedFleet, lead_in: int = 0, stop_after: IsDecisive = _never) -> None:
        self._lead_in = lead_in
        self._stop_after = stop_after
        self._is_stopped = False
        self._clock = FakeClock()
        self._tenants = fleet.tenants
        self.engines = {backend.name: RatedEngine(backend, self._clock) for backend in fleet.backends}
        self.simulation = Simulation(fleet.config(), self.engines, self._clock, probes_idle_engines=False)
        self.trips: list[tuple[Arrival, Trip]] = []
        self.ended_at = 0.0
        rates = {target.id: target.rates for target in fleet.targets}
        for target in self.simulation.routers[0].catalog.targets:
            if known := rates[target.id]:
                learned = structs.replace(target.state.speed.as_learned(), rates=known._asdict(), observations=1)
                target.state.recalled(self._clock.now, learned)
                target.state.speed.confirm_rates()

    def play_arrivals(self, traffic: Traffic, scale: float) -> None:
        """Only the next arrival is on the clock, which keeps it quick."""
        first_at_s = traffic.arrivals[0].at_s
        arrivals = iter(traffic.arrivals)

        def arrive(arrival: Arrival) -> None:
            self._send(arrival)
            if not self._is_stopped and (following := next(arrivals, None)):
                self._clock.at((following.at_s - first_at_s) / scale, partial(arrive, following))

        self._clock.at(0, partial(arrive, next(arrivals)))

    def play_sessions(self, traffic: Traffic, users: int) -> None:
        """Each user takes the next session when its last is over. The users start one second apart."""
        sessions = (list(turns) for _, turns in itertools.groupby(traffic.arrivals, lambda turn: turn.session))
        for user in range(users):
            self._clock.at(user, partial(self._take_turn, itertools.chain.from_iterable(sessions)))

    def _take_turn(self, turns: Iterator[Arrival]) -> None:
        if not self._is_stopped and (turn := next(turns, None)):
            self._clock.after(turn.think_s, partial(self._send, turn, then=partial(self._take_turn, turns)))

    def _send(self, arrival: Arrival, then: Callable[[], None] | None = None) -> None:
        trip = Trip(self._clock.now)
        is_scored = len(self.trips) >= self._lead_in
        self.trips.append((arrival, trip))

        def end() -> None:
            self.ended_at = self._clock.now
            if is_scored and self._stop_after(arrival, trip):
                self._is_stopped = True
            if then:
                then()

        self.simulation.arrive(arrival.job(self._clock.now, self._tenants), trip, end)
