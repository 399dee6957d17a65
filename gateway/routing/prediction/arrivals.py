"""How soon more requests for one backend can be expected."""

from collections import deque
from math import inf

from gateway.routing.prediction.mean import MovingMean

_KEPT_ARRIVALS = 32
_PAUSES_OF_PATIENCE = 3  # Of random arrivals, one in twenty comes after a pause this many times the usual one.
_PAUSE_WINDOW = 8


class Arrivals:
    def __init__(self) -> None:
        self.idle_since = inf  # It is infinite unless the engine runs and has nothing to do.
        self._times: deque[float] = deque(maxlen=_KEPT_ARRIVALS)
        self._pause_s = MovingMean(prior=0.0, window=_PAUSE_WINDOW)

    def per_second(self, now: float, longest_pause_s: float) -> float:
        """It is 0 once the engine has been idle for longer than its users usually pause: they have gone."""
        patience_s = min(_PAUSES_OF_PATIENCE * self._pause_s.value, longest_pause_s)
        if len(self._times) < 2 or now - self.idle_since >= patience_s:
            return 0.0
        span_s = now - min(self._times)
        return (len(self._times) - 1) / span_s if span_s > 0 else 0.0

    def request_placed(self, arrived_at: float) -> None:
        self._times.append(arrived_at)
        if arrived_at >= self.idle_since:
            self._pause_s.add(arrived_at - self.idle_since)
        self.idle_since = inf

    def fell_idle(self, now: float) -> None:
        self.idle_since = now

    def engine_stopped(self) -> None:
        self.idle_since = inf
