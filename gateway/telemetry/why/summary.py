"""One plain sentence on the main cause of a request's time."""

from typing import NamedTuple

from gateway.telemetry.record import Record
from gateway.telemetry.why.breakdown import Breakdown
from gateway.telemetry.why.causes import Cause, seconds_by_cause
from gateway.telemetry.why.own_work import OwnWork

_NOTABLE_S = 0.05
_MAIN_SHARE = 0.5  # If the largest cause has less than this share of the time, the next is named too.


class Summary(NamedTuple):
    cause: Cause | None  # It is None if nothing took long enough to name.
    sentence: str


def summarize(record: Record, parts: Breakdown) -> Summary:
    (cause, seconds), (next_cause, next_seconds), *_ = seconds_by_cause(parts, record.journey.last_attempt).items()
    opening = _opening(record)
    if seconds < _NOTABLE_S:
        return Summary(None, f"{opening}, and nothing held it up.")
    sentence = f"{opening}, of which {duration(seconds)} went into {_phrase(cause, record)}"
    if seconds < _MAIN_SHARE * record.e2e_s and next_seconds >= _NOTABLE_S:
        sentence += f", and {duration(next_seconds)} into {_phrase(next_cause, record)}"
    return Summary(cause, f"{sentence}.")


def _opening(record: Record) -> str:
    took = duration(record.e2e_s)
    ending = record.ending
    if record.is_open:
        return f"It has been open for {took}"
    if ending.outcome == "ok":
        return f"It took {took}"
    if ending.outcome == "cancelled":
        return f"Its client left after {took}"
    verb = "failed" if ending.outcome == "backend_error" else "was refused"
    return f"It {verb} ({ending.error_code or ending.status}) after {took}"


def _phrase(cause: Cause, record: Record) -> str:
    """It follows the words "went into"."""
    attempt = record.journey.last_attempt
    backend = attempt.target.id.backend if attempt else "its engine"
    match cause:
        case Cause.SLOW_SENDER:
            return "receiving the request from its client"
        case Cause.GATEWAY:
            return "the gateway itself, which was reading and routing requests, or had only just started"
        case Cause.KEY_LIMIT:
            return f"waiting behind the concurrency limit of its own key, {record.key_name}"
        case Cause.SWAP:
            return f"waiting until it was the turn of {backend} to start"
        case Cause.COLD_LOAD:
            return f"a cold load of the model on {backend}"
        case Cause.QUEUE:
            return "waiting in the queue for a place on a busy engine"
        case Cause.OUTAGE:
            return "waiting for an engine that had stopped answering, or had asked for a pause"
        case Cause.FAILED_ATTEMPTS:
            return _failed_attempts(record, backend)
        case Cause.SLOW_READER:
            return "waiting for a slow client to read the stream"
    assert attempt is not None, "The other causes lie in an engine."
    return _phrase_in_engine(cause, OwnWork(attempt), backend)


def _phrase_in_engine(cause: Cause, work: OwnWork, backend: str) -> str:
    match cause:
        case Cause.BUSY_ENGINE:
            return f"sharing a busy engine, {backend}, with about {_others(work)}"
        case Cause.LOST_CACHE:
            return _lost_cache(work, backend)
        case Cause.PROMPT:
            kind = "a long prompt" if work.has_long_prefill else "its prompt"
            return f"prefilling {kind}, with {_count(work.prefilled_tokens - work.lost_tokens, 'uncached token')}"
        case Cause.REPLY:
            kind = "a long reply" if work.has_long_reply else "its reply"
            return f"writing {kind} of {_count(work.output_tokens, 'token')} on {backend}"
    return f"a delay on {backend} whose cause the gateway cannot tell, because {_why_unknown(work)}"


def _lost_cache(work: OwnWork, backend: str) -> str:
    tokens = _count(work.lost_tokens, "token")
    earlier = work.attempt.prefilled_before
    if earlier and earlier.backend != backend:
        return f"a lost prefix cache: {backend} prefilled about {tokens} that had gone to {earlier.backend} before"
    verdict = "a lost prefix cache" if work.is_cache_reported else "what was probably a lost prefix cache"
    return f"{verdict}: {backend} prefilled about {tokens} that it had been sent before"


def _why_unknown(work: OwnWork) -> str:
    company = f"the engine had about {_others(work)}, and " if work.was_shared else ""
    if work.attempt.is_length_unknown:
        return f"{company}a plain reply shows no progress"
    if work.was_cold and not work.shows_its_load:
        return "the engine loaded the model too, and its speed had not been measured yet"
    if not work.attempt.is_measured:
        return f"{company}that target had not been measured yet"
    if work.shared_its_start and work.unseen_miss_s:
        return f"{company}it does not report whether it still had the prompt's start"
    if work.was_shared:
        return f"{company}they do not account for all of the time"
    return "the engine ran slower than usual with no other load in sight"


def _others(work: OwnWork) -> str:
    return _count(max(1, work.attempt.others_at_start, work.attempt.others_later), "other request")


def _failed_attempts(record: Record, last_backend: str) -> str:
    journey = record.journey
    failures = dict.fromkeys(f"{failed.target.backend} ({failed.error_code})" for failed in journey.failed_attempts)
    where = ", ".join(failures) or last_backend
    attempt = journey.last_attempt
    if attempt is None or attempt.has_failed:
        return f"failing on {where}"
    is_elsewhere = any(failed.target != attempt.target.id for failed in journey.failed_attempts)
    sequel = f"a failover to {last_backend}" if is_elsewhere else "another try"
    return f"failing on {where} before {sequel}"


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if round(seconds, 3) < 1 else f"{seconds:,.1f} s"


def _count(number: float, noun: str) -> str:
    return f"1 {noun}" if round(number) == 1 else f"{number:,.0f} {noun}s"
