"""Quality against speed: which targets nothing beats on both."""

from dataclasses import dataclass

from loadtests.analysis.results import TargetResult


@dataclass
class Standing:
    result: TargetResult
    quality: float
    figure: float  # This is the median time that the verdict rests on, or a sweep's highest rate.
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
    if not result.is_reliable:
        return None
    if metric == "max_rate":
        return result.max_rate
    if metric == "e2e" and result.lacks_usage:  # It may be quick only because it writes less.
        return None
    return result.row()[f"{metric}_p50_s"]


def _beats(one: Standing, other: Standing, metric: str) -> bool:
    """Whether `one` is better in quality or speed, and worse in neither."""
    if one.result.target.reference != other.result.target.reference:  # Their qualities are on different scales.
        return False
    quality_lead = one.quality - other.quality
    speed_lead = one.figure - other.figure if metric == "max_rate" else other.figure - one.figure
    return min(quality_lead, speed_lead) >= 0 and max(quality_lead, speed_lead) > 0
