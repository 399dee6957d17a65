"""Why recent requests went where they did."""

from collections import OrderedDict
from typing import Any

from gateway.routing.cost import Estimate
from gateway.telemetry.record import Record
from gateway.telemetry.request_log import summary

KEPT = 1000


class RecentRequests:
    def __init__(self) -> None:
        self._records: OrderedDict[str, Record] = OrderedDict()

    def add(self, record: Record) -> None:
        self._records[record.id] = record
        self._records.move_to_end(record.id)
        if len(self._records) > KEPT:
            self._records.popitem(last=False)

    def explain(self, request_id: str) -> dict[str, Any] | None:
        record = self._records.get(request_id)
        if record is None:
            return None
        chosen, sent_s = record.chosen, record.sent_s
        return summary(record) | {
            "target": record.target and record.target.name,
            "quality": record.target and record.target.quality.recovery,
            "trial": record.trial,
            "predicted": chosen and _rounded(ttft_s=sent_s + chosen.ttft_s, e2e_s=sent_s + chosen.finish_s),
            "actual": _rounded(ttft_s=record.ttft_s, e2e_s=record.e2e_s),
            "candidates": [
                _candidate(one, one is chosen) for one in sorted(record.estimates, key=lambda one: one.cost_s)
            ],
            "excluded": [
                {"target": target.name, "quality": target.quality.recovery, "reason": reason}
                for target, reason in record.excluded
            ],
            "failed_attempts": [{"target": target.name, "error": code} for target, code in record.failed_attempts],
        }


def _candidate(estimate: Estimate, chosen: bool) -> dict[str, Any]:
    parts = ("cost_s", "wait_s", "cold_start_s", "prefill_s", "decode_s", "delay_to_others_s")
    return {
        "target": estimate.target.name,
        "chosen": chosen,
        "quality": estimate.target.quality.recovery,
        **_rounded(**{part: getattr(estimate, part) for part in parts}),
        "uncached_tokens": round(estimate.uncached_tokens),
    }


def _rounded(**seconds: float | None) -> dict[str, float | None]:
    return {name: value and round(value, 4) for name, value in seconds.items()}
