"""Where an engine that the gateway runs itself stands between its starts and stops."""

from collections import deque
from math import inf
from statistics import median_low
from typing import Literal

from gateway.config.lifecycle import LifecycleSection
from gateway.routing.prediction.arrivals import Arrivals
from gateway.routing.prediction.speed import PRIOR_COLD_START_S
from gateway.stored.status import Phase

_PRIOR_STOP_S = 1.0
_TRIES = 3  # An engine that has run before gets this many starts in a row while its requests wait.
_KEPT_TIMES = 3  # The median of so many is not carried away by a first load that included a download.


class Lifecycle:
    """The phases follow in a circle: stopped, starting, running, draining, stopping. Only a drain can be called off."""

    def __init__(self, settings: LifecycleSection) -> None:
        self.settings = settings
        self.phase = Phase.STOPPED
        self.arrivals = Arrivals()
        self.asked: Literal["start", "stop"] | None = None  # An operator wants this.
        self.asked_at = -inf
        self.is_outdated = False  # The process that runs was started under other settings.
        self.is_retired = False  # It has left the config, and runs only for the requests that came before that.
        self.has_served = False  # It has got ready under its present settings.

        self.problem: str | None = None  # This says why its last run failed, until it gets ready again.
        self.not_before = -inf  # This is the end of its back-off.
        self.is_given_up = False  # Until then its requests fail, where otherwise they wait.

        self.ready_at = -inf
        self.stopped_at = -inf
        self.starts = 0
        self.failed_starts = 0
        self.crashes = 0
        self.last_load_s: float | None = None
        self._load_times_s: deque[float] = deque(maxlen=_KEPT_TIMES)
        self._stop_times_s: deque[float] = deque(maxlen=_KEPT_TIMES)
        self._failed_in_a_row = 0
        self._phase_began_at: float | None = None
        self._earlier_phases_s: dict[Phase, float] = dict.fromkeys(Phase, 0.0)

    @property
    def is_serving(self) -> bool:
        return self.phase is Phase.RUNNING and not self.is_outdated

    @property
    def is_alive(self) -> bool:
        """Whether it is loaded, and has not been told to stop."""
        return self.phase in (Phase.RUNNING, Phase.DRAINING)

    @property
    def load_s(self) -> float:
        return median_low(self._load_times_s or [PRIOR_COLD_START_S])

    @property
    def stop_s(self) -> float:
        return median_low(self._stop_times_s or [_PRIOR_STOP_S])

    def in_phase_s(self, now: float) -> float:
        return 0.0 if self._phase_began_at is None else now - self._phase_began_at

    def total_s(self, phase: Phase, now: float) -> float:
        """All the time that it has spent in a phase."""
        return self._earlier_phases_s[phase] + (self.in_phase_s(now) if phase is self.phase else 0.0)

    # These events come from the operator, through `Swaps`.

    def reconfigured(self, settings: LifecycleSection) -> None:
        self.settings = settings

    def replaced(self, now: float) -> None:
        """Its command, or what it loads, has changed. One that was in use is started again."""
        if self.phase is not Phase.STOPPED:
            self.is_outdated = True
        if self.phase in (Phase.STARTING, Phase.RUNNING) and self.asked is None:
            self.start_asked(now)
        self.has_served = False
        self._failed_in_a_row = 0
        self.problem = None
        self.not_before = -inf
        self._load_times_s.clear()

    def retired(self) -> None:
        """Each reload says so again, while the fleet may be waiting for the stop that it has asked for."""
        self.is_retired = True
        if self.asked == "start":
            self.asked = None

    def start_asked(self, now: float) -> None:
        self.asked = None if self.is_serving else "start"
        self.asked_at = now
        self.not_before = -inf

    def stop_asked(self) -> None:
        self.asked = "stop"

    # These events come from `Swaps`, as it decides and as the engine follows.

    def start_ordered(self, now: float) -> None:
        if self.asked == "stop":
            self.asked = None
        self._enter(Phase.STARTING, now)

    def got_ready(self, now: float) -> None:
        self.starts += 1
        self.last_load_s = self.in_phase_s(now)
        self._load_times_s.append(self.last_load_s)
        self.ready_at = now
        self.has_served = not self.is_outdated
        self.problem = None
        self._failed_in_a_row = 0
        self.arrivals.fell_idle(now)
        self.resumed(now)

    def drain_began(self, now: float) -> None:
        self._enter(Phase.DRAINING, now)

    def resumed(self, now: float) -> None:
        if self.asked == "start" and not self.is_outdated:
            self.asked = None
        self._enter(Phase.RUNNING, now)

    def failed(self, now: float, problem: str, pause_s: float) -> None:
        """An engine that has run before gets more tries, since a device may be slow to give back its memory."""
        if self.is_outdated:
            return
        if self.phase is Phase.STARTING:
            self.failed_starts += 1
            self.problem = f"It failed to start: {problem}."
            self._failed_in_a_row += 1
            self.is_given_up = self._failed_in_a_row >= _TRIES or not self.starts
        else:
            self.crashes += 1
            self.problem = f"It stopped by itself: {problem}."
        self.not_before = now + pause_s
        if self.is_given_up and self.asked == "start":
            self.asked = None

    def back_off_ended(self) -> None:
        self.is_given_up = False

    def stop_ordered(self, now: float) -> None:
        self.arrivals.engine_stopped()
        self._enter(Phase.STOPPING, now)

    def has_gone(self, now: float) -> None:
        if self.problem is None:
            self._stop_times_s.append(self.in_phase_s(now))
        self.stopped_at = now
        self.is_outdated = False
        self._enter(Phase.STOPPED, now)

    def _enter(self, phase: Phase, now: float) -> None:
        self._earlier_phases_s[self.phase] += self.in_phase_s(now)
        self._phase_began_at = now
        self.phase = phase
