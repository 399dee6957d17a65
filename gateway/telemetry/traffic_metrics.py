"""Counters and histograms of finished requests, by target. Every label value comes from the fleet, not a client."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from itertools import product
from typing import Any, TypeVar, get_args

from gateway.routing.catalog.specs import TargetId
from gateway.stored.request_log import Outcome, Source
from gateway.telemetry.exposition import Buckets, Family, Histogram, Labels, labels, with_label
from gateway.telemetry.record import LastAttempt, Record

UNKNOWN_MODEL = "unknown"
NO_TARGET = "none"
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)

# These buckets reach from a GPU's first token to the hour that a plain reply may take.
SECONDS = (
    *(0.01, 0.02, 0.04, 0.08, 0.15, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 5, 7.5),
    *(10, 15, 30, 60, 120, 300, 600, 1200, 3600),
)
TOKEN_SECONDS = (0.002, 0.004, 0.007, 0.01, 0.015, 0.02, 0.03, 0.04, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.5, 1, 2.5, 10)
WAIT_BUCKETS = Buckets((0.001, *SECONDS))
_REPLY_BUCKETS = Buckets(SECONDS)
_TOKEN_BUCKETS = Buckets(TOKEN_SECONDS)
_ERROR_BUCKETS = Buckets((0.05, 0.1, 0.2, 0.3, 0.5, 1, 2, 5, 10))

_DECLARED_SOURCES: tuple[Source, ...] = ("live", "bench")  # An evaluation is so long that its start may be missed.
DECLARED_REFUSALS = ("no_target", "queue_full", "queue_timeout", "deadline_exceeded")

_DEPARTED_KEPT = 100  # Totals outlast their targets, up to this many, so that their last requests are still scraped.
_MIN_DURATION_S = 1e-6

_Key = TypeVar("_Key")


class _Placed:
    """The totals of one source's requests that ended on one target."""

    def __init__(self) -> None:
        self.requests = dict.fromkeys(OUTCOMES, 0)
        self.prompt_tokens = 0
        self.completion_tokens = 0
        self.cached_tokens = 0
        self.prefix_hits = 0
        self.queue_wait = Histogram(WAIT_BUCKETS)
        self.ttft = Histogram(_REPLY_BUCKETS)
        self.tpot = Histogram(_TOKEN_BUCKETS)
        self.duration = Histogram(_REPLY_BUCKETS)
        self.prediction_error = Histogram(_ERROR_BUCKETS)

    def add(self, record: Record, attempt: LastAttempt) -> None:
        self.requests[record.ending.outcome] += 1
        self.queue_wait.observe(record.journey.queue_s)
        self.prompt_tokens += attempt.tokens.prompt or 0
        self.completion_tokens += attempt.tokens.output or 0
        self.cached_tokens += attempt.tokens.cached or 0
        if attempt.estimate.match.chars:
            self.prefix_hits += 1
        if attempt.first_output_at is not None:
            self.ttft.observe(attempt.first_output_at - record.arrived_at)
        if record.ending.outcome == "ok":
            self._add_times_of_whole_reply(record, attempt)

    def _add_times_of_whole_reply(self, record: Record, attempt: LastAttempt) -> None:
        self.duration.observe(record.e2e_s)
        if (tpot_s := record.tpot_s) is not None:
            self.tpot.observe(tpot_s)
        actual_s = record.ended_at - attempt.sent_at
        if actual_s >= _MIN_DURATION_S:
            self.prediction_error.observe(abs(attempt.estimate.finish_s - actual_s) / actual_s)


class _Unplaced:
    """The totals of one source's requests for one model that reached no target."""

    def __init__(self) -> None:
        self.requests: dict[Outcome, int] = {"client_error": 0, "refused": 0, "cancelled": 0}
        self.queue_wait: Histogram | None = None

    def add(self, record: Record) -> None:
        self.requests[record.ending.outcome] = self.requests.get(record.ending.outcome, 0) + 1
        if record.journey.queue_s:
            self.queue_wait = self.queue_wait or Histogram(WAIT_BUCKETS)
            self.queue_wait.observe(record.journey.queue_s)


class TrafficMetrics:
    def __init__(self) -> None:
        self._placed: defaultdict[tuple[TargetId, Source], _Placed] = defaultdict(_Placed)
        self._unplaced: defaultdict[tuple[str, Source], _Unplaced] = defaultdict(_Unplaced)
        self._failovers: Counter[TargetId] = Counter()
        self._refusals: Counter[tuple[str, Source, str]] = Counter()

    def add(self, record: Record) -> None:
        journey = record.journey
        if journey.last_attempt:
            self._placed[journey.last_attempt.target.id, record.source].add(record, journey.last_attempt)
        else:
            self._unplaced[record.model or UNKNOWN_MODEL, record.source].add(record)
        if journey.attempts > 1:  # The last attempt was followed by no other.
            self._failovers.update(failed.target for failed in journey.failed_attempts[: journey.attempts - 1])
        if record.ending.outcome == "refused":
            self._refusals[record.model or UNKNOWN_MODEL, record.source, str(record.ending.error_code)] += 1

    def families(self, targets: Collection[TargetId]) -> Iterator[Family]:
        """The series of `targets` show from zero, so that `rate()` sees their first requests too."""
        models = dict.fromkeys(target.model for target in targets)
        self._forget_departed(set(targets), {*models, UNKNOWN_MODEL})
        placed = dict.fromkeys(product(targets, _DECLARED_SOURCES), _Placed()) | self._placed
        unplaced = dict.fromkeys(product(models, _DECLARED_SOURCES), _Unplaced()) | self._unplaced
        yield from _request_families(placed, unplaced)

        failovers = dict.fromkeys(targets, 0) | self._failovers
        yield Family(
            "paceline_failovers_total",
            "counter",
            "Failed attempts that were followed by another.",
            ((labels(**target._asdict()), count) for target, count in failovers.items()),
        )
        refusals = dict.fromkeys(product(models, _DECLARED_SOURCES, DECLARED_REFUSALS), 0) | self._refusals
        yield Family(
            "paceline_refusals_total",
            "counter",
            "Requests that the gateway declined.",
            ((labels(model=model, source=source, reason=why), n) for (model, source, why), n in refusals.items()),
        )

    def _forget_departed(self, targets: set[TargetId], models: set[str]) -> None:
        _forget_oldest(self._placed, [key for key in self._placed if key[0] not in targets])
        _forget_oldest(self._failovers, [target for target in self._failovers if target not in targets])
        _forget_oldest(self._unplaced, [key for key in self._unplaced if key[0] not in models])
        _forget_oldest(self._refusals, [key for key in self._refusals if key[0] not in models])


def _forget_oldest(totals: dict[_Key, Any], departed: list[_Key]) -> None:
    for key in departed[:-_DEPARTED_KEPT]:
        del totals[key]


def _request_families(
    by_target: dict[tuple[TargetId, Source], _Placed], by_model: dict[tuple[str, Source], _Unplaced]
) -> Iterator[Family]:
    placed = [(labels(**target._asdict(), source=source), totals) for (target, source), totals in by_target.items()]
    unplaced = [
        (labels(model=model, variant=NO_TARGET, backend=NO_TARGET, source=source), totals)
        for (model, source), totals in by_model.items()
    ]

    def counter(name: str, description: str, read: Callable[[_Placed], int]) -> Family:
        return Family(name, "counter", description, ((series, read(totals)) for series, totals in placed))

    def histogram(name: str, description: str, read: Callable[[_Placed], Histogram]) -> Family:
        return Family(name, "histogram", description, ((series, read(totals)) for series, totals in placed))

    everything: list[tuple[Labels, _Placed | _Unplaced]] = [*placed, *unplaced]
    yield Family(
        "paceline_requests_total",
        "counter",
        "Finished requests.",
        (
            (with_label(series, "outcome", outcome), count)
            for series, totals in everything
            for outcome, count in list(totals.requests.items())
        ),
    )
    yield Family(
        "paceline_tokens_total",
        "counter",
        "Tokens read and written.",
        (
            (with_label(series, "type", kind), count)
            for series, totals in placed
            for kind, count in (("prompt", totals.prompt_tokens), ("completion", totals.completion_tokens))
        ),
    )
    yield counter(
        "paceline_cached_tokens_total",
        "Prompt tokens that engines report as cached.",
        lambda totals: totals.cached_tokens,
    )
    yield counter(
        "paceline_prefix_hits_total",
        "Requests sent where their prefix was last seen.",
        lambda totals: totals.prefix_hits,
    )
    yield histogram(
        "gen_ai_server_time_to_first_token_seconds",
        "From arrival to the first output.",
        lambda totals: totals.ttft,
    )
    yield histogram(
        "gen_ai_server_time_per_output_token_seconds",
        "A reply's mean time for a token after the first.",
        lambda totals: totals.tpot,
    )
    yield histogram(
        "gen_ai_server_request_duration_seconds",
        "From arrival to the end of a good reply.",
        lambda totals: totals.duration,
    )
    yield histogram(
        "paceline_prediction_error_ratio",
        "|predicted - actual| / actual, of the time on the backend.",
        lambda totals: totals.prediction_error,
    )
    yield Family(
        "paceline_queue_wait_seconds",
        "histogram",
        "Time in the gateway's queue.",
        ((series, totals.queue_wait) for series, totals in everything if totals.queue_wait),
    )
