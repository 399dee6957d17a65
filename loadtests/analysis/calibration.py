"""Samples of each target's speed, from which a gateway routes well before it has seen any traffic."""

from collections import defaultdict
from dataclasses import asdict, dataclass
from typing import NamedTuple

import numpy as np

from gateway.stored.calibration import MeasuredTarget, Sample
from loadtests.client.http import server_urls
from loadtests.records.measurement import Measurement
from loadtests.records.run import BenchTarget, Run

MAX_SAMPLES = 200  # The limit applies to each target.


@dataclass(frozen=True)
class _ServedBy:
    """The fields that name a `MeasuredTarget`."""

    model: str | None = None
    variant: str | None = None
    backend: str | None = None
    url: str | None = None
    served_name: str | None = None


class _Timeline(NamedTuple):
    """When a request reached its backend, got its first token and ended, in seconds into its stage."""

    sent_s: float
    first_token_s: float
    end_s: float


class _BackendActivity:
    """All the requests that one backend had in one stage."""

    def __init__(self, measurements: list[Measurement]) -> None:
        timelines = [_timeline(measurement) for measurement in measurements]
        self._sent_s = np.array([timeline.sent_s for timeline in timelines])
        self._first_token_s = np.array([timeline.first_token_s for timeline in timelines])
        self._end_s = np.array([timeline.end_s for timeline in timelines])

    def mean_open(self, start_s: float, end_s: float) -> float:
        """The mean number of open requests over a period, which may be an instant."""
        if end_s <= start_s:
            return float(np.count_nonzero((self._sent_s <= end_s) & (self._end_s >= end_s)))
        overlaps_s = np.minimum(self._end_s, end_s) - np.maximum(self._sent_s, start_s)
        return float(overlaps_s.clip(min=0).sum() / (end_s - start_s))

    def awaiting_first_token(self, at_s: float) -> int:
        return int(np.count_nonzero((self._sent_s < at_s) & (self._first_token_s > at_s)))


def measured_targets(run: Run, measurements: list[Measurement]) -> list[MeasuredTarget]:
    """Speeds belong to one setting of an engine, so a run that varied its settings has none to teach."""
    targets = {target.name: target for target in run.targets}
    usable: dict[_ServedBy, list[Measurement]] = defaultdict(list)
    by_stage_and_backend: dict[tuple[int, str | None], list[Measurement]] = defaultdict(list)
    for measurement in sorted(measurements, key=lambda each: (each.stage, each.offset_s)):
        by_stage_and_backend[measurement.stage, measurement.backend].append(measurement)
        if _shows_speed(measurement):
            usable[_served_by(measurement, targets[measurement.target])].append(measurement)

    activity = {key: _BackendActivity(group) for key, group in by_stage_and_backend.items()}
    measured = []
    for served_by, group in usable.items():
        samples = [_sample(each, activity[each.stage, each.backend]) for each in _evenly_spaced(group)]
        measured.append(MeasuredTarget(**asdict(served_by), samples=samples))
    return measured


def _shows_speed(measurement: Measurement) -> bool:
    has_token_counts = bool(measurement.prompt_tokens and measurement.output_tokens)
    return measurement.ok and has_token_counts and not measurement.warmup and not measurement.settings


def _served_by(measurement: Measurement, target: BenchTarget) -> _ServedBy:
    if target.gateway:
        return _ServedBy(model=measurement.model, variant=measurement.variant, backend=measurement.backend)
    return _ServedBy(url=server_urls(target.url).root, served_name=target.model)


def _evenly_spaced(measurements: list[Measurement]) -> list[Measurement]:
    count = min(len(measurements), MAX_SAMPLES)
    return [measurements[index] for index in np.linspace(0, len(measurements) - 1, count, dtype=int)]


def _timeline(measurement: Measurement) -> _Timeline:
    first_token_s = measurement.e2e_s if measurement.ttft_s is None else measurement.ttft_s
    sent_s = min(measurement.lag_s + (measurement.queue_s or 0), first_token_s)
    due_s = measurement.offset_s
    return _Timeline(due_s + sent_s, due_s + first_token_s, due_s + measurement.e2e_s)


def _sample(measurement: Measurement, activity: _BackendActivity) -> Sample:
    timeline = _timeline(measurement)
    return Sample(
        prompt_tokens=measurement.prompt_tokens or 0,
        cached_tokens=measurement.cached_tokens or 0,
        output_tokens=measurement.output_tokens or 0,
        concurrency=round(activity.mean_open(timeline.first_token_s, timeline.end_s), 2),
        ahead=activity.awaiting_first_token(timeline.sent_s),
        ttft_s=round(timeline.first_token_s - timeline.sent_s, 6),
        tpot_s=measurement.tpot_s,
    )
