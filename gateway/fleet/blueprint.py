"""What a config needs built before it can go into service. That is slow, so a reload does it in another thread."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from gateway.backends.base import Backend
from gateway.config.remote import HttpBackendConfig
from gateway.config.schema import Config
from gateway.routing.catalog.calibration import is_measurement_of
from gateway.routing.catalog.catalog import Catalog
from gateway.stored.calibration import MeasuredTarget, read_calibration

log = logging.getLogger(__name__)

CreateBackend = Callable[[Config, str], Backend]


@dataclass(frozen=True)
class Blueprint:
    backends: dict[str, Backend]
    catalog: Catalog
    measurements: list[MeasuredTarget]


def build_blueprint(
    config: Config, create: CreateBackend, in_service: Catalog | None, started: Mapping[str, Backend]
) -> Blueprint:
    """Takes over each `started` backend whose settings or command stay. It changes nothing. Raises ConfigError."""
    backends = {}
    for name, settings in config.backends.items():
        if not settings.enabled:
            continue
        earlier = in_service.config if in_service and name in started else None
        if earlier and _built_from(earlier, name) == _built_from(config, name):
            backends[name] = started[name]
        else:
            backends[name] = create(config, name)  # This also checks the settings that a kept command is to get.
            if earlier and _runs_the_same_command(earlier, config, name):
                backends[name] = started[name]
    catalog = Catalog(config, backends, in_service)
    return Blueprint(backends, catalog, _read_measurements(catalog))


def _built_from(config: Config, name: str) -> object:
    """What a `Backend` is built from. The other settings can change without new connections or a model's load."""
    settings = config.backends[name]
    unused = {"role", "optional", "health", "discover", "start", "idle_stop_s", "group"}
    unused.add("timeouts" if settings.kind == "openvino" else "max_concurrency")
    return settings.model_dump(exclude=unused), settings.is_managed, config.checkpoints_on(name)


def _runs_the_same_command(earlier: Config, config: Config, name: str) -> bool:
    one, other = earlier.backends[name], config.backends[name]
    if not (isinstance(one, HttpBackendConfig) and isinstance(other, HttpBackendConfig) and one.command):
        return False
    return one.command == other.command and one.env == other.env


def _read_measurements(catalog: Catalog) -> list[MeasuredTarget]:
    has_more_to_come = any(backend.spec.discovers for backend in catalog.backends.values())
    measurements = []
    for path in catalog.config.routing.calibration:
        in_file = read_calibration(path)
        is_used = any(is_measurement_of(measured, target.spec) for measured in in_file for target in catalog.targets)
        if not is_used and not has_more_to_come:
            log.warning("%s measures none of this config's targets.", path)
        measurements += in_file
    return measurements
