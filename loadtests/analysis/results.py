"""Sorts a run's measurements by target and by load."""

import statistics
from collections import Counter
from dataclasses import dataclass

from loadtests.analysis.capacity import Capacity, capacity
from loadtests.analysis.figures import Row
from loadtests.analysis.points import MeasuredStages, Point
from loadtests.records.run import BenchTarget, Run, Stage
from loadtests.workload.profile import Load, Profile


@dataclass(kw_only=True)
class TargetResult:
    """One target, with one combination of settings."""

    name: str  # This is what reports call it.
    target: BenchTarget
    profile: Profile
    by_load: list[Point]  # The lowest load comes first.
    overall: Point  # This is the one at the highest load that held, or else at the lowest load.
    capacity: Capacity
    load_s: float | None  # This is the median time that its engine took to load.

    @property
    def stages(self) -> list[Stage]:
        return [stage for point in self.by_load for stage in point.stages]

    @property
    def points(self) -> list[Point]:
        """What is plotted: each load, or each repeat if there is only one load."""
        return self.by_load if self.profile.has_several_loads else self.overall.repeats

    @property
    def rows(self) -> list[Point]:
        """What is tabulated. A target that was never measured still has a row."""
        return self.by_load or [self.overall]

    @property
    def judged(self) -> list[Point]:
        """What thresholds and notices concern. A sweep overloads its target on purpose, so most of it is left out."""
        return [self.overall] if self.profile.sweep else self.rows

    @property
    def errors(self) -> Counter[str]:
        errors: Counter[str] = Counter()
        for point in self.by_load:
            errors.update(point.figures.errors)
        return errors

    @property
    def highest_load(self) -> Load | None:
        """One load shows no limit, so a run of one load has none."""
        return self.capacity.highest_held if self.profile.has_several_loads else None

    @property
    def max_rate(self) -> float | None:
        return self.highest_load if self.profile.rate else None

    def at(self, load: Load) -> Point | None:
        return next((point for point in self.by_load if point.load == load), None)

    def row(self, point: Point | None = None) -> Row:
        limits = {"max_rate": self.max_rate, "max_users": self.highest_load if self.profile.users else None}
        return (point or self.overall).figures.row() | limits


def target_results(run: Run, measured: MeasuredStages) -> list[TargetResult]:
    """A target that never started has no result, only its failure."""
    targets = [each for each in run.targets if run.stages_of(each) or not run.has_failed(each.name, each.settings)]
    return [_result(run, target, measured) for target in targets]


def _result(run: Run, target: BenchTarget, measured: MeasuredStages) -> TargetResult:
    profile = run.profile
    stages = run.stages_of(target)
    # A stage that was cut short lacks its slowest requests, and could make a load seem to hold.
    by_load = measured.points(stage for stage in stages if stage.complete or not profile.has_several_loads)
    limit = capacity(by_load, profile)
    shown = [point for point in by_load if point.load == limit.highest_held] or by_load
    load_times_s = [stage.load_s for stage in stages if stage.load_s]
    return TargetResult(
        name=run.title(target.name, target.settings),
        target=target,
        profile=profile,
        by_load=by_load,
        overall=shown[0] if shown else measured.point([], profile.loads[0], open_loop=bool(profile.rate)),
        capacity=limit,
        load_s=statistics.median(load_times_s) if load_times_s else None,
    )
