"""Counts each request that the request log gets, by its day, key and model."""

import hashlib
from collections.abc import Iterable, Mapping
from datetime import date, timedelta
from functools import lru_cache

from gateway.stored.state_file import MAX_USAGE_ROWS, UsageCounts, UsageGroup
from gateway.stored.usage import UsageRow
from gateway.telemetry.record import Record

NO_KEY = ""  # As a key's id, it selects the requests that had no key.
_MAX_TOKENS = 2**31  # An engine's absurd count must not overflow the file's integers.
_DAY_S = 86_400
_EPOCH = date(1970, 1, 1)
_OWNER_DIGITS = 8  # These tell a gateway's keys apart, and are far too few to give one away.
_NOTHING = UsageCounts()


class UnsavedUsage:
    """What the state file does not have yet. Without a file, that is all usage since the start."""

    def __init__(self) -> None:
        self.counts: dict[UsageGroup, UsageCounts] = {}

    def add(self, record: Record) -> None:
        group = UsageGroup(day_of(record.time), record.key_name or "", record.served_model or "", _owner(record.key_id))
        tokens = record.tokens
        added = UsageCounts(1, min(tokens.prompt or 0, _MAX_TOKENS), min(tokens.output or 0, _MAX_TOKENS))
        self.counts[group] = self.counts.get(group, _NOTHING).plus(added)
        if len(self.counts) > MAX_USAGE_ROWS:
            del self.counts[next(iter(self.counts))]

    def saved(self, counts: Mapping[UsageGroup, UsageCounts]) -> None:
        """What has been added since those counts were copied stays."""
        for group in counts.keys() & self.counts.keys():
            rest = self.counts.pop(group).minus(counts[group])
            if rest.requests:
                self.counts[group] = rest


def usage_rows(counts: Iterable[tuple[UsageGroup, UsageCounts]], first_day: str, key_id: str | None) -> list[UsageRow]:
    """The usage of one key, or without one, of all. The rows are in the order of day, key and model."""
    totals: dict[tuple[str, str, str], UsageCounts] = {}
    for (day, key, model, owner), added in counts:
        if day >= first_day and (key_id is None or owner == _owner(key_id)):
            totals[day, key, model] = totals.get((day, key, model), _NOTHING).plus(added)
    return [UsageRow(day, key or None, model or None, *total) for (day, key, model), total in sorted(totals.items())]


def day_of(time: float, days_earlier: int = 0) -> str:
    return _date(int(time // _DAY_S) - days_earlier)


@lru_cache(maxsize=8)
def _date(days_since_epoch: int) -> str:
    return (_EPOCH + timedelta(days_since_epoch)).isoformat()


@lru_cache(maxsize=4096)
def _owner(key_id: str | None) -> str:
    return hashlib.sha256(key_id.encode()).hexdigest()[:_OWNER_DIGITS] if key_id else NO_KEY
