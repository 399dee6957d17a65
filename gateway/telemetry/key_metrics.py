"""Each API key's use, wait and refusals, by the key's name."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from gateway.routing.admission.tenants import TenantLoad
from gateway.telemetry.exposition import Family, Histogram, labels, with_label
from gateway.telemetry.record import Record
from gateway.telemetry.traffic_metrics import DECLARED_REFUSALS, OUTCOMES, WAIT_BUCKETS

# These series exist from zero, or else `rate()` would miss a key's first refusals.
_KEY_REFUSALS = (*DECLARED_REFUSALS, "requests_per_minute", "tokens_per_minute")
_UNUSED = TenantLoad(waiting_for_limit=0, waiting_for_fleet=0, running=0, engine_s=0.0)


class _Totals:
    def __init__(self) -> None:
        self.requests = dict.fromkeys(OUTCOMES, 0)
        self.tokens = {"prompt": 0, "completion": 0}
        self.refusals = Counter(dict.fromkeys(_KEY_REFUSALS, 0))
        self.queue_wait = Histogram(WAIT_BUCKETS)

    def add(self, record: Record) -> None:
        attempt = record.journey.last_attempt
        self.requests[record.ending.outcome] += 1
        if record.ending.outcome == "refused":
            self.refusals[str(record.ending.error_code)] += 1
        if attempt or record.journey.queue_s:
            self.queue_wait.observe(record.journey.queue_s)
        if attempt:
            self.tokens["prompt"] += attempt.tokens.prompt or 0
            self.tokens["completion"] += attempt.tokens.output or 0


class KeyMetrics:
    def __init__(self) -> None:
        self._by_key: defaultdict[str, _Totals] = defaultdict(_Totals)

    def add(self, record: Record) -> None:
        if record.key_name:
            self._by_key[record.key_name].add(record)

    def families(self, key_names: Iterable[str]) -> Iterator[Family]:
        """The series of these keys show from zero."""
        by_key = dict.fromkeys(key_names, _Totals()) | self._by_key
        keys = [(labels(key=name), totals) for name, totals in by_key.items()]

        def counter(name: str, description: str, label: str, read: Callable[[_Totals], Mapping[Any, int]]) -> Family:
            counts = [(with_label(key, label, word), n) for key, totals in keys for word, n in read(totals).items()]
            return Family(name, "counter", description, counts)

        yield counter(
            "paceline_key_requests_total",
            "Finished requests, by API key name.",
            "outcome",
            lambda totals: totals.requests,
        )
        yield counter("paceline_key_tokens_total", "Tokens, by API key name.", "type", lambda totals: totals.tokens)
        yield counter(
            "paceline_key_refusals_total",
            "Requests that the gateway declined, by API key name.",
            "reason",
            lambda totals: totals.refusals,
        )
        yield Family(
            "paceline_key_queue_wait_seconds",
            "histogram",
            "Time in the gateway's queue, by API key name.",
            ((key, totals.queue_wait) for key, totals in keys),
        )


def load_families(key_names: Iterable[str], loads: Mapping[str, TenantLoad]) -> Iterator[Family]:
    """What routing knows of each key. The series of these keys show from zero."""
    by_key = dict.fromkeys(key_names, _UNUSED) | dict(loads)
    keys = [(labels(key=name), load) for name, load in by_key.items()]
    yield Family(
        "paceline_key_engine_seconds_total",
        "counter",
        "The engine time that fair shares are measured in, by API key name.",
        [(key, load.engine_s) for key, load in keys],
    )
    yield Family(
        "paceline_key_open_requests",
        "gauge",
        "Requests that are running or waiting, by API key name.",
        [(with_label(key, "state", state), count) for key, load in keys for state, count in _by_state(load).items()],
    )


def _by_state(load: TenantLoad) -> dict[str, int]:
    return {
        "running": load.running,
        "waiting_for_fleet": load.waiting_for_fleet,
        "waiting_for_limit": load.waiting_for_limit,
    }
