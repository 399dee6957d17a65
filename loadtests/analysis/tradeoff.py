"""Quality against speed: which targets nothing beats on both."""

from dataclasses import dataclass

from loadtests.analysis.results import TargetResult
from loadtests.errors import UsageError
from loadtests.records.fidelity import Agreement
from loadtests.records.run import BenchTarget


@dataclass
class Standing:
    result: TargetResult
    quality: float
    figure: float  # This is the verdict's median time at the lowest load, or a sweep's highest rate.
    unbeaten: bool = False


def rate_by_agreement(targets: list[BenchTarget], agreements: list[Agreement]) -> None:
    """A score and an agreement cannot share an axis, so a target that has no agreement loses its quality."""
    for target in targets:
        found = next((one for one in agreements if _describes(one, target)), None)
        target.quality = found.top1_agreement if found else None
        target.reference = found.reference if found else None
        target.agreement_method = found.method if found else None
    if all(target.quality is None for target in targets):
        compared = ", ".join(dict.fromkeys(one.target for one in agreements)) or "nothing"
        raise UsageError(f"--fidelity has no agreement for any target of this run. It compared {compared}.")


def _describes(agreement: Agreement, target: BenchTarget) -> bool:
    """Either name may leave out the backend."""
    shorter, longer = sorted([agreement.target, target.model], key=len)
    is_same_pin = longer == shorter or longer.startswith(f"{shorter}@")
    return is_same_pin and agreement.checkpoint == target.checkpoint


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


def _scale(target: BenchTarget) -> tuple[str | None, str | None]:
    """Qualities can be compared only if this is the same."""
    return target.reference, target.agreement_method


def _beats(one: Standing, other: Standing, metric: str) -> bool:
    """Whether `one` is better in quality or speed, and worse in neither."""
    if _scale(one.result.target) != _scale(other.result.target):
        return False
    quality_lead = one.quality - other.quality
    speed_lead = one.figure - other.figure if metric == "max_rate" else other.figure - one.figure
    return min(quality_lead, speed_lead) >= 0 and max(quality_lead, speed_lead) > 0
