"""A run's results on the terminal."""

import textwrap
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Column, Table

from loadtests.analysis.summary import Summary
from loadtests.report import table
from loadtests.terminal import UNWRAPPED_WIDTH

MAX_SIDE_BY_SIDE = 4
HEADING_WIDTH = 12


def print_table(console: Console, summary: Summary) -> None:
    if not summary.results:
        return
    fits_across = len(summary.results) <= MAX_SIDE_BY_SIDE and not summary.run.profile.has_several_loads
    if not console.is_terminal:  # A file or a pipe has no width to fold names to.
        console.width = UNWRAPPED_WIDTH
    console.print("", _side_by_side(summary) if fits_across else _row_for_each_load(summary), "")
    console.print(f"The objective: {summary.run.profile.objective}.", soft_wrap=True)


def _side_by_side(summary: Summary) -> Table:
    target_columns = [Column(result.name, justify="right", overflow="fold") for result in summary.results]
    grid = _grid(Column(no_wrap=True), *target_columns)
    entries = table.entries(summary)
    for lines_of in (table.target_lines, table.time_lines, table.throughput_lines, table.request_lines):
        for line in lines_of(entries):
            grid.add_row(line.heading, *line.cells)
        grid.add_section()
    return grid


def _row_for_each_load(summary: Summary) -> Table:
    lines = table.brief_lines(summary)
    headings = ["Rate" if summary.run.profile.rate else "Users", *(line.heading for line in lines)]
    columns = [Column(textwrap.fill(heading, HEADING_WIDTH), justify="right", overflow="fold") for heading in headings]
    grid = _grid(Column(overflow="fold"), *columns)
    for index, (result, point) in enumerate(table.entries(summary)):
        is_first = point is result.rows[0]
        if is_first and len(result.rows) > 1:
            grid.add_section()
        grid.add_row(result.name if is_first else "", f"{point.load:g}", *(line.cells[index] for line in lines))
    return grid


def _grid(*columns: Column) -> Table:
    return Table(*columns, box=box.HORIZONTALS, show_edge=False, pad_edge=False, collapse_padding=True)


def print_conclusions(console: Console, summary: Summary, page: Path) -> None:
    def say(line: str, style: str | None = None) -> None:
        console.print(line, style=style, soft_wrap=True)

    for notice in summary.notices:
        say(f"Note: {notice}", "yellow")
    for failed in summary.run.failed_starts:
        say(f"{summary.run.title(failed.target, failed.settings)} did not start: {failed.cause}", "red")
    say(summary.verdict.sentence, "bold")
    for detail in summary.verdict.details:
        say(detail)
    for miss in summary.missed_thresholds:
        say(f"MISSED THRESHOLD: {miss}", "bold red")
    for fault in summary.faults:
        say(f"INVALID RUN: {fault}", "bold white on red")
    say(f"Report: {page}")
