"""Prometheus gauges, read from the same snapshot as /admin/backends at each scrape, so that they cannot drift."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

Snapshot = Mapping[str, Any]
_BREAKER = {"closed": 0, "half-open": 1, "open": 2}

_BACKEND_GAUGES: dict[str, tuple[str, Callable[[Snapshot], float | None]]] = {
    "paceline_backend_up": ("1 if the backend passes its probes and can serve a model.", lambda one: one["up"]),
    "paceline_backend_limit": ("Requests that the gateway keeps open at most, if known.", lambda one: one["limit"]),
    "paceline_breaker_state": ("0 closed, 1 half-open, 2 open.", lambda one: _BREAKER[one["breaker"]]),
    "paceline_engine_running_requests": ("Requests that the engine says it runs.", lambda one: _engine(one, "running")),
    "paceline_engine_waiting_requests": ("Requests in the engine's own queue.", lambda one: _engine(one, "waiting")),
    "paceline_engine_cache_usage_ratio": ("Share of the KV cache in use.", lambda one: _engine(one, "cache_usage")),
}
_TARGET_GAUGES = {
    "paceline_inflight_requests": ("Requests open on the target.", "inflight"),
    "paceline_target_up": ("1 if the backend is up and has this variant.", "up"),
}


class Gauges(Collector):
    def __init__(self, snapshot: Callable[[], Snapshot]) -> None:
        self._snapshot = snapshot

    def collect(self) -> Iterator[GaugeMetricFamily]:
        status = self._snapshot()
        backends = status["backends"]
        for name, (description, read) in _BACKEND_GAUGES.items():
            yield _gauge(name, description, ["backend"], (([one["name"]], read(one)) for one in backends))
        for name, (description, key) in _TARGET_GAUGES.items():
            rows = (([t["model"], t["variant"], one["name"]], t[key]) for one in backends for t in one["targets"])
            yield _gauge(name, description, ["model", "variant", "backend"], rows)
        about = (([one["name"], one["kind"], one["role"], str(one["optional"]).lower()], 1) for one in backends)
        yield _gauge("paceline_backend_info", "A backend's settings.", ["backend", "kind", "role", "optional"], about)
        queued = (([model], count) for model, count in status["queued_by_model"].items())
        yield _gauge("paceline_queued_requests", "Requests in the gateway's queue.", ["model"], queued)
        yield GaugeMetricFamily("paceline_queue_limit", "Requests that the queue can hold.", status["max_queue"])


def _engine(backend: Snapshot, figure: str) -> float | None:
    value: float | None = (backend["engine"] or {}).get(figure)
    return value


def _gauge(
    name: str, description: str, labels: list[str], rows: Iterable[tuple[list[str], float | None]]
) -> GaugeMetricFamily:
    family = GaugeMetricFamily(name, description, labels=labels)
    for values, value in rows:
        if value is not None:
            family.add_metric(values, float(value))
    return family
