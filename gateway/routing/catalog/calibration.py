"""Teaches targets their speeds before their first request, from a benchmark's samples or from an earlier run."""

from collections.abc import Iterable, Sequence
from math import inf

from gateway.routing.catalog.specs import TargetSpec
from gateway.routing.catalog.target import Target
from gateway.stored.calibration import MeasuredTarget
from gateway.wire.urls import is_same_server


def calibrate(targets: Sequence[Target], measurements: Sequence[MeasuredTarget], now: float) -> None:
    """A target that has already learned something keeps what it knows."""
    for target in targets:
        if target.state.speed.observations:
            continue
        for measured in measurements:
            if (measured.samples or measured.learned) and is_measurement_of(measured, target.spec):
                target.state.calibrated(now, measured)


def learned_speeds(targets: Iterable[Target]) -> list[MeasuredTarget]:
    """What `calibrate` needs to give the same engines their speeds again. Of two targets on one, the fresher counts."""
    measured = [target for target in targets if target.state.speed.observations and _measured_at(target) > -inf]
    speeds = {target.spec.engine_id: target.state.speed for target in sorted(measured, key=_measured_at)}
    return [MeasuredTarget(engine=engine, learned=speed.as_learned(), samples=[]) for engine, speed in speeds.items()]


def is_measurement_of(measured: MeasuredTarget, spec: TargetSpec) -> bool:
    """A benchmark through a gateway names the target. One of a bare server gives its URL and served name."""
    if measured.engine:
        return measured.engine == spec.engine_id
    if measured.url is None:
        return (measured.model, measured.variant, measured.backend) == spec.id
    url = spec.backend.url
    return url is not None and measured.served_name == spec.served_name and is_same_server(url, measured.url)


def _measured_at(target: Target) -> float:
    return target.state.speed.measured_at
