"""Learns the rates in `total = rate1 * amount1 + rate2 * amount2 + ...` from one observed total at a time.

It is a Kalman filter on the logarithms of the rates. So rates stay positive, errors count in proportion on fast and
slow engines alike, and each observation moves the rates that made up most of it and are least well known.
"""

from collections.abc import Sequence
from math import copysign, exp, log, sqrt
from operator import mul
from typing import NamedTuple

# These two are variances of logarithms.
_SHARED_VARIANCE = 2.0  # All rates share one unknown factor, because a slow engine tends to be slow at everything.
_OWN_VARIANCE = 0.5  # Each rate also has an unknown factor of its own.

_NOISE_WEIGHT = 0.1  # The newest error has this weight in the learned noise.
_THREE_SIGMA = 9.0  # A squared error of this many variances is not noise.
_MAX_STEP = 1.0  # The linearisation is trusted only this far, so a larger error is corrected in several steps.
_MAX_STEPS = 12
_MAX_FACTOR = 1e5  # No rate leaves its prior by more than this factor.


class Memory(NamedTuple):
    """How a fit weighs new observations against old ones. The defaults follow rates that may change at any time."""

    drift: float = 0.0005  # Each observation adds this to each rate's variance, so that the last hundred or so count.
    min_noise: float = 0.03  # At this variance, no observation is trusted to within less than about 17%.
    outliers_for_a_change: int | None = 3  # This many in a row, all on one side, mean that the rates have changed.


_RECENT = Memory()


class _Innovation(NamedTuple):
    """How one observation differs from its prediction."""

    error: float  # This is the logarithm of observed over predicted.
    noise: float  # This is the variance of the observation alone.
    variance: float  # This is the variance of the error: the noise, and the uncertainty of the rates.
    covariances: list[float]  # These say how each rate varies with the prediction.


class Fit:
    def __init__(
        self,
        priors: Sequence[float],
        jitter: float,
        vagueness: Sequence[float] | None = None,
        memory: Memory = _RECENT,
        shared_variance: float = _SHARED_VARIANCE,
    ) -> None:
        """`jitter` is the error that even the smallest total has, in the total's unit.

        `vagueness` multiplies the variance of each rate's prior. With a `shared_variance` of 0, what is learned about
        one rate says nothing about the others.
        """
        self.rates = list(priors)
        self.observations = 0
        self._priors = priors
        self._own_variances = [_OWN_VARIANCE * factor for factor in vagueness or [1.0] * len(priors)]
        self._shared_variance = shared_variance
        self._jitter = jitter
        self._memory = memory
        self._noise = _RECENT.min_noise
        self.reset_covariance()

    def predict(self, amounts: Sequence[float]) -> float:
        total: float = sum(map(mul, self.rates, amounts))
        return total

    def observe(self, amounts: Sequence[float], total: float) -> None:
        self.observations += 1
        unadjusted = self._innovation(amounts, total)
        innovation = unadjusted
        if innovation.error**2 <= _THREE_SIGMA * innovation.variance:
            self._outliers.clear()
        elif self._confirms_a_change(innovation):
            self.reset_covariance()
            innovation = self._innovation(amounts, total)
        else:
            capped_error = min(_MAX_STEP, sqrt(_THREE_SIGMA * innovation.variance))
            innovation = innovation._replace(error=copysign(capped_error, innovation.error))
        self._learn_noise(unadjusted)

        self._step(innovation)
        for _ in range(_MAX_STEPS - 1):
            if abs(innovation.error) <= _MAX_STEP:
                break
            innovation = self._innovation(amounts, total)
            self._step(innovation)
        self._shrink_covariance(innovation)

    def start_from(self, rates: Sequence[float], observations: int = 0) -> None:
        """Replaces the present guess, and leaves it as uncertain as it was."""
        self.rates = list(rates)
        self.observations = observations

    def confirm(self, total: float) -> None:
        """Keeps the rates, and trusts each as if it alone had once added up to this total."""
        for index, rate in enumerate(self.rates):
            amounts = [0.0] * len(self.rates)
            amounts[index] = total / rate
            self._shrink_covariance(self._innovation(amounts, total))

    def reset_covariance(self) -> None:
        """Keeps the rates, but lets the next observations overrule them."""
        self._outliers: list[float] = []  # These are the errors of the latest observations, if they were outliers.
        size = len(self.rates)
        self._covariance = [[self._shared_variance] * size for _ in range(size)]
        for index, row in enumerate(self._covariance):
            row[index] += self._own_variances[index]

    def _innovation(self, amounts: Sequence[float], total: float) -> _Innovation:
        predicted = self.predict(amounts) + self._jitter
        shares = [rate * amount / predicted for rate, amount in zip(self.rates, amounts, strict=True)]
        covariances = [sum(map(mul, row, shares)) for row in self._covariance]
        noise = self._noise + (self._jitter / predicted) ** 2
        return _Innovation(
            error=log(total + self._jitter) - log(predicted),
            noise=noise,
            variance=sum(map(mul, covariances, shares)) + noise,
            covariances=covariances,
        )

    def _learn_noise(self, innovation: _Innovation) -> None:
        squared_error = min(innovation.error**2, _THREE_SIGMA * innovation.noise)
        unexplained = squared_error * innovation.noise / innovation.variance
        self._noise = max(self._memory.min_noise, self._noise + _NOISE_WEIGHT * (unexplained - self._noise))

    def _confirms_a_change(self, outlier: _Innovation) -> bool:
        """Counts an outlier. One or two may be chance, such as a cache miss. Several on one side are a change."""
        self._outliers = [error for error in self._outliers if error * outlier.error > 0]
        self._outliers.append(outlier.error)
        return len(self._outliers) == self._memory.outliers_for_a_change

    def _step(self, innovation: _Innovation) -> None:
        step = max(-_MAX_STEP, min(_MAX_STEP, innovation.error)) / innovation.variance
        for index, prior in enumerate(self._priors):
            rate = self.rates[index] * exp(innovation.covariances[index] * step)
            self.rates[index] = max(prior / _MAX_FACTOR, min(prior * _MAX_FACTOR, rate))

    def _shrink_covariance(self, innovation: _Innovation) -> None:
        covariances = innovation.covariances
        for index, row in enumerate(self._covariance):
            gain = covariances[index] / innovation.variance
            row[:] = [value - gain * covariance for value, covariance in zip(row, covariances, strict=True)]
            if row[index] < _OWN_VARIANCE:
                row[index] += self._memory.drift
