"""Sums up several routers' scores over the same seeds, as cells of a table."""

import statistics
from collections.abc import Sequence

from testbed.traffic.scoring import ReplayScore

SCORE_TITLES = ("Mean, ms", "First token p99, ms", "Hit rate", "Timed out", "Failed")
LEGEND = (
    "Times are scaled, and are geometric means over the seeds; time-outs and failures are totals. "
    "A ratio is the geometric mean over the seeds, with the worst seed in brackets. The engines are simulated."
)


def score_cells(by_seed: Sequence[ReplayScore]) -> list[str]:
    return [
        f"{statistics.geometric_mean(score.mean_s for score in by_seed) * 1e3:,.0f}",
        f"{statistics.geometric_mean(score.ttft_p99_s for score in by_seed) * 1e3:,.0f}",
        f"{statistics.fmean(score.hit_rate for score in by_seed):.0%}",
        f"{sum(score.timed_out for score in by_seed):,}",
        f"{sum(score.failed for score in by_seed):,}",
    ]


def best_on_each_seed(routers: Sequence[Sequence[ReplayScore]]) -> list[ReplayScore]:
    """The scores of whichever router had the lowest mean latency."""
    return [min(scores, key=lambda score: score.mean_s) for scores in zip(*routers, strict=True)]


def mean_ratio(ours: Sequence[ReplayScore], theirs: Sequence[ReplayScore]) -> str:
    return _ratio_cell([our.mean_s / their.mean_s for our, their in zip(ours, theirs, strict=True)])


def ttft_ratio(ours: Sequence[ReplayScore], theirs: Sequence[ReplayScore]) -> str:
    return _ratio_cell([our.ttft_p99_s / their.ttft_p99_s for our, their in zip(ours, theirs, strict=True)])


def _ratio_cell(ratios: Sequence[float]) -> str:
    return f"{statistics.geometric_mean(ratios):.2f} ({max(ratios):.2f})"
