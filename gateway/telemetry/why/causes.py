"""Shares out a request's time among its causes.

The waits outside the engine were timed. Inside it, the request's own work gets the time that the learned speed
explains. The rest is put down to the other requests there, if there were any, and is otherwise unknown.
"""

from enum import StrEnum
from math import inf

from gateway.telemetry.record import LastAttempt
from gateway.telemetry.why.breakdown import Breakdown
from gateway.telemetry.why.own_work import OwnWork

_JITTER_S = 0.05
_TOLERANCE = 2.0  # On an idle engine, work may take this many times as long as usual before that needs a reason.
_LONG_PREFILL_TOLERANCE = 20.0  # Short prompts teach little about long ones.


class Cause(StrEnum):
    SLOW_SENDER = "slow_sender"
    KEY_LIMIT = "key_limit"
    SWAP = "swap"
    COLD_LOAD = "cold_load"
    QUEUE = "queue"
    FAILED_ATTEMPTS = "failed_attempts"
    BUSY_ENGINE = "busy_engine"
    LOST_CACHE = "lost_cache"
    PROMPT = "prompt"
    REPLY = "reply"
    SLOW_READER = "slow_reader"
    UNKNOWN = "unknown"


def seconds_by_cause(parts: Breakdown, attempt: LastAttempt | None) -> dict[Cause, float]:
    """The largest comes first."""
    seconds = {
        Cause.SLOW_SENDER: parts.receiving_s,
        Cause.KEY_LIMIT: parts.key_wait_s,
        Cause.SWAP: parts.swap_wait_s,
        Cause.COLD_LOAD: parts.load_s,
        Cause.QUEUE: parts.queue_s,
        Cause.FAILED_ATTEMPTS: parts.failed_attempts_s,
        Cause.SLOW_READER: parts.slow_reader_s,
    }
    if attempt:
        seconds |= _in_engine(parts, OwnWork(attempt))
    return dict(sorted(seconds.items(), key=lambda item: -item[1]))


def _in_engine(parts: Breakdown, work: OwnWork) -> dict[Cause, float]:
    if not _can_be_told(work):
        return {Cause.UNKNOWN: parts.prefill_s + parts.decode_s + parts.plain_reply_s}

    prefill_share = work.prefill_s / (work.prefill_s + work.decode_s)
    prefill_s = parts.prefill_s + parts.plain_reply_s * prefill_share
    decode_s = parts.decode_s + parts.plain_reply_s * (1 - prefill_share)
    own_prefill_s = min(prefill_s, _most_for_prefill_s(work))
    own_decode_s = min(decode_s, _most_for_decode_s(work))
    rest_s = prefill_s + decode_s - own_prefill_s - own_decode_s

    lost_share = min(1.0, work.lost_tokens / max(1.0, work.prefilled_tokens))
    may_be_a_miss = min(work.unseen_miss_s, prefill_s - own_prefill_s) > rest_s / 2
    return {
        Cause.LOST_CACHE: own_prefill_s * lost_share,
        Cause.PROMPT: own_prefill_s * (1 - lost_share),
        Cause.REPLY: own_decode_s,
        Cause.BUSY_ENGINE if work.was_shared and not may_be_a_miss else Cause.UNKNOWN: rest_s,
    }


def _can_be_told(work: OwnWork) -> bool:
    attempt = work.attempt
    if attempt.hides_its_length:
        return False
    if attempt.is_measured:
        return True
    has_one_suspect = work.has_long_prefill + work.has_long_reply + (attempt.estimate.cold_start_s > 0) == 1
    return not work.was_shared and (attempt.is_streamed or has_one_suspect)


def _most_for_prefill_s(work: OwnWork) -> float:
    """How long the prompt may take before that needs another reason."""
    if work.was_shared:
        return work.prefill_s
    if not work.has_long_prefill:
        return _TOLERANCE * work.prefill_s + _JITTER_S
    return _LONG_PREFILL_TOLERANCE * work.prefill_s if work.attempt.is_measured else inf


def _most_for_decode_s(work: OwnWork) -> float:
    if work.was_shared:
        return work.decode_s
    return _TOLERANCE * work.decode_s + _JITTER_S if work.attempt.is_measured else inf
