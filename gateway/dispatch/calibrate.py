"""Teaches targets their speeds from calibration files, before their first request."""

import logging
import re
import time
from collections.abc import Iterable
from pathlib import Path

from gateway.dispatch.member import Member
from gateway.routing.targets import Target
from gateway.stored.calibration import MeasuredTarget, read_calibration

log = logging.getLogger(__name__)

_AS_IF_TRIED = 4  # times: a measured target needs no early trials


def calibrate(members: Iterable[Member], paths: Iterable[Path]) -> None:
    """A target that has already learned from live traffic keeps what it knows."""
    urls = {target: getattr(member.config, "url", None) for member in members for target in member.targets}
    unlearned = {target for target in urls if not target.speed.observations}
    for path, file in [(path, read_calibration(path)) for path in paths]:
        matches = [
            (measured, target) for measured in file for target in urls if _is_same(measured, target, urls[target])
        ]
        if not matches:
            log.warning("%s measures none of this config's targets.", path)
        for measured, target in matches:
            if target in unlearned and measured.samples:
                for sample in measured.samples:
                    target.speed.calibrate(sample)
                target.speed.heard_at, target.trials = time.monotonic(), _AS_IF_TRIED


def _is_same(measured: MeasuredTarget, target: Target, url: str | None) -> bool:
    if measured.url is None:
        return target.name == f"{measured.model}:{measured.variant}@{measured.backend}"
    return url is not None and _server(url) == _server(measured.url) and target.served_name == measured.served_name


def _server(url: str) -> str:
    return re.sub(r"(/engines)?(/v\d)?/*$", "", url).replace("//localhost", "//127.0.0.1")
