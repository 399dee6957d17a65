"""One target at one load, which is a point of its curve."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from loadtests import wording
from loadtests.analysis.figures import Figures, figures, samples
from loadtests.analysis.intervals import Estimate, TimesByRepeat, geometric_interval, median_interval
from loadtests.analysis.pacing import Pacing
from loadtests.records.measurement import Measurement
from loadtests.records.run import Stage
from loadtests.workload.profile import Load, Objective

MAX_ERROR_RATE = 0.05  # Past this, a target's figures describe only the requests that it chose to answer.


@dataclass(kw_only=True)
class Point:
    """Stages of one target at one load, taken together."""

    load: Load
    open_loop: bool
    stages: list[Stage]
    measurements: list[Measurement]  # Each stage's are in order of arrival.
    pacing: Pacing
    figures: Figures
    repeats: list["Point"]  # There is one for each stage, and these have none of their own.

    @property
    def succeeded(self) -> list[Measurement]:
        return [measurement for measurement in self.measurements if measurement.ok]

    @property
    def is_reliable(self) -> bool:
        return (self.figures.error_rate or 0) <= MAX_ERROR_RATE

    @property
    def lacks_usage(self) -> bool:
        return any(measurement.output_tokens is None for measurement in self.succeeded)

    def describe_load(self) -> str:
        return wording.loads([self.load], open_loop=self.open_loop)

    def meets(self, objective: Objective) -> bool:
        return (self.figures.good_share or 0) >= objective.share

    def comparable_median_s(self, metric: str) -> float | None:
        """None if the target may be quick only because it fails, or because it writes less."""
        if not self.is_reliable or (metric == "e2e" and self.lacks_usage):
            return None
        return self.figures.times[f"{metric}_p50_s"]

    def times_by_repeat(self, metric: str) -> TimesByRepeat:
        """A time of zero is left out, because it has no logarithm."""
        by_repeat = {}
        for stage, repeat in zip(self.stages, self.repeats, strict=True):
            if values := [value for value in samples(repeat.measurements, metric) if value > 0]:
                by_repeat[stage.repeat] = values
        return by_repeat

    def time_interval(self, metric: str) -> Estimate | None:
        return median_interval(self.times_by_repeat(metric))

    def throughput_interval(self, column: str) -> Estimate | None:
        return geometric_interval([value for repeat in self.repeats if (value := repeat.figures.row()[column])])


class MeasuredStages:
    """A run's measurements, by stage."""

    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        self._measurements: defaultdict[int, list[Measurement]] = defaultdict(list)
        self._pacing: defaultdict[int, Pacing] = defaultdict(Pacing)

    def add(self, measurements: Iterable[Measurement]) -> None:
        """Takes the gaps out of each as it is read, so that long replies need no more memory than short."""
        for measurement in measurements:
            if measurement.ok:
                self._pacing[measurement.stage].add(measurement)
            self._measurements[measurement.stage].append(measurement.without_gaps())

    def everything(self) -> list[Measurement]:
        return [measurement for stage in self._measurements.values() for measurement in stage]

    def points(self, stages: Iterable[Stage]) -> list[Point]:
        """One for each load of a target's stages, from the lowest. Warm-ups and cancelled requests are left out."""
        by_load = defaultdict(list)
        for stage in stages:
            if not stage.warmup:
                by_load[stage.load].append(stage)
        points = []
        for load, repeats in sorted(by_load.items()):
            point = self.point(repeats, load, open_loop=bool(repeats[0].rate))
            point.repeats = [self.point([stage], load, open_loop=point.open_loop) for stage in repeats]
            points.append(point)
        return points

    def point(self, stages: list[Stage], load: Load, *, open_loop: bool) -> Point:
        measurements = []
        for stage in stages:
            ended = [each for each in self._measurements[stage.index] if not each.cancelled]
            measurements += sorted(ended, key=lambda each: each.offset_s)
        pacing = Pacing.joined(self._pacing[stage.index] for stage in stages)
        return Point(
            load=load,
            open_loop=open_loop,
            stages=stages,
            measurements=measurements,
            pacing=pacing,
            figures=figures(stages, measurements, pacing, self._objective),
            repeats=[],
        )
