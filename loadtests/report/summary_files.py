"""`summary.json` and `summary.csv`, which programs and spreadsheets read."""

import csv
from pathlib import Path

from gateway.stored.spreadsheet import as_text
from loadtests.analysis.points import Point
from loadtests.analysis.results import TargetResult
from loadtests.analysis.summary import Summary
from loadtests.analysis.thresholds import COLUMNS
from loadtests.analysis.validity import cpu_share, lag_p99_s
from loadtests.records.run import describe_settings
from loadtests.report.table import MAIN_TIMES

# Columns that came after the first release go last, so that a script which reads by position still works.
LATER_COLUMNS = ["load", "settings", "outcome", "frontier", "max_users", "prompt_tokens_per_s", "cache_hit_rate"]
CSV_COLUMNS = ["target", "valid", *(column for column in COLUMNS if column not in LATER_COLUMNS), *LATER_COLUMNS]


def summary_document(summary: Summary) -> dict[str, object]:
    """The contents of `summary.json`. It is not a struct, because the figures' columns are spread among its keys."""
    return {
        "version": 1,
        "valid": not summary.faults,
        "complete": summary.run.complete,
        "verdict": summary.verdict,
        "faults": summary.faults,
        "missed_thresholds": summary.missed_thresholds,
        "notices": summary.notices,
        "unbeaten": [standing.result.name for standing in summary.standings if standing.unbeaten],
        "frontier": summary.frontier,
        "targets": [_target_document(summary, result) for result in summary.results],
        "failed_starts": summary.run.failed_starts,
        "profile": summary.run.profile,
        "setups": summary.run.setups,
    }


def _target_document(summary: Summary, result: TargetResult) -> dict[str, object]:
    return {
        "target": result.target.name,
        "settings": result.target.settings,
        "name": result.name,
        "load": result.overall.load,
        **result.row(),
        "load_s": result.load_s,
        "quality": result.target.quality,
        "agreement_method": result.target.agreement_method,
        "errors": dict(result.errors),
        "generator": {"lag_p99_s": lag_p99_s(result), "cpu_share": cpu_share(result)},
        "points": [_point_document(summary, result, point) for point in result.points],
    }


def _point_document(summary: Summary, result: TargetResult, point: Point) -> dict[str, object]:
    document: dict[str, object] = {"rate": point.load if point.open_loop else None, "load": point.load}
    if summary.run.profile.has_several_loads:
        intervals = {f"{time}_p50_s": point.time_interval(time) for time in MAIN_TIMES}
        intervals[summary.throughput] = point.throughput_interval(summary.throughput)
        document["outcome"] = result.capacity.outcomes[point.load]
        document["intervals"] = {column: [each.low, each.high] for column, each in intervals.items() if each}
    return document | point.figures.row()


def write_summary_csv(path: Path, summary: Summary) -> None:
    """It has a row for each target, load and settings, and one for each failure to start."""
    valid = not summary.faults
    rows: list[dict[str, object]] = []
    for result in summary.results:
        for point in result.rows:
            row = {
                "target": result.target.name,
                "valid": valid,
                "load": f"{point.load:g}",
                "settings": describe_settings(result.target.settings),
                "outcome": result.capacity.outcomes.get(point.load),
                "frontier": result.name in summary.frontier,
            }
            rows.append(row | result.row(point))
    for failed in summary.run.failed_starts:
        settings = describe_settings(failed.settings)
        outcome = f"did not start: {failed.cause}"
        rows.append({"target": failed.target, "valid": valid, "settings": settings, "outcome": outcome})

    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, CSV_COLUMNS)
        writer.writeheader()
        writer.writerows({column: _as_cell(value) for column, value in row.items()} for row in rows)


def _as_cell(value: object) -> object:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float):
        return round(value, 6)
    return as_text(value) if isinstance(value, str) else value
