"""How long a run lasts, and how it is scored. All times are scaled ones."""

import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

WARM_UP_S = 10.0  # Requests before this time are sent but not scored.
DURATION_S = 44.0  # No request is sent after this time.
TIMEOUT_S = 12.0  # A request that fails or takes longer counts as this.


class TurnTiming(NamedTuple):
    """Latency counts from `at`, the time at which the request was due to be sent."""

    at: float
    outcome: Literal["done", "failed", "timed_out"]
    ttft_s: float = TIMEOUT_S
    e2e_s: float = TIMEOUT_S


class CacheCount(NamedTuple):
    """As the engines count them."""

    prompt_tokens: int = 0
    cached_tokens: int = 0

    def since(self, earlier: "CacheCount") -> "CacheCount":
        return CacheCount(self.prompt_tokens - earlier.prompt_tokens, self.cached_tokens - earlier.cached_tokens)


@dataclass(frozen=True)
class ReplayScore:
    mean_s: float
    ttft_p50_s: float
    ttft_p99_s: float
    hit_rate: float  # The rate is cached tokens divided by prompt tokens.
    failed: int
    timed_out: int
    requests: int


def p99(values: Iterable[float]) -> float:
    return statistics.quantiles(values, n=100)[-1]


def score_of(timings: Iterable[TurnTiming], since_warm_up: CacheCount) -> ReplayScore:
    scored = [timing for timing in timings if timing.at >= WARM_UP_S]
    return ReplayScore(
        mean_s=statistics.fmean(timing.e2e_s for timing in scored),
        ttft_p50_s=statistics.median(timing.ttft_s for timing in scored),
        ttft_p99_s=p99(timing.ttft_s for timing in scored),
        hit_rate=since_warm_up.cached_tokens / max(1, since_warm_up.prompt_tokens),
        failed=sum(timing.outcome == "failed" for timing in scored),
        timed_out=sum(timing.outcome == "timed_out" for timing in scored),
        requests=len(scored),
    )
