"""Picks a few gauges out of an engine's /metrics page, which is too long to parse whole every second."""

import math
import re

from yarl import URL

from gateway.backends.base import Load
from gateway.backends.http.transport import Transport

# SGLang repeats its totals for each priority, and for each tensor- or pipeline-parallel rank.
_REPEATED_SERIES = re.compile(rb'\bpriority="[^"]|\b[tp]p_rank="[1-9]')


class LoadGauges:
    """Each argument is a regular expression for a metric's name. Series of one name are ranks, so they add up."""

    def __init__(self, running: str, waiting: str, cache_usage: str) -> None:
        self._names = (running, waiting, cache_usage)
        any_name = "|".join(f"({name})" for name in self._names)
        self._sample = re.compile(rf"\n(?:{any_name})(\{{[^\n]*\}})? +(\d+\.?\d*(?:[eE][-+]?\d+)?)".encode())

    def __or__(self, other: "LoadGauges") -> "LoadGauges":
        return LoadGauges(*map("|".join, zip(self._names, other._names, strict=True)))

    async def scrape(self, transport: Transport, root: URL) -> Load | None:
        status, page = await transport.get_optional(root / "metrics")
        return self.read(page) if status == 200 else None

    def read(self, page: bytes) -> Load | None:
        running: list[float] = []
        waiting: list[float] = []
        cache_usage: list[float] = []
        for is_running, is_waiting, _, labels, value in self._sample.findall(b"\n" + page):
            if math.isfinite(float(value)) and not _REPEATED_SERIES.search(labels):
                (running if is_running else waiting if is_waiting else cache_usage).append(float(value))
        if not running:
            return None
        return Load(round(sum(running)), round(sum(waiting)) if waiting else None, max(cache_usage, default=None))
