"""Sorts a run's measurements by target and by load."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from loadtests.analysis.figures import Figures, Row, figures, objective_holds
from loadtests.analysis.pacing import PacedMeasurements, Pacing
from loadtests.analysis.sweep import bracket
from loadtests.records.measurement import Measurement
from loadtests.records.run import BenchTarget, Run, Stage
from loadtests.workload.profile import Objective, Profile

MAX_ERROR_RATE = 0.05  # Past this, a target's figures describe only the requests that it chose to answer.


class _ByStage(NamedTuple):
    measurements: defaultdict[int, list[Measurement]]
    pacing: defaultdict[int, Pacing]


@dataclass
class Point:
    """Stages of one target taken together."""

    rate: float | None
    stages: list[Stage]
    measurements: list[Measurement]
    pacing: Pacing
    figures: Figures

    @property
    def succeeded(self) -> list[Measurement]:
        return [measurement for measurement in self.measurements if measurement.ok]


@dataclass
class TargetResult:
    target: BenchTarget
    overall: Point  # The table shows this: all repeats, or in a sweep those at the highest rate that held.
    points: list[Point]  # There is one for each repeat, or in a sweep for each rate.
    max_rate: float | None = None  # This is the highest rate of a sweep that held.
    failed_rate: float | None = None  # This is the lowest one that did not.

    @property
    def name(self) -> str:
        return self.target.name

    @property
    def stages(self) -> list[Stage]:
        return [stage for point in self.points for stage in point.stages]

    @property
    def errors(self) -> Counter[str]:
        """Those at every rate of a sweep, not only at the one shown."""
        errors: Counter[str] = Counter()
        for point in self.points:
            errors.update(point.figures.errors)
        return errors

    @property
    def is_reliable(self) -> bool:
        error_rate = self.overall.figures.error_rate
        return error_rate is None or error_rate <= MAX_ERROR_RATE

    @property
    def lacks_usage(self) -> bool:
        return any(measurement.output_tokens is None for measurement in self.overall.succeeded)

    def row(self) -> Row:
        return self.overall.figures.row() | {"max_rate": self.max_rate}


def target_results(run: Run, paced: PacedMeasurements) -> list[TargetResult]:
    """Leaves out warm-ups, and requests that were cancelled when the run was stopped."""
    by_stage = _ByStage(defaultdict(list), paced.pacing_by_stage)
    for measurement in sorted(paced.measurements, key=lambda each: each.offset_s):
        if not measurement.cancelled:
            by_stage.measurements[measurement.stage].append(measurement)
    results = []
    for target in run.targets:
        stages = [stage for stage in run.stages if stage.target == target.name and not stage.warmup]
        results.append(_result(target, stages, by_stage, run.profile))
    return results


def _result(target: BenchTarget, stages: list[Stage], by_stage: _ByStage, profile: Profile) -> TargetResult:
    objective = profile.objective
    if profile.sweep and (points := _points_by_rate(stages, by_stage, objective)):
        held, failed = bracket({rate: objective_holds(point.measurements, objective) for rate, point in points.items()})
        shown_rate = min(points) if held is None else held
        return TargetResult(target, points[shown_rate], list(points.values()), max_rate=held, failed_rate=failed)
    repeats = [_point([stage], by_stage, objective) for stage in stages]
    return TargetResult(target, _point(stages, by_stage, objective), repeats)


def _points_by_rate(stages: list[Stage], by_stage: _ByStage, objective: Objective) -> dict[float, Point]:
    """The lowest rate comes first. Stages that were cut short are left out."""
    stages_by_rate = defaultdict(list)
    for stage in stages:
        if stage.rate and stage.complete:
            stages_by_rate[stage.rate].append(stage)
    return {rate: _point(stages_by_rate[rate], by_stage, objective) for rate in sorted(stages_by_rate)}


def _point(stages: list[Stage], by_stage: _ByStage, objective: Objective) -> Point:
    measurements = [measurement for stage in stages for measurement in by_stage.measurements[stage.index]]
    pacing = Pacing.joined(by_stage.pacing[stage.index] for stage in stages)
    rate = stages[0].rate if stages else None
    return Point(rate, stages, measurements, pacing, figures(stages, measurements, pacing, objective))
