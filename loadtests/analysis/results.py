"""Sorts a run's records by target and by load."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from loadtests.analysis.figures import Figures, figures, objective_holds
from loadtests.records.measurement import Measurement
from loadtests.records.run import BenchTarget, Run, Stage
from loadtests.run.schedule import bracket


@dataclass
class Point:
    """Stages of one target taken together."""

    rate: float | None
    stages: list[Stage]
    records: list[Measurement]
    figures: Figures


@dataclass
class TargetResult:
    target: BenchTarget
    overall: Point  # what the table shows: all repeats, or in a sweep those at the highest rate that held
    points: list[Point]  # each repeat, or in a sweep each rate
    max_rate: float | None = None
    failed_rate: float | None = None

    @property
    def name(self) -> str:
        return self.target.name

    @property
    def errors(self) -> Counter[str]:
        """At every rate of a sweep, not only the one shown."""
        return sum((Counter(point.figures.errors) for point in self.points), Counter())

    @property
    def lacks_usage(self) -> bool:
        return any(record.ok and record.output_tokens is None for record in self.overall.records)

    def row(self) -> dict[str, float | None]:
        return self.overall.figures.row() | {"max_rate": self.max_rate}


def results(run: Run, records: list[Measurement]) -> list[TargetResult]:
    """Leaves out warm-ups, and requests that were cancelled when the run was stopped."""
    by_stage = defaultdict(list)
    for record in sorted(records, key=lambda record: record.offset_s):
        if not record.cancelled:
            by_stage[record.stage].append(record)

    def point(stages: list[Stage]) -> Point:
        chosen = [record for stage in stages for record in by_stage[stage.index]]
        return Point(stages[0].rate if stages else None, stages, chosen, figures(stages, chosen, run.profile.objective))

    def result(target: BenchTarget) -> TargetResult:
        stages = [stage for stage in run.stages if stage.target == target.name and not stage.warmup]
        rates = sorted({stage.rate for stage in stages if stage.rate and stage.complete})
        if not run.profile.sweep or not rates:
            return TargetResult(target, point(stages), [point([stage]) for stage in stages])
        points = {rate: point([stage for stage in stages if stage.rate == rate and stage.complete]) for rate in rates}
        held, failed = bracket({rate: objective_holds(points[rate].records, run.profile.objective) for rate in rates})
        return TargetResult(target, points[held or rates[0]], list(points.values()), held, failed)

    return [result(target) for target in run.targets]
