"""`summary.json` and `summary.csv`, which programs and spreadsheets read."""

import csv
from pathlib import Path

from loadtests.analysis.results import TargetResult
from loadtests.analysis.summary import Summary
from loadtests.analysis.validity import cpu_share, lag_p99_s

FORMULA_STARTS = ("=", "+", "-", "@")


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
        "targets": [_target_document(result) for result in summary.results],
        "profile": summary.run.profile,
        "setups": summary.run.setups,
    }


def _target_document(result: TargetResult) -> dict[str, object]:
    return {
        "target": result.name,
        **result.row(),
        "quality": result.target.quality,
        "errors": dict(result.errors),
        "generator": {"lag_p99_s": lag_p99_s(result), "cpu_share": cpu_share(result)},
        "points": [{"rate": point.rate, **point.figures.row()} for point in result.points],
    }


def write_summary_csv(path: Path, summary: Summary) -> None:
    valid = "false" if summary.faults else "true"
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["target", "valid", *summary.results[0].row()])
        for result in summary.results:
            values = ["" if value is None else round(value, 6) for value in result.row().values()]
            writer.writerow([_as_text(result.name), valid, *values])


def _as_text(cell: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(FORMULA_STARTS) else cell
