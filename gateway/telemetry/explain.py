"""What the admin routes say of a request: where its time went, and why it was sent where it was."""

from typing import Any

import msgspec

from gateway.config.schema import PolicyName
from gateway.routing.decisions import Candidate
from gateway.telemetry.record import LastAttempt, Record
from gateway.telemetry.request_log import log_line
from gateway.telemetry.why.breakdown import breakdown_of
from gateway.telemetry.why.summary import duration, summarize
from gateway.wire.adjustments import DESCRIPTIONS

_DECIMALS = 4
_PART_DECIMALS = 6  # With these, the parts of even the quickest request add up.
_DISADVANTAGES = {
    "swap_s": "its engine had to be started",
    "wait_s": "other requests were ahead",
    "cold_start_s": "its model had to be loaded",
    "prefill_s": "its prefill would take longer",
    "decode_s": "it would write more slowly",
    "delay_to_others_s": "it would hold up other requests",
    "later_turns_s": "the conversation's later turns would cost more",
}


def listing(record: Record) -> dict[str, Any]:
    """Its line in the request log, or what that would be so far."""
    line = msgspec.structs.asdict(log_line(record))
    return line | {"outcome": "open"} if record.is_open else line


def explanation(record: Record, policy: PolicyName) -> dict[str, Any]:
    journey = record.journey
    attempt = journey.last_attempt
    candidates = sorted(journey.grounds.candidates, key=lambda candidate: candidate.estimate.cost_s)
    line = listing(record)
    parts = breakdown_of(msgspec.structs.replace(record, e2e_s=line["e2e_s"]))  # They add up to the rounded time.
    summary = summarize(record, parts)
    return {
        **line,
        "summary": summary.sentence,
        "cause": summary.cause,
        "breakdown": {name: round(seconds, _PART_DECIMALS) for name, seconds in msgspec.structs.asdict(parts).items()},
        **_choice(record, attempt),
        "adjustments": {name: DESCRIPTIONS[name] for name in journey.adjusted},
        "actual": _rounded(ttft_s=record.ttft_s, e2e_s=record.e2e_s),
        "candidates": [_candidate(candidate, attempt, policy) for candidate in candidates],
        "excluded": [
            {"target": str(target.id), "quality": target.spec.quality.recovery, "reason": reason}
            for target, reason in journey.grounds.excluded.items()
        ],
        "failed_attempts": [
            {"target": str(failed.target), "error": failed.error_code} for failed in journey.failed_attempts
        ],
    }


def _choice(record: Record, attempt: LastAttempt | None) -> dict[str, Any]:
    if attempt is None:
        return {"target": None, "quality": None, "trial": False, "predicted": None}
    before_sending_s = attempt.sent_at - record.arrived_at
    return {
        "target": str(attempt.target.id),
        "quality": attempt.target.quality.recovery,
        "trial": attempt.is_trial,
        "predicted": _rounded(
            ttft_s=before_sending_s + attempt.estimate.ttft_s,
            e2e_s=before_sending_s + attempt.estimate.finish_s,
        ),
    }


def _candidate(candidate: Candidate, attempt: LastAttempt | None, policy: PolicyName) -> dict[str, Any]:
    estimate = candidate.estimate
    return {
        "target": str(candidate.target.id),
        "chosen": attempt is not None and estimate is attempt.estimate,
        "reason": _why_it_lost(candidate, attempt, policy) if attempt else None,
        "quality": candidate.target.spec.quality.recovery,
        **_rounded(cost_s=estimate.cost_s, **estimate.parts()),
        "uncached_tokens": round(estimate.uncached_tokens),
    }


def _why_it_lost(candidate: Candidate, attempt: LastAttempt, policy: PolicyName) -> str | None:
    """Like the reason for an exclusion, it is worded to follow the target's name."""
    if candidate.estimate is attempt.estimate:
        return None
    if policy != "predicted":
        return f"was not next under the {policy} policy" if candidate.has_room else "had no free place"
    extra_s = candidate.estimate.cost_s - attempt.estimate.cost_s
    if round(extra_s, 3) > 0:
        own, chosen = candidate.estimate.parts(), attempt.estimate.parts()
        part = max(own, key=lambda name: own[name] - chosen[name])
        return f"would have cost {duration(extra_s)} more, mostly because {_DISADVANTAGES[part]}"
    if attempt.is_trial:
        return "gave way to a trial, which measures the chosen target"
    return "would have cost the same" if round(extra_s, 3) == 0 else "would have started too late for the deadline"


def _rounded(**seconds: float | None) -> dict[str, float | None]:
    return {name: None if value is None else round(value, _DECIMALS) for name, value in seconds.items()}
