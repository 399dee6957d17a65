"""Shares out a request's time among its causes.

The waits outside the engine were timed. Inside it, the request's own work gets the time that the learned speed
explains. The rest is put down to the other requests there, if there were any, and is otherwise unknown.
"""

from enum import StrEnum
from math import inf
from typing import NamedTuple

from gateway.telemetry.record import LastAttempt
from gateway.telemetry.why.breakdown import Breakdown
from gateway.telemetry.why.own_work import OwnWork

_JITTER_S = 0.05
_TOLERANCE = 2.0  # On an idle engine, work may take this many times as long as usual before that needs a reason.
_LONG_PREFILL_TOLERANCE = 20.0  # Short prompts teach little about long ones.


class Cause(StrEnum):
    SLOW_SENDER = "slow_sender"
    GATEWAY = "gateway"
    KEY_LIMIT = "key_limit"
    SWAP = "swap"
    COLD_LOAD = "cold_load"
    OUTAGE = "outage"
    QUEUE = "queue"
    FAILED_ATTEMPTS = "failed_attempts"
    BUSY_ENGINE = "busy_engine"
    LOST_CACHE = "lost_cache"
    PROMPT = "prompt"
    REPLY = "reply"
    SLOW_READER = "slow_reader"
    UNKNOWN = "unknown"


class _Split(NamedTuple):
    own_s: float
    others_s: float = 0.0
    unknown_s: float = 0.0


def seconds_by_cause(parts: Breakdown, attempt: LastAttempt | None) -> dict[Cause, float]:
    """The largest comes first."""
    seconds = {
        Cause.SLOW_SENDER: parts.receiving_s,
        Cause.GATEWAY: parts.gateway_s,
        Cause.KEY_LIMIT: parts.key_wait_s,
        Cause.SWAP: parts.swap_wait_s,
        Cause.COLD_LOAD: parts.load_s,
        Cause.OUTAGE: parts.outage_wait_s,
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
    prefill = _split_prefill(parts.prefill_s + parts.plain_reply_s * prefill_share, work)
    decode = _split_decode(parts.decode_s + parts.plain_reply_s * (1 - prefill_share), work)
    lost_share = min(1.0, work.lost_tokens / max(1.0, work.prefilled_tokens))
    return {
        Cause.LOST_CACHE: prefill.own_s * lost_share,
        Cause.PROMPT: prefill.own_s * (1 - lost_share),
        Cause.REPLY: decode.own_s,
        Cause.BUSY_ENGINE: prefill.others_s + decode.others_s,
        Cause.UNKNOWN: prefill.unknown_s + decode.unknown_s,
    }


def _can_be_told(work: OwnWork) -> bool:
    attempt = work.attempt
    if attempt.is_length_unknown or (work.was_cold and not work.shows_its_load):
        return False
    if attempt.is_measured:
        return True
    has_one_suspect = work.was_cold or work.has_long_prefill != work.has_long_reply
    return not work.was_shared and (attempt.is_streamed or has_one_suspect)


def _split_prefill(took_s: float, work: OwnWork) -> _Split:
    if not work.has_long_prefill:
        most_s = _TOLERANCE * work.prefill_s + _JITTER_S
    else:
        most_s = _LONG_PREFILL_TOLERANCE * work.prefill_s if work.attempt.is_measured else inf
    if not work.shared_its_start:
        return _on_idle_engine(took_s, most_s)

    # Beyond the wait that was expected, time that its own prefill may have taken cannot be blamed on the others.
    own_s = min(took_s, work.prefill_s)
    unexpected_s = max(0.0, took_s - own_s - _TOLERANCE * work.attempt.estimate.wait_s)
    unknown_s = min(unexpected_s, most_s - own_s + work.unseen_miss_s)
    return _Split(own_s, others_s=took_s - own_s - unknown_s, unknown_s=unknown_s)


def _split_decode(took_s: float, work: OwnWork) -> _Split:
    if not work.shared_its_decode:
        return _on_idle_engine(took_s, _TOLERANCE * work.decode_s + _JITTER_S if work.attempt.is_measured else inf)
    own_s = min(took_s, work.decode_s)
    return _Split(own_s, others_s=took_s - own_s)


def _on_idle_engine(took_s: float, most_s: float) -> _Split:
    """The work may take `most_s` before that needs another reason."""
    own_s = min(took_s, most_s)
    return _Split(own_s, unknown_s=took_s - own_s)
