"""Everything that a run has to say, worked out once for the table, the files and the page."""

from dataclasses import dataclass
from typing import Any

from loadtests.analysis import checks
from loadtests.analysis.results import TargetResult, results
from loadtests.analysis.thresholds import Threshold
from loadtests.analysis.tradeoff import Standing, standings
from loadtests.analysis.verdict import SpeedVerdict, judge
from loadtests.records.measurement import Measurement
from loadtests.records.run import Run


@dataclass
class Summary:
    run: Run
    results: list[TargetResult]
    verdict: SpeedVerdict
    faults: list[str]
    notices: list[str]
    missed: list[str]

    @property
    def standings(self) -> list[Standing]:
        return standings(self.results, self.verdict.metric)

    @property
    def exit_code(self) -> int:
        answered = any(record.ok for result in self.results for record in result.overall.records)
        return 3 if self.faults else 1 if self.missed or not answered else 0

    def to_json(self) -> dict[str, Any]:
        return {
            "version": 1,
            "valid": not self.faults,
            "complete": self.run.complete,
            "verdict": self.verdict,
            "faults": self.faults,
            "missed_thresholds": self.missed,
            "notices": self.notices,
            "unbeaten": [standing.result.name for standing in self.standings if standing.unbeaten],
            "targets": [
                {
                    "target": result.name,
                    **result.row(),
                    "quality": result.target.quality,
                    "errors": dict(result.errors),
                    "generator": {"lag_p99_s": checks.lag_p99_s(result), "cpu_share": checks.cpu_share(result)},
                    "points": [{"rate": point.rate, **point.figures.row()} for point in result.points],
                }
                for result in self.results
            ],
            "profile": self.run.profile,
            "setups": self.run.setups,
        }


def summarise(run: Run, records: list[Measurement]) -> Summary:
    found = results(run, records)
    notices, metric = checks.notices(run, found), run.profile.metric
    if metric == "e2e" and not run.profile.sweep and checks.lengths_differ(found):
        metric = "tpot"
        notices.append("Replies differ in length between targets, so the verdict rests on time per output token.")
    missed = [
        f"{result.name}: {miss}."
        for rule in run.profile.thresholds
        for result in found
        if (miss := Threshold.parse(rule).miss(result.row()))
    ]
    return Summary(run, found, judge(run, found, metric), checks.faults(run, found), notices, missed)
