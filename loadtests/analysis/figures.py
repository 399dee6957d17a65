"""The figures of one target, from raw samples."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from msgspec import Struct

from loadtests.records.measurement import Measurement
from loadtests.records.run import Stage
from loadtests.workload.profile import Objective

TIMES = ("ttft", "first_answer", "tpot", "gap", "e2e", "queue")
PERCENTILES = (50, 90, 95, 99)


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
    times: dict[str, float | None]  # such as `ttft_p95_s`
    errors: dict[str, int]

    def row(self) -> dict[str, float | None]:
        """Every number, by the name that summaries and thresholds use."""
        return {name: getattr(self, name) for name in self.__struct_fields__[:-2]} | self.times


def percentile(samples: Sequence[float], rank: int) -> float | None:
    """By linear interpolation; none when the sample cannot support it.

    A tail percentile needs a sample whose largest value is above the true one with 95% confidence: 29 values for p90,
    59 for p95 and 299 for p99.
    """
    if not samples or (rank > 50 and not can_show(len(samples), rank / 100)):
        return None
    return float(np.percentile(samples, rank))


def can_show(count: int, share: float) -> bool:
    """Whether so many samples, all within a limit, show with 95% confidence that `share` of all are."""
    return bool(share**count <= 0.05)


def samples(records: Iterable[Measurement], time: str) -> list[float]:
    if time == "gap":
        return [gap for record in records if record.ok for gap in record.gaps_s]
    return [value for record in records if record.ok and (value := getattr(record, f"{time}_s")) is not None]


def is_good(record: Measurement, objective: Objective) -> bool:
    if objective.tpot_s and record.output_tokens is None:  # without usage it cannot be shown to be
        return False
    pairs = (record.ttft_s, objective.ttft_s), (record.tpot_s, objective.tpot_s), (record.e2e_s, objective.e2e_s)
    return record.ok and all(value <= limit for value, limit in pairs if value is not None and limit)


def objective_holds(records: Sequence[Measurement], objective: Objective) -> bool:
    return bool(records) and sum(is_good(record, objective) for record in records) / len(records) >= objective.share


def elapsed_s(stages: Sequence[Stage], records: Iterable[Measurement]) -> float:
    """Each stage lasts until its arrivals are over and its last request has ended."""
    ends = {stage.index: stage.duration_s if stage.complete else 0.0 for stage in stages}
    for record in records:
        ends[record.stage] = max(ends[record.stage], record.offset_s + record.e2e_s)
    return sum(ends.values())


def figures(stages: Sequence[Stage], records: Sequence[Measurement], objective: Objective) -> Figures:
    succeeded = [record for record in records if record.ok]
    good = sum(is_good(record, objective) for record in records)
    prompts = [record.prompt_tokens for record in succeeded if record.prompt_tokens is not None]
    outputs = [record.output_tokens for record in succeeded if record.output_tokens is not None]
    seconds = elapsed_s(stages, records)
    times: dict[str, float | None] = {}
    for time in TIMES:
        values = samples(succeeded, time)
        times[f"{time}_mean_s"] = _ratio(sum(values), len(values))
        times |= {f"{time}_p{rank}_s": percentile(values, rank) for rank in PERCENTILES}
    return Figures(
        requests=len(records),
        failed=len(records) - len(succeeded),
        error_rate=_ratio(len(records) - len(succeeded), len(records)),
        good_share=_ratio(good, len(records)),
        requests_per_s=_ratio(len(succeeded), seconds),
        goodput_per_s=_ratio(good, seconds),
        output_tokens_per_s=_ratio(sum(outputs), seconds) if len(outputs) == len(succeeded) else None,
        mean_prompt_tokens=_ratio(sum(prompts), len(prompts)),
        mean_output_tokens=_ratio(sum(outputs), len(outputs)),
        times=times,
        errors=dict(Counter(record.error or "unknown" for record in records if not record.ok).most_common()),
    )


def _ratio(amount: float, over: float) -> float | None:
    return amount / over if over else None
