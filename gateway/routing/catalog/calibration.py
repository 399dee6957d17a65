"""Teaches targets their speeds from a benchmark's samples, before their first request."""

from collections.abc import Sequence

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
            if measured.samples and is_measurement_of(measured, target.spec):
                target.state.calibrated(now, measured.samples)


def is_measurement_of(measured: MeasuredTarget, spec: TargetSpec) -> bool:
    """A benchmark through a gateway names the target. One of a bare server gives its URL and served name."""
    if measured.url is None:
        return (measured.model, measured.variant, measured.backend) == spec.id
    url = spec.backend.url
    return url is not None and measured.served_name == spec.served_name and is_same_server(url, measured.url)
