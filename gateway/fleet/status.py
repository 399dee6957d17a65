"""A snapshot of the fleet, for /admin/backends, `paceline status` and the gauges."""

from collections import Counter
from importlib.metadata import version
from math import inf
from typing import get_args

from gateway.routing.catalog.backend import RoutedBackend
from gateway.routing.catalog.catalog import Catalog
from gateway.routing.catalog.specs import TargetId
from gateway.routing.catalog.target import Target
from gateway.routing.health import worst_breaker
from gateway.routing.job import tenants_of
from gateway.routing.prediction.speed import Speed
from gateway.routing.router import Router
from gateway.routing.state.lifecycle import Lifecycle
from gateway.stored.request_log import Source
from gateway.stored.status import (
    BackendStatus,
    EngineStatus,
    FleetStatus,
    KeyRules,
    LifecycleStatus,
    Phase,
    RoutingRules,
    SpeedStatus,
    TargetStatus,
)
from gateway.wire.probe import Probe

VERSION = version("paceline")


def fleet_status(router: Router) -> FleetStatus:
    config = router.catalog.config
    queued = router.queued_by_model()
    inflight = router.attempts_by_target()
    return FleetStatus(
        version=VERSION,
        policy=config.routing.policy,
        queued=queued.total(),
        queued_by_model={model: queued[model] for model in router.catalog.models},
        min_quality_by_model={name: model.min_quality for name, model in router.catalog.models.items()},
        max_queue=config.routing.max_queue,
        backends=[_backend(backend, inflight, router.clock()) for backend in router.catalog.backends.values()],
    )


def routing_rules(catalog: Catalog) -> RoutingRules:
    tenants = tenants_of(catalog.config.server.api_keys)
    return RoutingRules(
        queue_timeout_s=catalog.config.routing.queue_timeout_s,
        aliases_by_model={name: model.aliases for name, model in catalog.models.items() if model.aliases},
        fallbacks_by_model={name: model.fallbacks for name, model in catalog.models.items() if model.fallbacks},
        keys={one.name: KeyRules(share=one.share, max_concurrency=one.max_concurrency) for one in tenants},
    )


def _backend(backend: RoutedBackend, inflight: Counter[TargetId], now: float) -> BackendStatus:
    settings = backend.spec.settings
    state = backend.state
    capacity = state.capacity
    lifecycle = state.lifecycle
    return BackendStatus(
        name=backend.spec.name,
        kind=backend.kind,
        role=settings.role,
        optional=settings.optional,
        up=backend.condition.is_up,
        state=backend.health(now),
        problem=backend.condition.problem or backend.failure or (lifecycle.problem if lifecycle else None),
        breaker=worst_breaker(backend.targets, now),
        inflight=len(state.ledger),
        limit=capacity.known_limit,
        limit_source=capacity.source,
        slots=None if capacity.slots == inf else int(capacity.slots),
        foreign_requests=round(capacity.foreign_requests, 1),
        slowdown=round(state.ledger.progress(now).slowdown, 2),
        engine=_engine(state.last_probe),
        requests={source: state.attempts[source] for source in get_args(Source)},
        targets=[_target(target, inflight[target.id]) for target in backend.targets],
        lifecycle=_lifecycle(lifecycle, now) if lifecycle else None,
    )


def _lifecycle(lifecycle: Lifecycle, now: float) -> LifecycleStatus:
    return LifecycleStatus(
        phase=lifecycle.phase,
        group=lifecycle.settings.group,
        starts=lifecycle.starts,
        failed_starts=lifecycle.failed_starts,
        crashes=lifecycle.crashes,
        load_s=None if lifecycle.last_load_s is None else round(lifecycle.last_load_s, 3),
        loading_s=round(lifecycle.total_s(Phase.STARTING, now), 3),
    )


def _engine(probe: Probe | None) -> EngineStatus | None:
    if probe is None or probe.load is None:
        return None
    load = probe.load
    return EngineStatus(
        running=load.running, waiting=load.waiting, cache_usage=load.cache_usage, cache_tokens=load.cache_tokens
    )


def _target(target: Target, inflight: int) -> TargetStatus:
    quality = target.spec.quality
    return TargetStatus(
        name=str(target.id),
        model=target.id.model,
        variant=target.id.variant,
        checkpoint=target.spec.checkpoint,
        up=target.is_up,
        problem=target.condition.problem or target.failure,
        cold=target.state.is_cold or not target.backend.is_serving,
        inputs=sorted(target.inputs) if target.inputs else None,
        context=target.context,
        quality=quality.recovery,
        quality_source=quality.source,
        reference=quality.reference,
        inflight=inflight,
        speed=_speed(target.state.speed),
    )


def _speed(speed: Speed) -> SpeedStatus | None:
    if not speed.observations:
        return None
    rates = speed.rates
    return SpeedStatus(
        observations=speed.observations,
        prefill_tokens_per_s=round(1 / rates.prefill_token_s, 1),
        decode_tokens_per_s=round(1 / (rates.step_s + rates.sequence_s), 2),
        step_s=round(rates.step_s, 6),
        sequence_s=round(rates.sequence_s, 6),
        rates=rates._asdict(),
        largest_batch=round(speed.largest_batch),
        longest_prompt_tokens=round(speed.longest_prompt_tokens),
    )
