"""Works out from a request log what one engine was doing during each stretch of a request's time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gateway.routing.prediction.work import Work
from planner.schedule import Decoding, Schedule
from planner.traffic import Arrival

Column = NDArray[np.float64]

_SAME_PASS_S = 0.002  # Tokens that reach the gateway this close together came from one pass of the engine.


class _Served(NamedTuple):
    sent_s: float
    first_token_s: float
    last_token_s: float
    prompt_tokens: float
    cached_tokens: float
    output_tokens: float


class History:
    """Each column has a row for each request, in the order of their first tokens."""

    def __init__(self, arrivals: Sequence[Arrival], slots: int | None) -> None:
        origin = arrivals[0].at_s
        rows = sorted((_row_of(arrival, origin) for arrival in arrivals), key=lambda row: row.first_token_s)
        self._sent, self._first, self._end, prompt, cached, output = np.array(rows, dtype=float).T
        self._slots = slots
        self._steps = output - 1
        self._context = prompt + output / 2
        self._uncached = np.maximum(1, prompt - cached)
        self._pairs = self._uncached * (prompt - self._uncached / 2)
        self._ones = np.ones_like(prompt)

    @property
    def largest_batch(self) -> int:
        return int(self._open_at(self._first, self._first, self._end, self._ones).max())

    def stretches(self, schedule: Schedule) -> tuple[Column, Column]:
        """A row of `Work` for each stretch of time that can be told apart, and its seconds."""
        work, seconds = zip(self._starts(schedule), self._decodes(schedule), strict=True)
        return np.concatenate(work), np.concatenate(seconds)

    def _starts(self, schedule: Schedule) -> tuple[Column, Column]:
        """The time to the first token, of the requests that found a free slot and met no other prompt on their way."""
        batch = self._open_at(self._sent, self._first, self._end, self._ones)
        steps = np.where(batch > 0, 0.5, 0.0)  # It arrives in the middle of a step.
        chunks = np.ceil(self._uncached / schedule.chunk_tokens)
        if schedule.decoding is Decoding.WITH_EACH_CHUNK:
            steps += chunks
        elif schedule.decoding is Decoding.BETWEEN_CHUNKS:
            steps += np.where(batch > 0, chunks - 1, 0)
        work = _work(
            calls=self._ones,
            prefill_tokens=self._uncached,
            attention_pairs=self._pairs,
            steps=steps,
            sequence_steps=steps * batch,
            context_steps=steps * self._open_at(self._sent, self._first, self._end, self._context),
            requests_ahead=batch * (self._slots is None),
        )
        prompts = _sum_until(self._first, self._sent, self._ones) - _sum_until(self._sent, self._first, self._ones)
        is_clear = (prompts == 1) & (batch < (self._slots or np.inf))
        return work[is_clear], (self._first - self._sent)[is_clear]

    def _decodes(self, schedule: Schedule) -> tuple[Column, Column]:
        """The time from the first token to the last, of the requests for which the log shows all that held them up."""
        seconds = self._end - self._first
        steps_per_s = self._steps / np.maximum(seconds, 1e-6)
        work = _work(
            calls=self._prefilled_while_decoding(self._ones) * schedule.calls_hold_up_batch,
            prefill_tokens=self._prefilled_while_decoding(self._uncached),
            attention_pairs=self._prefilled_while_decoding(self._pairs),
            steps=self._steps,
            sequence_steps=steps_per_s * self._integral_while_decoding(self._ones),
            context_steps=steps_per_s * self._integral_while_decoding(self._context),
        )
        is_clear = (self._steps > 0) & (seconds > 0)
        is_clear &= ~self._is_prefilling_after(self._first)  # The next prompt may have shared its last chunk.
        if schedule.decoding is not Decoding.AFTER_ALL_CHUNKS:
            is_clear &= ~self._is_prefilling_after(self._end)
        return work[is_clear], seconds[is_clear]

    def _is_prefilling_after(self, passes: Column) -> NDArray[np.bool_]:
        """Whether a prompt was under way as each of these passes ended. The log does not show how far it had come."""
        prompts = self._open_at(passes + _SAME_PASS_S, self._sent, self._first, self._ones)
        batch = self._open_at(passes, self._first - _SAME_PASS_S, self._end + _SAME_PASS_S, self._ones)
        return (prompts > 0) & (batch < (self._slots or np.inf))

    def _prefilled_while_decoding(self, amounts: Column) -> Column:
        """Prompts that got their first tokens from one pass were not prefilled while each other decoded."""
        by_its_end = _sum_until(self._end + _SAME_PASS_S, self._first, amounts)
        return by_its_end - _sum_until(self._first + _SAME_PASS_S, self._first, amounts)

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


def _row_of(arrival: Arrival, origin: float) -> _Served:
    logged = arrival.logged
    at_s = arrival.at_s - origin
    return _Served(
        sent_s=at_s + logged.queue_s,
        first_token_s=at_s + (logged.ttft_s or 0),
        last_token_s=at_s + (logged.e2e_s or 0),
        prompt_tokens=arrival.prompt_tokens,
        cached_tokens=arrival.shared_tokens if logged.cached_tokens is None else logged.cached_tokens,
        output_tokens=arrival.output_tokens,
    )


def _sum_until(times: Column, events: Column, amounts: Column) -> Column:
    order = events.argsort(kind="stable")
    sums: Column = np.concatenate([[0], np.cumsum(amounts[order])])
    return sums[np.searchsorted(events[order], times, side="right")]


def _work(**columns: Column) -> Column:
    """A row of `Work` for each request."""
    nothing = np.zeros_like(columns["steps"])
    return np.column_stack([columns.get(kind, nothing) for kind in Work._fields])
