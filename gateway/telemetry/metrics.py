"""Prometheus counters and histograms, from finished requests. Every label value comes from the config, not a client."""

from collections.abc import Iterable
from functools import cache
from typing import get_args

import prometheus_client
from prometheus_client import CollectorRegistry, Counter, Histogram

from gateway.routing.catalog.specs import TargetId
from gateway.stored.request_log import Outcome, Source
from gateway.telemetry.record import LastAttempt, Record

prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]

UNKNOWN_MODEL = "unknown"
NO_TARGET = "none"

# These buckets reach from a GPU's first token to the hour that a plain reply may take.
SECONDS = (
    *(0.01, 0.02, 0.04, 0.08, 0.15, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 5, 7.5),
    *(10, 15, 30, 60, 120, 300, 600, 1200, 3600),
)
TOKEN_SECONDS = (0.002, 0.004, 0.007, 0.01, 0.015, 0.02, 0.03, 0.04, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.5, 1, 2.5, 10)
_ERROR_SHARES = (0.05, 0.1, 0.2, 0.3, 0.5, 1, 2, 5, 10)

_DECLARED_SOURCES: tuple[Source, ...] = ("live", "bench")  # An evaluation is so long that its start may be missed.
_DECLARED_UNPLACED_OUTCOMES = ("client_error", "refused", "cancelled")
_DECLARED_REFUSALS = ("no_target", "queue_full", "queue_timeout", "deadline_exceeded")

_MIN_DURATION_S = 1e-6

_TARGET = TargetId._fields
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
        self._series = cache(lambda target, source: _Series(self, target, source))

    def declare(self, targets: Iterable[TargetId]) -> None:
        """Series that start at zero let `rate()` see the first requests too."""
        for target in targets:
            self.failovers.labels(*target)
            for source in _DECLARED_SOURCES:
                self._series(target, source)
                for outcome in _DECLARED_UNPLACED_OUTCOMES:
                    self.requests.labels(target.model, NO_TARGET, NO_TARGET, source, outcome)
                for reason in _DECLARED_REFUSALS:
                    self.refusals.labels(target.model, source, reason)

    def add(self, record: Record) -> None:
        journey = record.journey
        model = record.model or UNKNOWN_MODEL
        for failed in journey.failed_attempts[: journey.attempts - 1]:  # The last attempt was followed by no other.
            self.failovers.labels(*failed.target).inc()
        if record.key_name:
            self._add_for_key(record, record.key_name)
        if record.ending.outcome == "refused":
            self.refusals.labels(model, record.source, record.ending.error_code).inc()

        if journey.last_attempt:
            self._series(journey.last_attempt.target.id, record.source).add(record, journey.last_attempt)
        else:
            self._add_unplaced(record, model)

    def _add_for_key(self, record: Record, key_name: str) -> None:
        self.key_requests.labels(key_name, record.ending.outcome).inc()
        self.key_tokens.labels(key_name, "prompt").inc(record.tokens.prompt or 0)
        self.key_tokens.labels(key_name, "completion").inc(record.tokens.output or 0)

    def _add_unplaced(self, record: Record, model: str) -> None:
        labels = (model, NO_TARGET, NO_TARGET, record.source)
        self.requests.labels(*labels, record.ending.outcome).inc()
        if record.journey.queue_s:
            self.queue_wait.labels(*labels).observe(record.journey.queue_s)


class _Series:
    """One target's series for one source. They are looked up once, because that costs more than adding to them."""

    def __init__(self, metrics: Metrics, target: TargetId, source: Source) -> None:
        labels = (*target, source)
        self._requests = {outcome: metrics.requests.labels(*labels, outcome) for outcome in get_args(Outcome)}
        self._prompt_tokens = metrics.tokens.labels(*labels, "prompt")
        self._completion_tokens = metrics.tokens.labels(*labels, "completion")
        self._cached = metrics.cached.labels(*labels)
        self._prefix_hits = metrics.prefix_hits.labels(*labels)
        self._ttft = metrics.ttft.labels(*labels)
        self._tpot = metrics.tpot.labels(*labels)
        self._duration = metrics.duration.labels(*labels)
        self._queue_wait = metrics.queue_wait.labels(*labels)
        self._prediction_error = metrics.prediction_error.labels(*labels)

    def add(self, record: Record, attempt: LastAttempt) -> None:
        self._requests[record.ending.outcome].inc()
        self._queue_wait.observe(record.journey.queue_s)
        self._prompt_tokens.inc(attempt.tokens.prompt or 0)
        self._completion_tokens.inc(attempt.tokens.output or 0)
        if attempt.tokens.cached:
            self._cached.inc(attempt.tokens.cached)
        if attempt.estimate.match.chars:
            self._prefix_hits.inc()
        if (ttft_s := record.ttft_s) is not None:
            self._ttft.observe(ttft_s)
        if record.ending.outcome == "ok":
            self._add_times_of_whole_reply(record, attempt)

    def _add_times_of_whole_reply(self, record: Record, attempt: LastAttempt) -> None:
        self._duration.observe(record.e2e_s)
        if (tpot_s := record.tpot_s) is not None:
            self._tpot.observe(tpot_s)
        before_sending_s = attempt.sent_at - record.arrived_at
        actual_s = max(_MIN_DURATION_S, record.e2e_s - before_sending_s)
        self._prediction_error.observe(abs(attempt.estimate.finish_s - actual_s) / actual_s)
