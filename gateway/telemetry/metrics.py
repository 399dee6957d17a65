"""The page at /metrics."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from itertools import islice

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

from gateway.routing.admission.tenants import TenantLoad
from gateway.routing.catalog.specs import TargetId
from gateway.stored.status import FleetStatus
from gateway.telemetry.exposition import NO_LABELS, Family, labels
from gateway.telemetry.gauges import gauges
from gateway.telemetry.incidents import Incidents
from gateway.telemetry.key_metrics import KeyMetrics, load_families
from gateway.telemetry.record import Record
from gateway.telemetry.traffic_metrics import TrafficMetrics

_SERIES_PER_PIECE = 100


class Metrics:
    def __init__(self, incidents: Incidents) -> None:
        self._incidents = incidents
        self._traffic = TrafficMetrics()
        self._keys = KeyMetrics()
        self._process = CollectorRegistry()
        ProcessCollector(registry=self._process)

    def add(self, record: Record) -> None:
        self._traffic.add(record)
        self._keys.add(record)

    async def page(
        self, status: FleetStatus, key_names: Sequence[str], loads: Mapping[str, TenantLoad]
    ) -> AsyncIterator[bytes]:
        """A large fleet's page has many megabytes, so it comes in pieces, and requests are served between them."""
        yield generate_latest(self._process)
        texts = (text for family in self._families(status, key_names, loads) for text in family.text())
        while piece := "".join(islice(texts, _SERIES_PER_PIECE)):
            yield piece.encode()
            await asyncio.sleep(0)

    def _families(
        self, status: FleetStatus, key_names: Sequence[str], loads: Mapping[str, TenantLoad]
    ) -> Iterator[Family]:
        yield from gauges(status)
        yield from _incident_counters(self._incidents)
        yield from self._keys.families(key_names)
        yield from load_families(key_names, loads)
        yield from self._traffic.families(
            [TargetId(one.model, one.variant, backend.name) for backend in status.backends for one in backend.targets]
        )


def _incident_counters(incidents: Incidents) -> Iterator[Family]:
    yield Family(
        "paceline_denied_requests_total",
        "counter",
        "Requests that lacked the right key, or came from another site's web page.",
        [(labels(reason=reason), count) for reason, count in incidents.denials.items()],
    )
    yield Family(
        "paceline_dropped_log_lines_total",
        "counter",
        "Lines that could not be written.",
        [(labels(log=log), count) for log, count in incidents.dropped_lines.items()],
    )
    yield Family(
        "paceline_refused_connections_total",
        "counter",
        "Connections that were refused for lack of file descriptors.",
        [(NO_LABELS, incidents.refused_connections)],
    )
