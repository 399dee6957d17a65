"""Quality against speed: which targets nothing beats on both."""

from dataclasses import dataclass

from loadtests.analysis.results import TargetResult
from loadtests.analysis.verdict import MAX_ERROR_RATE


@dataclass
class Standing:
    result: TargetResult
    quality: float
    figure: float  # the median time that the verdict rests on, or a sweep's highest rate
    unbeaten: bool = False


def standings(results: list[TargetResult], metric: str) -> list[Standing]:
    """Of the targets with a quality and a reliable speed. Qualities against different references are not compared."""
    column, sign = (metric, 1) if metric == "max_rate" else (f"{metric}_p50_s", -1)
    found = [
        Standing(result, result.target.quality, figure)
        for result in results
        if result.target.quality is not None
        and (figure := result.row()[column])
        and (result.overall.figures.error_rate or 0) <= MAX_ERROR_RATE
        and not (metric == "e2e" and result.lacks_usage)
    ]

    def beats(one: Standing, other: Standing) -> bool:
        margins = one.quality - other.quality, sign * (one.figure - other.figure)
        return one.result.target.reference == other.result.target.reference and min(margins) >= 0 and max(margins) > 0

    for standing in found:
        standing.unbeaten = not any(beats(other, standing) for other in found)
    return found
