"""Reads an engine's load from its /metrics page.

The page is too long to parse whole every second, so one regular expression picks out the few gauges that matter.
"""

import math
import re
from dataclasses import dataclass

_LABELS = r"\{[^\n]*\}"
_NUMBER = r"\d+\.?\d*(?:[eE][-+]?\d+)?"

# SGLang repeats its totals for each priority, and for each tensor- or pipeline-parallel rank.
_REPEATED_SERIES = re.compile(rb'\bpriority="[^"]|\b[tp]p_rank="[1-9]')


@dataclass(frozen=True, slots=True)
class Load:
    """The engine's own figures, which include requests that others sent."""

    running: int
    waiting: int | None = None
    cache_usage: float | None = None  # of the KV cache, 0 to 1
    cache_tokens: int | None = None  # the size of the KV cache

    @property
    def open_requests(self) -> int:
        return self.running + (self.waiting or 0)


@dataclass(frozen=True, slots=True)
class GaugeNames:
    """What an engine calls its gauges. Each field is a regular expression."""

    running: str
    waiting: str
    cache_usage: str


VLLM = GaugeNames(
    running="vllm[:_]num_requests_running",
    waiting="vllm[:_]num_requests_waiting",
    cache_usage="vllm[:_](?:kv|gpu)_cache_usage_perc",
)
SGLANG = GaugeNames(
    running="sglang[:_]num_running_reqs",
    waiting="sglang[:_]num_queue_reqs",
    cache_usage="sglang[:_]token_usage",
)
LLAMACPP = GaugeNames(
    running="llamacpp[:_]requests_processing",
    waiting="llamacpp[:_]requests_deferred",
    cache_usage="llamacpp[:_]kv_cache_usage_ratio",
)


class GaugeReader:
    """Reads the gauges of the given engines. Several series of one gauge are data-parallel ranks, so they add up."""

    def __init__(self, *engines: GaugeNames) -> None:
        running = "|".join(names.running for names in engines)
        waiting = "|".join(names.waiting for names in engines)
        cache_usage = "|".join(names.cache_usage for names in engines)
        # A pattern that starts with a literal newline is searched much faster than one that starts with `^`.
        self._sample = re.compile(rf"\n(?:({running})|({waiting})|{cache_usage})({_LABELS})? +({_NUMBER})".encode())

    def read(self, page: bytes) -> Load | None:
        """None if the page does not tell how many requests are running."""
        running: list[float] = []
        waiting: list[float] = []
        cache_usage: list[float] = []
        for is_running, is_waiting, labels, number in self._sample.findall(b"\n" + page):
            value = float(number)
            if not math.isfinite(value) or _REPEATED_SERIES.search(labels):
                continue
            if is_running:
                running.append(value)
            elif is_waiting:
                waiting.append(value)
            else:
                cache_usage.append(value)
        if not running:
            return None
        return Load(
            running=sum(map(round, running)),
            waiting=sum(map(round, waiting)) if waiting else None,
            cache_usage=max(cache_usage, default=None),
        )


ANY_ENGINE = GaugeReader(VLLM, SGLANG, LLAMACPP)
