"""The figures of one target, from its measurements."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from math import ceil, floor

import numpy as np
from msgspec import Struct
from msgspec.structs import asdict

from loadtests.analysis.pacing import Pacing
from loadtests.records.measurement import Measurement
from loadtests.records.run import Stage
from loadtests.workload.profile import Objective

TIMES = ("ttft", "first_answer", "tpot", "gap", "e2e", "queue")
MEDIAN = 50
TAIL_PERCENTILES = (90, 95, 99)
SIGNIFICANCE = 0.05

Row = dict[str, float | None]  # These are figures by the names that summaries and thresholds use.


class Figures(Struct):
    """Times are those of successful requests. Failures count against goodput and `good_share`."""

    requests: int
    failed: int
    error_rate: float | None
    good_share: float | None
    requests_per_s: float | None
    goodput_per_s: float | None
    output_tokens_per_s: float | None
    mean_prompt_tokens: float | None
    mean_output_tokens: float | None
    times: Row  # Its names are like `ttft_p95_s`.
    prompt_tokens_per_s: float | None
    cache_hit_rate: float | None  # This is the share of prompt tokens that the engine says it had cached.
    errors: dict[str, int]  # The most common comes first.

    def row(self) -> Row:
        row = asdict(self)
        del row["times"]
        del row["errors"]
        return row | self.times


def figures(
    stages: Sequence[Stage], measurements: Sequence[Measurement], pacing: Pacing, objective: Objective
) -> Figures:
    succeeded = [each for each in measurements if each.ok]
    errors = [each.error or "unknown" for each in measurements if not each.ok]
    good = sum(is_good(each, objective) for each in measurements)
    prompt_tokens = [each.prompt_tokens for each in succeeded if each.prompt_tokens is not None]
    output_tokens = [each.output_tokens for each in succeeded if each.output_tokens is not None]
    all_have_usage = len(output_tokens) == len(succeeded)
    seconds = elapsed_s(stages, measurements)
    return Figures(
        requests=len(measurements),
        failed=len(errors),
        error_rate=_ratio(len(errors), len(measurements)),
        good_share=_ratio(good, len(measurements)),
        requests_per_s=_ratio(len(succeeded), seconds),
        goodput_per_s=_ratio(good, seconds),
        output_tokens_per_s=_ratio(sum(output_tokens), seconds) if all_have_usage else None,
        mean_prompt_tokens=_mean(prompt_tokens),
        mean_output_tokens=_mean(output_tokens),
        times=_times(succeeded, pacing),
        prompt_tokens_per_s=_ratio(sum(prompt_tokens), seconds) if len(prompt_tokens) == len(succeeded) else None,
        cache_hit_rate=_cache_hit_rate(succeeded),
        errors=dict(Counter(errors).most_common()),
    )


def _cache_hit_rate(succeeded: Sequence[Measurement]) -> float | None:
    """Some engines leave the count out when it is zero, so one reply that has it stands for all."""
    cached_tokens = [each.cached_tokens for each in succeeded if each.cached_tokens is not None]
    if not cached_tokens:
        return None
    return _ratio(sum(cached_tokens), sum(each.prompt_tokens or 0 for each in succeeded))


def _times(measurements: Sequence[Measurement], pacing: Pacing) -> Row:
    row: Row = {}
    for time in TIMES:
        counts = pacing.gaps_s if time == "gap" else Counter(samples(measurements, time))
        distribution = Distribution(counts)
        row[f"{time}_mean_s"] = distribution.mean()
        for rank in (MEDIAN, *TAIL_PERCENTILES):
            row[f"{time}_p{rank}_s"] = distribution.percentile(rank)
    return row


def samples(measurements: Iterable[Measurement], time: str) -> list[float]:
    """The successful requests' values of one of `TIMES`, other than the gaps."""
    values = (getattr(measurement, f"{time}_s") for measurement in measurements if measurement.ok)
    return [value for value in values if value is not None]


class Distribution:
    """A sample, given as the number of times that each value occurs."""

    def __init__(self, counts: Mapping[float, int]) -> None:
        values = sorted(counts)
        self._values = np.array(values)
        self._counts = np.array([counts[value] for value in values])
        self._size = int(self._counts.sum())

    def mean(self) -> float | None:
        return _ratio(float(self._values @ self._counts), self._size)

    def percentile(self, rank: int) -> float | None:
        """Interpolates linearly. None means that the sample is too small for this rank.

        A tail percentile needs a sample whose largest value is above the true one with 95% confidence: 29 values for
        p90, 59 for p95 and 299 for p99.
        """
        if not self._size:
            return None
        if rank > MEDIAN and not can_show(self._size, rank / 100):
            return None
        position = (self._size - 1) * rank / 100
        neighbours = np.searchsorted(self._counts.cumsum(), [floor(position), ceil(position)], side="right")
        below, above = self._values[neighbours]
        return float(below + (above - below) * (position % 1))


def can_show(count: int, share: float) -> bool:
    """Whether so many samples, all within a limit, show with 95% confidence that `share` of all are."""
    return bool(share**count <= SIGNIFICANCE)


def is_good(measurement: Measurement, objective: Objective) -> bool:
    if objective.tpot_s and measurement.output_tokens is None:  # Without usage, its time per token is unknown.
        return False
    return (
        measurement.ok
        and _is_within(measurement.ttft_s, objective.ttft_s)
        and _is_within(measurement.tpot_s, objective.tpot_s)
        and _is_within(measurement.e2e_s, objective.e2e_s)
    )


def _is_within(value: float | None, limit: float | None) -> bool:
    return value is None or limit is None or value <= limit


def elapsed_s(stages: Sequence[Stage], measurements: Iterable[Measurement]) -> float:
    """Each stage lasts until its arrivals are over and its last request has ended."""
    ends_s = {stage.index: stage.duration_s if stage.complete else 0.0 for stage in stages}
    for measurement in measurements:
        ends_s[measurement.stage] = max(ends_s[measurement.stage], measurement.offset_s + measurement.e2e_s)
    return sum(ends_s.values())


def _mean(values: Sequence[float]) -> float | None:
    return _ratio(sum(values), len(values))


def _ratio(amount: float, over: float) -> float | None:
    return amount / over if over else None
