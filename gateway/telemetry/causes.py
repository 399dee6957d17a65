"""Why a request took as long as it did: its time, shared out among causes.

The waits outside the engine were timed. Inside it, the request's own work gets the time that the learned speed
explains. The rest is put down to the other requests there, if there were any, and is otherwise unknown.
"""

from enum import StrEnum
from math import inf

from gateway.telemetry.breakdown import Breakdown
from gateway.telemetry.record import LastAttempt

_BUSY_FROM = 0.5  # An engine was busy if it had at least this many other requests, on average.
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
        seconds |= _in_engine(parts, attempt)
    return dict(sorted(seconds.items(), key=lambda item: -item[1]))


def lost_tokens(attempt: LastAttempt) -> float:
    """The prompt tokens that some target had been sent before, and that were prefilled again."""
    return max(0.0, attempt.circumstances.seen_share * attempt.prompt_tokens - attempt.cached_tokens)


def _in_engine(parts: Breakdown, attempt: LastAttempt) -> dict[Cause, float]:
    was_busy = attempt.other_requests >= _BUSY_FROM
    if not _can_be_told(attempt, was_busy):
        return {Cause.UNKNOWN: parts.prefill_s + parts.decode_s + parts.plain_reply_s}

    prefill_share = attempt.usual_prefill_s / (attempt.usual_prefill_s + attempt.usual_decode_s)
    prefill_s = parts.prefill_s + parts.plain_reply_s * prefill_share
    decode_s = parts.decode_s + parts.plain_reply_s * (1 - prefill_share)
    own_prefill_s = min(prefill_s, attempt.usual_prefill_s if was_busy else _most_for_prefill_s(attempt))
    own_decode_s = min(decode_s, attempt.usual_decode_s if was_busy else _most_for_decode_s(attempt))
    lost_share = min(1.0, lost_tokens(attempt) / max(1.0, attempt.prompt_tokens - attempt.cached_tokens))

    return {
        Cause.LOST_CACHE: own_prefill_s * lost_share,
        Cause.PROMPT: own_prefill_s * (1 - lost_share),
        Cause.REPLY: own_decode_s,
        Cause.BUSY_ENGINE if was_busy else Cause.UNKNOWN: prefill_s + decode_s - own_prefill_s - own_decode_s,
    }


def _can_be_told(attempt: LastAttempt, was_busy: bool) -> bool:
    if not attempt.is_streamed and attempt.tokens.prompt is None:  # The reply has not come, and may be of any length.
        return False
    if attempt.circumstances.is_measured:
        return True
    has_one_suspect = attempt.has_long_prefill != attempt.has_long_reply
    return not was_busy and (attempt.is_streamed or has_one_suspect)


def _most_for_prefill_s(attempt: LastAttempt) -> float:
    """How long an idle engine may take over the prompt before that needs another reason."""
    if not attempt.has_long_prefill:
        return _TOLERANCE * attempt.usual_prefill_s + _JITTER_S
    return _LONG_PREFILL_TOLERANCE * attempt.usual_prefill_s if attempt.circumstances.is_measured else inf


def _most_for_decode_s(attempt: LastAttempt) -> float:
    return _TOLERANCE * attempt.usual_decode_s + _JITTER_S if attempt.circumstances.is_measured else inf
