"""The scorer on the fake clock."""

import random
from collections.abc import Mapping, Sequence
from typing import Any

from benchmarks.scorer.scoring import SCRAPE_INTERVAL_S, WeightedScorer
from gateway.simulation.clock import FakeClock
from testbed.clocked_engine import clocked_engines
from testbed.direct_client import DirectClient
from testbed.playback import Playback, Visit
from testbed.traffic.users import ScriptedUser


class ScorerFleet:
    def __init__(self, engines: Sequence[Mapping[str, Any]], seed: int = 0) -> None:
        self._clock = FakeClock()
        self._engines = clocked_engines(engines, self._clock)
        self._scorer = WeightedScorer(self._engines, random.Random(seed))

    def play(self, users: Sequence[ScriptedUser]) -> Playback:
        playback = Playback(users, self._clock, self._engines.values(), self._serve)
        self._keep_scraping()
        self._clock.run()
        return playback

    def _serve(self, visit: Visit) -> None:
        name = self._scorer.place(visit.turn.body())
        DirectClient(visit, self._clock).send(name, self._engines[name])

    def _keep_scraping(self) -> None:
        for name, engine in self._engines.items():
            self._scorer.scraped(name, engine.load())
        if not self._clock.is_idle:
            self._clock.at(self._clock.now + SCRAPE_INTERVAL_S, self._keep_scraping)
