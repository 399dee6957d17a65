"""The figures of one target, from its measurements."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import asdict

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
    errors: dict[str, int]  # The most common comes first.

    def row(self) -> Row:
        row = asdict(self)
        del row["times"]
        del row["errors"]
        return row | self.times


def figures(stages: Sequence[Stage], measurements: Sequence[Measurement], objective: Objective) -> Figures:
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
        times=_times(succeeded),
        errors=dict(Counter(errors).most_common()),
    )


def _times(measurements: Sequence[Measurement]) -> Row:
    row: Row = {}
    for time in TIMES:
        values = samples(measurements, time)
        row[f"{time}_mean_s"] = _mean(values)
        for rank in (MEDIAN, *TAIL_PERCENTILES):
            row[f"{time}_p{rank}_s"] = percentile(values, rank)
    return row


def samples(measurements: Iterable[Measurement], time: str) -> list[float]:
    """The successful requests' values of one of `TIMES`."""
    values = []
    for measurement in measurements:
        if not measurement.ok:
            continue
        if time == "gap":
            values += measurement.gaps_s
        else:
            values.append(getattr(measurement, f"{time}_s"))
    return [value for value in values if value is not None]


def percentile(values: Sequence[float], rank: int) -> float | None:
    """Interpolates linearly. None means that the sample is too small for this rank.

    A tail percentile needs a sample whose largest value is above the true one with 95% confidence: 29 values for p90,
    59 for p95 and 299 for p99.
    """
    if not values:
        return None
    if rank > MEDIAN and not can_show(len(values), rank / 100):
        return None
    return float(np.percentile(values, rank))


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


def objective_holds(measurements: Sequence[Measurement], objective: Objective) -> bool:
    if not measurements:
        return False
    good = sum(is_good(measurement, objective) for measurement in measurements)
    return good / len(measurements) >= objective.share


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
