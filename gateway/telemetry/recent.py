"""The requests that are open, the last ones that finished, and slow or failed ones from before those."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from heapq import merge
from itertools import islice
from operator import attrgetter
from statistics import median

from msgspec import Struct

from gateway.stored.status import LatencyStatus
from gateway.telemetry.record import Record

KEPT = 1000
_SLOW_S = 5.0
_arrival = attrgetter("arrived_at")


class RequestFilter(Struct, frozen=True, kw_only=True):
    key_id: str | None = None
    search: str = ""  # This is part of the id, key, model, target or error, in lower case.
    outcome: str | None = None
    min_s: float = 0.0

    def passes(self, record: Record) -> bool:
        return (
            self.key_id in (None, record.key_id)
            and record.e2e_s >= self.min_s
            and self.outcome in (None, "open" if record.is_open else record.ending.outcome)
            and (not self.search or self.search in _searchable(record))
        )


class RecentRequests:
    def __init__(self, open_requests: Callable[[str | None], Iterable[Record]]) -> None:
        """`open_requests` gives them as they stand, newest first: those with an id, or all."""
        self._open_requests = open_requests
        self._finished: deque[Record] = deque(maxlen=KEPT)
        self._slow_or_failed: deque[Record] = deque(maxlen=KEPT)  # They come here when they leave the others.

    def add(self, record: Record) -> None:
        if len(self._finished) == KEPT:
            oldest = self._finished[0]
            if oldest.e2e_s >= _SLOW_S or oldest.ending.outcome == "backend_error":
                self._slow_or_failed.append(oldest)
        self._finished.append(record)

    def newest_first(self, wanted: RequestFilter, limit: int) -> list[Record]:
        finished = sorted((*self._slow_or_failed, *self._finished), key=_arrival, reverse=True)
        records = merge(self._open_requests(None), finished, key=_arrival, reverse=True)
        return list(islice(filter(wanted.passes, records), limit))

    def find(self, request_id: str, key_id: str | None) -> Record | None:
        """Clients choose their own ids, so several requests may have the same one. The newest counts."""
        records = (*self._open_requests(request_id), *self._finished, *self._slow_or_failed)
        matches = [record for record in records if record.id == request_id and key_id in (None, record.key_id)]
        return max(matches, key=_arrival, default=None)

    def latencies(self) -> dict[str, LatencyStatus]:
        """For each target's name, the medians of those requests that it served whole."""
        served = defaultdict(list)
        for record in self._finished:
            if (attempt := record.journey.last_attempt) and record.ending.outcome == "ok":
                served[attempt.target.id].append(record)
        return {str(target): _latency(records) for target, records in served.items()}


def _latency(records: list[Record]) -> LatencyStatus:
    ttfts_s = [ttft_s for record in records if (ttft_s := record.ttft_s) is not None]
    return LatencyStatus(
        requests=len(records),
        ttft_p50_s=round(median(ttfts_s), 4) if ttfts_s else None,
        e2e_p50_s=round(median(record.e2e_s for record in records), 4),
    )


def _searchable(record: Record) -> str:
    attempt = record.journey.last_attempt
    words = (record.id, record.key_name, attempt.target.id if attempt else record.model, record.ending.error_code)
    return " ".join(str(word) for word in words if word).lower()
