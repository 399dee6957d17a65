"""Why recent requests went where they did."""

from collections import deque
from typing import Any

import msgspec

from gateway.routing.decisions import Candidate
from gateway.telemetry.record import LastAttempt, Record
from gateway.telemetry.request_log import log_line
from gateway.wire.adjustments import DESCRIPTIONS

KEPT = 1000
_DECIMALS = 4


class RecentRequests:
    def __init__(self) -> None:
        self._records: deque[Record] = deque(maxlen=KEPT)

    def add(self, record: Record) -> None:
        self._records.append(record)

    def newest_first(self, key_id: str | None) -> list[Record]:
        """The requests of one key, or without one, of all."""
        return [record for record in reversed(self._records) if key_id in (None, record.key_id)]

    def explain(self, request_id: str, key_id: str | None) -> dict[str, Any] | None:
        """Clients choose their own ids, so several requests may have the same one. The newest counts."""
        record = next((record for record in self.newest_first(key_id) if record.id == request_id), None)
        return _explanation(record) if record else None


def _explanation(record: Record) -> dict[str, Any]:
    journey = record.journey
    attempt = journey.last_attempt
    candidates = sorted(journey.grounds.candidates, key=lambda candidate: candidate.estimate.cost_s)
    return {
        **msgspec.structs.asdict(log_line(record)),
        **_choice(record, attempt),
        "adjustments": {name: DESCRIPTIONS[name] for name in journey.adjusted},
        "actual": _rounded(ttft_s=record.ttft_s, e2e_s=record.e2e_s),
        "candidates": [_candidate(candidate, attempt) for candidate in candidates],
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


def _candidate(candidate: Candidate, attempt: LastAttempt | None) -> dict[str, Any]:
    estimate = candidate.estimate
    return {
        "target": str(candidate.target.id),
        "chosen": attempt is not None and estimate is attempt.estimate,
        "quality": candidate.target.spec.quality.recovery,
        **_rounded(cost_s=estimate.cost_s, **estimate.parts()),
        "uncached_tokens": round(estimate.uncached_tokens),
    }


def _rounded(**seconds: float | None) -> dict[str, float | None]:
    return {name: None if value is None else round(value, _DECIMALS) for name, value in seconds.items()}
