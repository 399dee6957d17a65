"""Learns the rates in `total = rate1 * amount1 + rate2 * amount2 + ...` from one observed total at a time.

It is a Kalman filter on the logarithms of the rates. So rates stay positive, errors count in proportion on fast and
slow engines alike, and each observation moves the rates that made up most of it and are least well known.
"""

from collections.abc import Sequence
from math import exp, inf, log
from operator import mul

SHARED_DOUBT = 2.0  # variance of a factor common to all rates: a slow engine tends to be slow at everything
OWN_DOUBT = 0.5  # variance of each rate's own factor
DRIFT = 0.0005  # variance that each observation adds to each rate, so that the last hundred or so count
NOISE = 0.03  # least variance of one observation: about 17%
SURPRISE = 9.0  # a squared error of this many variances (three sigma) is not noise
_HICCUP_GAP = 6  # observations; two hiccups closer than this are a change
_NOISE_WEIGHT = 0.1  # of the newest error in the learned noise
_MAX_STEP = 1.0  # the linear step is only trusted this far; a larger miss takes several
_MAX_STEPS = 12
_RANGE = 1e5  # no rate leaves its prior by more than this factor


class Fit:
    def __init__(self, priors: Sequence[float], jitter: float) -> None:
        """`jitter` is the error that even the smallest total has, in the total's unit."""
        self.rates = list(priors)
        self.observations = 0
        self._priors = priors
        self._jitter = jitter
        self._noise = NOISE
        self._hiccup_at = -inf
        self.doubt()

    def predict(self, amounts: Sequence[float]) -> float:
        total: float = sum(map(mul, self.rates, amounts))
        return total

    def observe(self, amounts: Sequence[float], total: float) -> None:
        self.observations += 1
        goal = log(total + self._jitter)
        for step in range(_MAX_STEPS):
            predicted = self.predict(amounts) + self._jitter
            error = goal - log(predicted)
            shares = [rate * amount / predicted for rate, amount in zip(self.rates, amounts, strict=True)]
            noise = self._noise + (self._jitter / predicted) ** 2
            gains, variance = self._gains(shares, noise)
            if step == 0:
                unexplained = min(error * error, SURPRISE * noise) * noise / variance
                self._noise = max(NOISE, self._noise + _NOISE_WEIGHT * (unexplained - self._noise))
                surprised = error * error > SURPRISE * variance
                # One total far over the prediction may be a hiccup. A second one, or one far under, is a change.
                if surprised and error > 0 and self.observations - self._hiccup_at > _HICCUP_GAP:
                    self._hiccup_at = self.observations
                    error = min(_MAX_STEP, (SURPRISE * variance) ** 0.5)
                elif surprised:
                    self.doubt()
                    gains, variance = self._gains(shares, noise)
            move = max(-_MAX_STEP, min(_MAX_STEP, error)) / variance
            self.rates = [
                max(prior / _RANGE, min(prior * _RANGE, rate * exp(gain * move)))
                for prior, rate, gain in zip(self._priors, self.rates, gains, strict=True)
            ]
            if abs(error) <= _MAX_STEP:
                break
        for i, row in enumerate(self._covariance):
            scale = gains[i] / variance
            row[:] = [value - scale * gain for value, gain in zip(row, gains, strict=True)]
            if row[i] < OWN_DOUBT:
                row[i] += DRIFT

    def _gains(self, shares: list[float], noise: float) -> tuple[list[float], float]:
        gains = [sum(map(mul, row, shares)) for row in self._covariance]
        return gains, sum(map(mul, gains, shares)) + noise

    def doubt(self) -> None:
        """Keeps the rates, but lets the next observations overrule them."""
        size = range(len(self.rates))
        self._covariance = [[SHARED_DOUBT + OWN_DOUBT * (i == j) for j in size] for i in size]
