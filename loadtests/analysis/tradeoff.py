"""Quality against speed: which targets nothing beats on both."""

from dataclasses import dataclass

from loadtests.analysis.results import TargetResult


@dataclass
class Standing:
    result: TargetResult
    quality: float
    figure: float  # This is the verdict's median time at the lowest load, or a sweep's highest rate.
    unbeaten: bool = False


def standings(results: list[TargetResult], metric: str) -> list[Standing]:
    """Those of the targets that have both a quality and a reliable speed."""
    found = []
    for result in results:
        figure = _speed_figure(result, metric)
        if figure and result.target.quality is not None:
            found.append(Standing(result, result.target.quality, figure))
    for standing in found:
        standing.unbeaten = not any(_beats(other, standing, metric) for other in found)
    return found


def _speed_figure(result: TargetResult, metric: str) -> float | None:
    if metric == "max_rate":
        return result.max_rate
    return result.by_load[0].comparable_median_s(metric) if result.by_load else None


def _beats(one: Standing, other: Standing, metric: str) -> bool:
    """Whether `one` is better in quality or speed, and worse in neither."""
    if one.result.target.reference != other.result.target.reference:  # Their qualities are on different scales.
        return False
    quality_lead = one.quality - other.quality
    speed_lead = one.figure - other.figure if metric == "max_rate" else other.figure - one.figure
    return min(quality_lead, speed_lead) >= 0 and max(quality_lead, speed_lead) > 0
