"""Prometheus gauges. Each scrape reads them from the same snapshot as /admin/backends, so the two cannot disagree."""

from collections.abc import Callable, Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from gateway.stored.status import BackendStatus, BreakerState, FleetStatus, TargetStatus

_BREAKER_CODES: dict[BreakerState, int] = {"closed": 0, "half-open": 1, "open": 2}


class Gauges(Collector):
    def __init__(self, snapshot: Callable[[], FleetStatus]) -> None:
        self._snapshot = snapshot

    def collect(self) -> Iterator[GaugeMetricFamily]:
        status = self._snapshot()
        yield from _backend_gauges(status)
        yield from _target_gauges(status)
        yield _backend_info(status)
        yield from _queue_gauges(status)


def _backend_gauges(status: FleetStatus) -> Iterator[GaugeMetricFamily]:
    def gauge(name: str, description: str, read: Callable[[BackendStatus], float | None]) -> GaugeMetricFamily:
        family = GaugeMetricFamily(name, description, labels=["backend"])
        for backend in status.backends:
            value = read(backend)
            if value is not None:
                family.add_metric([backend.name], float(value))
        return family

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


def _target_gauges(status: FleetStatus) -> Iterator[GaugeMetricFamily]:
    def gauge(name: str, description: str, read: Callable[[TargetStatus], float]) -> GaugeMetricFamily:
        family = GaugeMetricFamily(name, description, labels=["model", "variant", "backend"])
        for backend in status.backends:
            for target in backend.targets:
                family.add_metric([target.model, target.variant, backend.name], float(read(target)))
        return family

    yield gauge("paceline_inflight_requests", "Requests open on the target.", lambda target: target.inflight)
    yield gauge("paceline_target_up", "1 if the backend is up and has this variant.", lambda target: target.up)


def _backend_info(status: FleetStatus) -> GaugeMetricFamily:
    labels = ["backend", "kind", "role", "optional"]
    family = GaugeMetricFamily("paceline_backend_info", "A backend's settings.", labels=labels)
    for backend in status.backends:
        family.add_metric([backend.name, backend.kind, backend.role, str(backend.optional).lower()], 1)
    return family


def _queue_gauges(status: FleetStatus) -> Iterator[GaugeMetricFamily]:
    queued = GaugeMetricFamily("paceline_queued_requests", "Requests in the gateway's queue.", labels=["model"])
    for model, count in status.queued_by_model.items():
        queued.add_metric([model], count)
    yield queued
    yield GaugeMetricFamily("paceline_queue_limit", "Requests that the queue can hold.", status.max_queue)
