"""Teaches targets their speeds before their first request, from a benchmark's samples or from an earlier run."""

from collections.abc import Iterable, Mapping, Sequence
from math import inf

from gateway.routing.catalog.specs import TargetSpec
from gateway.routing.catalog.target import Target
from gateway.stored.calibration import MeasuredTarget
from gateway.stored.speeds import LearnedSpeed, SavedSpeed
from gateway.wire.urls import is_same_server

NOTHING_SAVED: Mapping[str, SavedSpeed] = {}


def calibrate(
    targets: Iterable[Target],
    measurements: Sequence[MeasuredTarget],
    now: float,
    saved: Mapping[str, SavedSpeed] = NOTHING_SAVED,
    wall_time: float = 0.0,
) -> None:
    """A target that has already learned something keeps what it knows. A benchmark corrects a saved speed.

    `wall_time` is the same moment as `now`, in seconds since the epoch. It tells the age of the saved speeds.
    """
    for target in targets:
        if target.state.speed.observations:
            continue
        if speed := saved.get(target.spec.engine_id):
            target.state.recalled(now, speed.learned, age_s=max(0.0, wall_time - speed.saved_at))
        for measured in measurements:
            if measured.samples and is_measurement_of(measured, target.spec):
                target.state.calibrated(now, measured.samples)


def learned_speeds(targets: Iterable[Target]) -> dict[str, LearnedSpeed]:
    """They are by engine. Of two targets on one, the fresher counts."""
    measured = [target for target in targets if target.state.speed.observations and _measured_at(target) > -inf]
    return {target.spec.engine_id: target.state.speed.as_learned() for target in sorted(measured, key=_measured_at)}


def is_measurement_of(measured: MeasuredTarget, spec: TargetSpec) -> bool:
    """A benchmark through a gateway names the target. One of a bare server gives its URL and served name."""
    if measured.url is None:
        return (measured.model, measured.variant, measured.backend) == spec.id
    url = spec.backend.url
    return url is not None and measured.served_name == spec.served_name and is_same_server(url, measured.url)


def _measured_at(target: Target) -> float:
    return target.state.speed.measured_at
