"""Sharpens a backend's rates on a whole request log.

The router learns from its last hundred or so replies, and is content with a tenth of error. Near capacity, that much
error can double a predicted wait. A log tells what ran beside each request, so all its requests can be fitted at once.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gateway.routing.prediction.work import Rates, Work
from gateway.stored.request_log import LoggedArrival
from planner.fleet import PlannedBackend, PlannedFleet
from planner.traffic import Arrival, Traffic

Column = NDArray[np.float64]

_MIN_REQUESTS = 20
_MIN_TIMED_SHARE = 0.9  # Only a stream shows when its prefill ended, and the others' work is missing from the fit.
_MAX_DISAGREEMENT = 1.5  # Past this factor, the log is not of the engine as it is now.
_MIN_NOISE = 0.03  # No stretch of time is trusted to within less than this share.
_JITTER_S = 0.01
_MAX_ERROR = 2.0  # A stretch counts as at most this much longer than explained, because a model may have been loading.
_ROUNDS = 20


def refitted(fleet: PlannedFleet, traffic: Traffic) -> PlannedFleet:
    served = defaultdict(list)
    for arrival in traffic.arrivals:
        if arrival.logged.outcome in ("ok", "cancelled"):
            served[arrival.logged.backend].append(arrival)

    backends = []
    notices = list(fleet.notices)
    for backend in fleet.backends:
        sharpened, factor = _refitted_backend(backend, served[backend.name])
        backends.append(sharpened)
        if factor:
            notices.append(
                f"In the log, {backend.name} took {factor:.2g} times as long as its known speed explains. "
                "The plan goes by the known speed."
            )
    return replace(fleet, backends=backends, notices=notices)


def _refitted_backend(backend: PlannedBackend, arrivals: Sequence[Arrival]) -> tuple[PlannedBackend, float | None]:
    """Also returns the factor by which the log disagrees with the rates, if that is too much to refit them."""
    timed = [arrival for arrival in arrivals if _is_fully_logged(arrival.logged)]
    variants = {(arrival.logged.model, arrival.logged.variant) for arrival in arrivals}
    if len(variants) != 1 or len(timed) < max(_MIN_REQUESTS, _MIN_TIMED_SHARE * len(arrivals)):
        return backend, None
    target = next((one for one in backend.targets if (one.id.model, one.id.variant) in variants), None)
    if target is None or target.rates is None:
        return backend, None

    history = _History(timed, backend.slots)
    work, seconds = history.stretches()
    if not len(seconds):
        return backend, None
    factor = float(seconds.sum() / (work @ target.rates).sum())
    if not 1 / _MAX_DISAGREEMENT < factor < _MAX_DISAGREEMENT:
        return backend, factor
    sharpened = replace(
        target,
        rates=_fitted(target.rates, work, seconds),
        largest_batch=max(target.largest_batch, history.largest_batch),
        longest_prompt_tokens=max(target.longest_prompt_tokens, *(arrival.prompt_tokens for arrival in timed)),
    )
    return replace(backend, targets=[sharpened if one is target else one for one in backend.targets]), None


def _is_fully_logged(logged: LoggedArrival) -> bool:
    return all((logged.ttft_s, logged.e2e_s, logged.prompt_tokens, logged.output_tokens))


class _History:
    """What one engine did. Each column has a row for each request, in the order of their first tokens."""

    def __init__(self, arrivals: Sequence[Arrival], slots: int | None) -> None:
        origin = arrivals[0].at_s
        table = np.array([_row_of(arrival, origin) for arrival in arrivals], dtype=float)
        self._sent, self._first, self._end, prompt, cached, output = table[table[:, 1].argsort()].T
        self._slots = slots
        self._steps = output - 1
        self._context = prompt + output / 2
        self._uncached = np.maximum(1, prompt - cached)
        self._pairs = self._uncached * (prompt - self._uncached / 2)
        self._ones = np.ones_like(prompt)

    @property
    def largest_batch(self) -> int:
        return int(self._open_at(self._first, self._first, self._end, self._ones).max())

    def stretches(self) -> tuple[Column, Column]:
        """The work in each stretch of time that can be told apart, and its seconds."""
        work, seconds = zip(self._starts(), self._decodes(), strict=True)
        return np.concatenate(work), np.concatenate(seconds)

    def _starts(self) -> tuple[Column, Column]:
        """Of the requests that found a free slot and no other prompt waiting, the time to the first token."""
        batch = self._open_at(self._sent, self._first, self._end, self._ones)
        steps = np.where(batch > 0, 0.5, 0.0)  # It arrives in the middle of a step.
        work = _work(
            calls=self._ones,
            prefill_tokens=self._uncached,
            attention_pairs=self._pairs,
            steps=steps,
            sequence_steps=steps * batch,
            context_steps=steps * self._open_at(self._sent, self._first, self._end, self._context),
            requests_ahead=batch * (self._slots is None),
        )
        is_alone = self._open_at(self._sent, self._sent, self._first, self._ones) == 1
        is_clear = is_alone & (batch < (self._slots or np.inf))
        return work[is_clear], (self._first - self._sent)[is_clear]

    def _decodes(self) -> tuple[Column, Column]:
        seconds = self._end - self._first
        steps_per_s = self._steps / np.maximum(seconds, 1e-6)
        work = _work(
            prefill_tokens=self._prefilled_while_decoding(self._uncached),
            attention_pairs=self._prefilled_while_decoding(self._pairs),
            steps=self._steps,
            sequence_steps=steps_per_s * self._integral_while_decoding(self._ones),
            context_steps=steps_per_s * self._integral_while_decoding(self._context),
        )
        has_steps = (self._steps > 0) & (seconds > 0)
        return work[has_steps], seconds[has_steps]

    def _prefilled_while_decoding(self, amounts: Column) -> Column:
        return _sum_until(self._end, self._first, amounts) - np.cumsum(amounts)

    def _integral_while_decoding(self, amounts: Column) -> Column:
        """For each request, the batch's sum of `amounts`, integrated over the time in which it decoded."""
        times = np.sort(np.concatenate([self._first, self._end]))
        levels = self._open_at(times, self._first, self._end, amounts)
        integral = np.concatenate([[0], np.cumsum(levels[:-1] * np.diff(times))])
        meanwhile: Column = np.interp(self._end, times, integral) - np.interp(self._first, times, integral)
        return meanwhile

    @staticmethod
    def _open_at(times: Column, begins: Column, ends: Column, amounts: Column) -> Column:
        """At each of the times, the sum of `amounts` over the requests that had begun and not ended."""
        return _sum_until(times, begins, amounts) - _sum_until(times, ends, amounts)


def _row_of(arrival: Arrival, origin: float) -> tuple[float, ...]:
    logged = arrival.logged
    at_s = arrival.at_s - origin
    cached_tokens = arrival.shared_tokens if logged.cached_tokens is None else logged.cached_tokens
    times = (at_s + logged.queue_s, at_s + (logged.ttft_s or 0), at_s + (logged.e2e_s or 0))
    return (*times, arrival.prompt_tokens, cached_tokens, arrival.output_tokens)


def _sum_until(times: Column, events: Column, amounts: Column) -> Column:
    order = events.argsort(kind="stable")
    sums: Column = np.concatenate([[0], np.cumsum(amounts[order])])
    return sums[np.searchsorted(events[order], times, side="right")]


def _work(**columns: Column) -> Column:
    """A row of `Work` for each request."""
    nothing = np.zeros_like(columns["steps"])
    return np.column_stack([columns.get(kind, nothing) for kind in Work._fields])


def _fitted(known: Rates, work: Column, seconds: Column) -> Rates:
    """Gauss-Newton steps on the rates' logarithms. Each known rate is trusted to within a factor of e."""
    shift = np.zeros(len(known))
    for _ in range(_ROUNDS):
        parts = work * (np.array(known) * np.exp(shift))
        predicted = parts.sum(axis=1) + _JITTER_S
        errors = np.minimum(_MAX_ERROR, (seconds + _JITTER_S) / predicted - 1)
        noise = max(_MIN_NOISE, errors.std())
        errors /= noise
        slopes = parts / predicted[:, None] / noise
        step = np.linalg.solve(slopes.T @ slopes + np.eye(len(known)), slopes.T @ errors - shift)
        shift += step / max(1.0, np.abs(step).max())
    return Rates._make((np.array(known) * np.exp(shift)).tolist())
