"""Writes a bench folder's results from its records, and prints them."""

import csv
import sys
from collections.abc import Sequence
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Column, Table

from gateway.stored.calibration import write_calibration
from gateway.stored.json_file import write_json
from loadtests.analysis.calibration import measured_targets
from loadtests.analysis.summary import Summary, summarise
from loadtests.records.folder import read_folder
from loadtests.report.table import side_by_side
from loadtests.workload.profile import Metric


def publish(
    folder: Path, *, as_json: bool = False, metric: Metric | None = None, thresholds: Sequence[str] = ()
) -> int:
    """Returns the exit code that the results call for."""
    from loadtests.report.page import render  # Matplotlib is slow to load, and workers and bad usage need none

    run, records = read_folder(folder)
    run.profile.metric = metric or run.profile.metric
    run.profile.thresholds += thresholds
    summary = summarise(run, records)
    write_json(folder / "summary.json", summary.to_json())
    write_calibration(folder, measured_targets(run, records))
    _write_csv(folder / "summary.csv", summary)
    (folder / "report.html").write_text(render(summary), encoding="utf-8")

    console = Console(stderr=as_json, markup=False, highlight=False, emoji=False)
    if as_json:
        sys.stdout.buffer.write((folder / "summary.json").read_bytes())
    else:
        _print_table(console, summary)
    lines = [(f"Note: {notice}", "yellow") for notice in summary.notices]
    lines.append((summary.verdict.sentence, "bold"))
    lines += [(f"MISSED THRESHOLD: {miss}", "bold red") for miss in summary.missed]
    lines += [(f"INVALID RUN: {fault}", "bold white on red") for fault in summary.faults]
    for line, style in [*lines, (f"Report: {folder / 'report.html'}", "")]:
        console.print(line, style=style, soft_wrap=True)
    return summary.exit_code


def _print_table(console: Console, summary: Summary) -> None:
    targets = [Column(result.name, justify="right", overflow="fold") for result in summary.results]
    table = Table(Column(no_wrap=True), *targets, box=box.HORIZONTALS, show_edge=False, pad_edge=False)
    for group in side_by_side(summary):
        for heading, cells in group:
            table.add_row(heading, *cells)
        table.add_section()
    if not console.is_terminal:
        console.width = 1000  # a file or a pipe has no width to fold names to
    console.print("", table, "")
    console.print(f"The objective: {summary.run.profile.objective}.", soft_wrap=True)


def _write_csv(path: Path, summary: Summary) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["target", "valid", *summary.results[0].row()])
        for result in summary.results:
            name = (
                "'" + result.name if result.name.lstrip().startswith(("=", "+", "-", "@")) else result.name
            )  # no formula
            values = ["" if value is None else round(value, 6) for value in result.row().values()]
            writer.writerow([name, str(not summary.faults).lower(), *values])
