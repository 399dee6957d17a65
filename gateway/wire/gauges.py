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
_SGLANG_CACHE_SIZE = re.compile(rf"\nsglang[:_]max_total_num_tokens({_LABELS})? +({_NUMBER})".encode())
_VLLM_CACHE_CONFIG = re.compile(rf"\nvllm[:_]cache_config_info({_LABELS})".encode())
_WHOLE_NUMBER_LABEL = re.compile(rb'[{,](\w+)="(\d{1,12})"')


@dataclass(frozen=True, slots=True)
class Load:
    """The engine's own figures, which include requests that others sent."""

    running: int
    waiting: int | None = None
    cache_usage: float | None = None  # The share of the KV cache that is in use runs from 0 to 1.
    cache_tokens: int | None = None  # The KV cache has room for this many tokens.
    ranks: int = 1  # Each data-parallel rank runs a batch of its own.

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
        page = b"\n" + page
        for is_running, is_waiting, labels, number in self._sample.findall(page):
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
            cache_tokens=_cache_tokens(page),
            ranks=len(running),
        )


def _cache_tokens(page: bytes) -> int | None:
    """The size of the KV cache, over all ranks. SGLang has a gauge for it, and vLLM tells it in labels."""
    tokens = 0
    for labels, number in _SGLANG_CACHE_SIZE.findall(page):
        if math.isfinite(float(number)) and not _REPEATED_SERIES.search(labels):
            tokens += int(float(number))
    for labels in _VLLM_CACHE_CONFIG.findall(page):
        figures = {name: int(number) for name, number in _WHOLE_NUMBER_LABEL.findall(labels)}
        in_blocks = figures.get(b"num_gpu_blocks", 0) * figures.get(b"block_size", 0)
        tokens += figures.get(b"kv_cache_size_tokens", in_blocks)
    return tokens or None


ANY_ENGINE = GaugeReader(VLLM, SGLANG, LLAMACPP)
