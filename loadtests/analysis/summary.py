"""Everything that a run has to say, worked out once for the table, the files and the page."""

from collections.abc import Iterable
from dataclasses import dataclass

from loadtests.analysis.frontier import frontier, throughput_column
from loadtests.analysis.notices import notices
from loadtests.analysis.points import MeasuredStages
from loadtests.analysis.results import TargetResult, target_results
from loadtests.analysis.thresholds import missed_thresholds
from loadtests.analysis.tradeoff import Standing, standings
from loadtests.analysis.validity import faults
from loadtests.analysis.verdict import SpeedVerdict, judge
from loadtests.errors import Failure
from loadtests.records.measurement import Measurement
from loadtests.records.run import Run
from loadtests.wording import listed
from loadtests.workload.profile import Metric

LENGTH_TOLERANCE = 0.05
INVALID_RUN_EXIT_CODE = 3


@dataclass(frozen=True, kw_only=True)
class Summary:
    run: Run
    measurements: list[Measurement]  # These are all of them, without their gaps.
    results: list[TargetResult]
    verdict: SpeedVerdict
    latency: Metric  # This and `throughput` are the axes on which the targets are compared.
    throughput: str
    frontier: list[str]
    standings: list[Standing]
    faults: list[str]
    notices: list[str]
    missed_thresholds: list[str]

    @property
    def exit_code(self) -> int:
        if self.faults:
            return INVALID_RUN_EXIT_CODE
        any_succeeded = any(point.succeeded for result in self.results for point in result.by_load)
        if self.missed_thresholds or not any_succeeded:
            return Failure.exit_code
        return 0


def summarise(run: Run, measurements: Iterable[Measurement]) -> Summary:
    measured = MeasuredStages(run.profile.objective)
    measured.add(measurements)
    results = target_results(run, measured)
    metric = run.profile.metric
    if metric == "e2e" and not run.profile.sweep and _lengths_differ(results):
        metric = "tpot"
    verdict = judge(run, results, metric)
    run_notices = notices(run, results, verdict)
    if metric != run.profile.metric:
        run_notices.append("Replies differ in length between targets, so the verdict rests on time per output token.")
    unbeaten = frontier(results, metric)
    if run.varied and len(results) > 1 and unbeaten:
        verdict.details.append(f"Unbeaten on latency and throughput together: {listed(unbeaten)}.")
    return Summary(
        run=run,
        measurements=measured.everything(),
        results=results,
        verdict=verdict,
        latency=metric,
        throughput=throughput_column(results),
        frontier=unbeaten,
        standings=standings(results, verdict.metric),
        faults=faults(run, results),
        notices=run_notices,
        missed_thresholds=missed_thresholds(run.profile, results),
    )


def _lengths_differ(results: list[TargetResult]) -> bool:
    """Whether some target wrote so much less, for what it was asked, that end-to-end times cannot be compared."""
    shares_written = []
    for result in results:
        written = 0
        asked = 0
        for point in result.by_load:
            for measurement in point.succeeded:
                if measurement.output_tokens:
                    written += measurement.output_tokens
                    asked += measurement.max_tokens
        if asked:
            shares_written.append(written / asked)
    if not shares_written:
        return False
    return max(shares_written) > min(shares_written) * (1 + LENGTH_TOLERANCE)
