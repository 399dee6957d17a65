"""Prometheus counters and histograms, from finished requests. Every label value comes from the config, not a client."""

from collections.abc import Iterable
from functools import cache
from typing import get_args

import prometheus_client
from prometheus_client import CollectorRegistry, Counter, Histogram

from gateway.routing.targets import Target
from gateway.telemetry.record import Outcome, Record

prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]

UNKNOWN_MODEL = "unknown"
NO_TARGET = "none"

# From a GPU's first token to the hour that a plain reply may take.
SECONDS = (
    *(0.01, 0.02, 0.04, 0.08, 0.15, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 5, 7.5),
    *(10, 15, 30, 60, 120, 300, 600, 1200, 3600),
)
TOKEN_SECONDS = (0.002, 0.004, 0.007, 0.01, 0.015, 0.02, 0.03, 0.04, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.5, 1, 2.5, 10)
_ERROR_SHARES = (0.05, 0.1, 0.2, 0.3, 0.5, 1, 2, 5, 10)

_DECLARED_SOURCES = ("live", "bench")  # an evaluation is too long to miss its first few seconds
_DECLARED_REFUSALS = ("no_target", "queue_full", "queue_timeout", "deadline_exceeded")

_TARGET = ("model", "variant", "backend")
_TRAFFIC = (*_TARGET, "source")


class Metrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        def counter(name: str, description: str, *labels: str) -> Counter:
            return Counter(name, description, labels, registry=registry)

        def histogram(name: str, description: str, buckets: Iterable[float]) -> Histogram:
            return Histogram(name, description, _TRAFFIC, buckets=tuple(buckets), registry=registry)

        self.requests = counter("paceline_requests", "Finished requests.", *_TRAFFIC, "outcome")
        self.tokens = counter("paceline_tokens", "Tokens read and written.", *_TRAFFIC, "type")
        self.cached = counter("paceline_cached_tokens", "Prompt tokens that engines report as cached.", *_TRAFFIC)
        self.prefix_hits = counter("paceline_prefix_hits", "Requests sent where their prefix was last seen.", *_TRAFFIC)
        self.failovers = counter("paceline_failovers", "Failed attempts that were followed by another.", *_TARGET)
        self.refusals = counter("paceline_refusals", "Requests that the gateway declined.", "model", "source", "reason")
        self.key_requests = counter("paceline_key_requests", "Finished requests, by API key name.", "key", "outcome")
        self.key_tokens = counter("paceline_key_tokens", "Tokens, by API key name.", "key", "type")
        self.ttft = histogram("gen_ai_server_time_to_first_token_seconds", "From arrival to the first output.", SECONDS)
        self.tpot = histogram(
            "gen_ai_server_time_per_output_token_seconds",
            "A reply's mean time for a token after the first.",
            TOKEN_SECONDS,
        )
        self.duration = histogram(
            "gen_ai_server_request_duration_seconds", "From arrival to the end of a good reply.", SECONDS
        )
        self.queue_wait = histogram("paceline_queue_wait_seconds", "Time in the gateway's queue.", (0.001, *SECONDS))
        self.prediction_error = histogram(
            "paceline_prediction_error_ratio",
            "|predicted - actual| / actual, of the time on the backend.",
            _ERROR_SHARES,
        )
        self._series = cache(lambda *labels: _Series(self, labels))

    def declare(self, targets: Iterable[Target]) -> None:
        """Series that start at zero let `rate()` see the first requests too."""
        for target in targets:
            self.failovers.labels(target.model, target.variant, target.backend.name)
            for source in _DECLARED_SOURCES:
                self._series(target.model, target.variant, target.backend.name, source)
                for outcome in ("client_error", "refused", "cancelled"):
                    self.requests.labels(target.model, NO_TARGET, NO_TARGET, source, outcome)
                for reason in _DECLARED_REFUSALS:
                    self.refusals.labels(target.model, source, reason)

    def add(self, record: Record) -> None:
        target, chosen = record.target, record.chosen
        for failed, _ in record.failed_attempts[: record.attempts - 1]:
            self.failovers.labels(failed.model, failed.variant, failed.backend.name).inc()
        if key := record.key_name:
            self.key_requests.labels(key, record.outcome).inc()
            self.key_tokens.labels(key, "prompt").inc(record.prompt_tokens or 0)
            self.key_tokens.labels(key, "completion").inc(record.output_tokens or 0)
        model = record.model or UNKNOWN_MODEL
        if record.outcome == "refused":
            self.refusals.labels(model, record.source, record.error_code).inc()
        if target is None or chosen is None:
            self.requests.labels(model, NO_TARGET, NO_TARGET, record.source, record.outcome).inc()
            if record.queue_s:
                self.queue_wait.labels(model, NO_TARGET, NO_TARGET, record.source).observe(record.queue_s)
            return

        series = self._series(target.model, target.variant, target.backend.name, record.source)
        series.requests[record.outcome].inc()
        series.queue_wait.observe(record.queue_s)
        series.prompt_tokens.inc(record.prompt_tokens or 0)
        series.completion_tokens.inc(record.output_tokens or 0)
        if record.cached_tokens:
            series.cached.inc(record.cached_tokens)
        if chosen.match.chars:
            series.prefix_hits.inc()
        if record.ttft_s is not None:
            series.ttft.observe(record.ttft_s)
        if record.outcome == "ok":
            series.duration.observe(record.e2e_s)
            if (tpot_s := record.tpot_s) is not None:
                series.tpot.observe(tpot_s)
            actual_s = max(1e-6, record.e2e_s - record.sent_s)
            series.prediction_error.observe(abs(chosen.finish_s - actual_s) / actual_s)


class _Series:
    """One target's series for one source, looked up once."""

    def __init__(self, metrics: Metrics, labels: tuple[str, ...]) -> None:
        self.requests = {outcome: metrics.requests.labels(*labels, outcome) for outcome in get_args(Outcome)}
        self.prompt_tokens = metrics.tokens.labels(*labels, "prompt")
        self.completion_tokens = metrics.tokens.labels(*labels, "completion")
        self.cached = metrics.cached.labels(*labels)
        self.prefix_hits = metrics.prefix_hits.labels(*labels)
        self.ttft = metrics.ttft.labels(*labels)
        self.tpot = metrics.tpot.labels(*labels)
        self.duration = metrics.duration.labels(*labels)
        self.queue_wait = metrics.queue_wait.labels(*labels)
        self.prediction_error = metrics.prediction_error.labels(*labels)
