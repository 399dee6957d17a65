"""Prometheus gauges. Each scrape reads them from the same snapshot as /admin/backends, so the two cannot disagree."""

from collections.abc import Callable, Iterator

from gateway.stored.status import BackendStatus, BreakerState, FleetStatus, Phase, TargetStatus
from gateway.telemetry.exposition import NO_LABELS, Family, labels

_BREAKER_CODES: dict[BreakerState, int] = {"closed": 0, "half-open": 1, "open": 2}


def gauges(status: FleetStatus) -> Iterator[Family]:
    yield from _backend_gauges(status)
    yield from _target_gauges(status)
    yield _backend_info(status)
    yield from _queue_gauges(status)
    yield from _lifecycles(status)


def _backend_gauges(status: FleetStatus) -> Iterator[Family]:
    backends = [(labels(backend=backend.name), backend) for backend in status.backends]

    def gauge(name: str, description: str, read: Callable[[BackendStatus], float | None]) -> Family:
        values = [(series, value) for series, backend in backends if (value := read(backend)) is not None]
        return Family(name, "gauge", description, values)

    yield gauge(
        "paceline_backend_up",
        "1 if the backend passes its probes and can serve a model.",
        lambda backend: backend.up,
    )
    yield gauge(
        "paceline_backend_limit",
        "Requests that the gateway keeps open at most, if known.",
        lambda backend: backend.limit,
    )
    yield gauge(
        "paceline_breaker_state",
        "0 closed, 1 half-open, 2 open.",
        lambda backend: _BREAKER_CODES[backend.breaker],
    )
    yield gauge(
        "paceline_engine_running_requests",
        "Requests that the engine says it runs.",
        lambda backend: backend.engine.running if backend.engine else None,
    )
    yield gauge(
        "paceline_engine_waiting_requests",
        "Requests in the engine's own queue.",
        lambda backend: backend.engine.waiting if backend.engine else None,
    )
    yield gauge(
        "paceline_engine_cache_usage_ratio",
        "Share of the KV cache in use.",
        lambda backend: backend.engine.cache_usage if backend.engine else None,
    )


def _target_gauges(status: FleetStatus) -> Iterator[Family]:
    targets = [
        (labels(model=target.model, variant=target.variant, backend=backend.name), target)
        for backend in status.backends
        for target in backend.targets
    ]

    def gauge(name: str, description: str, read: Callable[[TargetStatus], float]) -> Family:
        return Family(name, "gauge", description, [(series, read(target)) for series, target in targets])

    yield gauge("paceline_inflight_requests", "Requests open on the target.", lambda target: target.inflight)
    yield gauge("paceline_target_up", "1 if the backend is up and has this variant.", lambda target: target.up)


def _backend_info(status: FleetStatus) -> Family:
    settings = [
        labels(backend=backend.name, kind=backend.kind, role=backend.role, optional=str(backend.optional).lower())
        for backend in status.backends
    ]
    return Family("paceline_backend_info", "gauge", "A backend's settings.", [(series, 1) for series in settings])


def _lifecycles(status: FleetStatus) -> Iterator[Family]:
    """Only the backends that the gateway starts and stops have these."""
    managed = {backend.name: backend.lifecycle for backend in status.backends if backend.lifecycle}
    phases = [
        (labels(backend=name, group=one.group or "", phase=phase), phase is one.phase)
        for name, one in managed.items()
        for phase in Phase
    ]
    starts = [
        (labels(backend=name, outcome=outcome), count)
        for name, one in managed.items()
        for outcome, count in (("ok", one.starts), ("failed", one.failed_starts))
    ]
    crashes = [(labels(backend=name), one.crashes) for name, one in managed.items()]
    last_loads = [(labels(backend=name), one.load_s) for name, one in managed.items() if one.load_s is not None]
    loading = [(labels(backend=name), one.loading_s) for name, one in managed.items()]
    yield Family("paceline_backend_phase", "gauge", "1 for the phase that the engine is in.", phases)
    yield Family("paceline_backend_starts_total", "counter", "Starts of the engine, by outcome.", starts)
    yield Family("paceline_backend_crashes_total", "counter", "Times that it ended or hung in service.", crashes)
    yield Family("paceline_backend_load_seconds", "gauge", "How long its last start took.", last_loads)
    yield Family("paceline_backend_loading_seconds_total", "counter", "Time that it has spent starting.", loading)


def _queue_gauges(status: FleetStatus) -> Iterator[Family]:
    queued = [(labels(model=model), count) for model, count in status.queued_by_model.items()]
    yield Family("paceline_queued_requests", "gauge", "Requests in the gateway's queue.", queued)
    yield Family("paceline_queue_limit", "gauge", "Requests that the queue can hold.", [(NO_LABELS, status.max_queue)])
