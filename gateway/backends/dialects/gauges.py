"""Picks a few gauges out of an engine's /metrics page, which is too long to parse whole every second."""

import math
import re

from yarl import URL

from gateway.backends.base import Load
from gateway.backends.transport import Transport


class LoadGauges:
    """Each argument is a regular expression for a metric's name. Series of one name are ranks, so they add up."""

    def __init__(self, running: str, waiting: str, cache_usage: str) -> None:
        self._patterns = [
            re.compile(rf"\n(?:{name})(\{{[^\n]*\}})? +([-+.\deE]+)".encode())
            for name in (running, waiting, cache_usage)
        ]

    async def scrape(self, transport: Transport, root: URL) -> Load | None:
        status, page = await transport.get(root / "metrics")
        return self.read(page) if status == 200 else None

    def read(self, page: bytes) -> Load | None:
        running, waiting, cache_usage = (_values(pattern, b"\n" + page) for pattern in self._patterns)
        if not running:
            return None
        return Load(round(sum(running)), round(sum(waiting)) if waiting else None, max(cache_usage, default=None))


def _values(pattern: re.Pattern[bytes], page: bytes) -> list[float]:
    """SGLang repeats its totals for each priority and each tensor-parallel rank: those series are left out."""
    values = (float(value) for labels, value in pattern.findall(page) if not _REPEAT.search(labels))
    return [value for value in values if math.isfinite(value)]


_REPEAT = re.compile(rb'\bpriority="[^"]|\b[tp]p_rank="[1-9]')
