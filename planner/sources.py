"""Learns of a fleet from a running gateway's status, or from a config and its calibration. No engine is called."""

from collections import defaultdict
from collections.abc import Sequence

from gateway.config.schema import Config, ModelConfig, Routing
from gateway.errors import ConfigError
from gateway.routing.catalog.backend import RoutedBackend
from gateway.routing.catalog.calibration import calibrate
from gateway.routing.catalog.catalog import Catalog
from gateway.routing.catalog.specs import TargetId
from gateway.routing.catalog.target import Target
from gateway.routing.job import Tenant, tenants_of
from gateway.routing.prediction.work import Rates
from gateway.stored.calibration import MeasuredTarget
from gateway.stored.status import BackendStatus, FleetStatus, Health, RoutingRules, TargetStatus
from gateway.wire.request import Request
from gateway.wire.urls import is_same_server
from planner.fleet import PlannedBackend, PlannedFleet, PlannedTarget
from planner.schedule import usual_schedule

_NO_RULES = RoutingRules(queue_timeout_s=Routing().queue_timeout_s, aliases_by_model={}, fallbacks_by_model={}, keys={})


def fleet_from_status(status: FleetStatus) -> PlannedFleet:
    """Raises ConfigError."""
    serving = [backend for backend in status.backends if backend.up and backend.state is not Health.DRAINED]
    left_out = [f"{one.name} is {one.state}, so it is left out." for one in status.backends if one not in serving]
    notices = left_out + _on_turns([one.name for one in serving if one.lifecycle and one.lifecycle.group])
    if status.rules is None:
        notices.append("Aliases, fallbacks and the keys' shares and limits are left out. An admin key would get them.")
    rules = status.rules or _NO_RULES
    routing = {"policy": status.policy, "max_queue": status.max_queue, "queue_timeout_s": rules.queue_timeout_s}
    return PlannedFleet(
        backends=[_reported_backend(backend) for backend in serving],
        routing=Routing.model_validate(routing),
        models={
            name: ModelConfig(
                min_quality=floor,
                aliases=rules.aliases_by_model.get(name, []),
                fallbacks=rules.fallbacks_by_model.get(name, []),
            )
            for name, floor in status.min_quality_by_model.items()
        },
        tenants={name: Tenant(name, key.share, key.max_concurrency) for name, key in rules.keys.items()},
        notices=notices,
    )


def _reported_backend(backend: BackendStatus) -> PlannedBackend:
    return PlannedBackend(
        name=backend.name,
        role=backend.role,
        max_concurrency=backend.limit if backend.limit_source == "config" else None,
        slots=backend.slots,
        cache_tokens=backend.engine.cache_tokens if backend.engine else None,
        schedule=usual_schedule(backend.kind),
        targets=[_reported_target(target, backend.name) for target in backend.targets if target.up],
    )


def _reported_target(target: TargetStatus, backend: str) -> PlannedTarget:
    speed = target.speed
    if speed and speed.rates.keys() != set(Rates._fields):
        raise ConfigError("The gateway is another version of Paceline, whose speeds this one cannot use.")
    return PlannedTarget(
        id=TargetId(target.model, target.variant, backend),
        checkpoint=target.checkpoint,
        context=target.context,
        quality=target.quality,
        rates=Rates(**speed.rates) if speed else None,
        largest_batch=speed.largest_batch if speed else 0,
        longest_prompt_tokens=speed.longest_prompt_tokens if speed else 0,
    )


class _Unasked:
    """The traits of an engine that gets no request."""

    streams_only = False

    def objection(self, request: Request) -> None:
        return None


def fleet_from_config(config: Config, measurements: Sequence[MeasuredTarget]) -> PlannedFleet:
    catalog = Catalog(config, {name: _Unasked() for name, backend in config.backends.items() if backend.enabled})
    catalog = catalog.with_listings(_measured_models(catalog, measurements), catalog)
    calibrate(catalog.targets, measurements, now=0.0)
    return PlannedFleet(
        backends=[_configured_backend(backend) for backend in catalog.backends.values()],
        routing=config.routing,
        models=catalog.models,
        tenants={tenant.name: tenant for tenant in tenants_of(config.server.api_keys)},
        notices=_on_turns([name for name, one in catalog.backends.items() if _is_in_a_group(one)]),
    )


def _is_in_a_group(backend: RoutedBackend) -> bool:
    lifecycle = backend.state.lifecycle
    return lifecycle is not None and lifecycle.settings.group is not None


def _on_turns(names: Sequence[str]) -> list[str]:
    return [f"{', '.join(names)} take turns, but the plan has them all running, so it is too hopeful."] if names else []


def _measured_models(catalog: Catalog, measurements: Sequence[MeasuredTarget]) -> dict[str, list[str]]:
    """A backend that discovers its models is taken to list those that were measured on it."""
    names: dict[str, dict[str, None]] = defaultdict(dict)  # Each is a set that keeps its order.
    for backend in catalog.backends.values():
        spec = backend.spec
        for measured in measurements:
            if measured.model and measured.backend == spec.name:
                names[spec.name][measured.model] = None
            elif measured.served_name and measured.url and spec.url and is_same_server(spec.url, measured.url):
                names[spec.name][measured.served_name] = None
    return {backend: list(listed) for backend, listed in names.items()}


def _configured_backend(backend: RoutedBackend) -> PlannedBackend:
    settings = backend.spec.settings
    return PlannedBackend(
        name=backend.spec.name,
        role=settings.role,
        max_concurrency=settings.max_concurrency,
        slots=settings.slots if settings.kind == "openvino" else settings.max_concurrency,
        cache_tokens=settings.cache_tokens if settings.kind == "openvino" else None,
        schedule=usual_schedule(settings.kind),
        targets=[_calibrated_target(target) for target in backend.targets],
    )


def _calibrated_target(target: Target) -> PlannedTarget:
    speed = target.state.speed
    return PlannedTarget(
        id=target.id,
        checkpoint=target.spec.checkpoint,
        context=target.context,
        quality=target.spec.quality.recovery,
        rates=speed.rates if speed.observations else None,
        largest_batch=round(speed.largest_batch),
        longest_prompt_tokens=round(speed.longest_prompt_tokens),
    )
