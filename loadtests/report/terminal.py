"""A run's results on the terminal."""

from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Column, Table

from loadtests.analysis.summary import Summary
from loadtests.report.table import side_by_side

UNFOLDED_WIDTH = 1000  # A file or a pipe has no width to fold names to.


def plain_console(*, stderr: bool) -> Console:
    """It prints text as it is, since names and errors may look like Rich's markup."""
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def print_table(console: Console, summary: Summary) -> None:
    target_columns = [Column(result.name, justify="right", overflow="fold") for result in summary.results]
    table = Table(Column(no_wrap=True), *target_columns, box=box.HORIZONTALS, show_edge=False, pad_edge=False)
    for group in side_by_side(summary):
        for line in group:
            table.add_row(line.heading, *line.cells)
        table.add_section()
    if not console.is_terminal:
        console.width = UNFOLDED_WIDTH
    console.print("", table, "")
    console.print(f"The objective: {summary.run.profile.objective}.", soft_wrap=True)


def print_conclusions(console: Console, summary: Summary, page: Path) -> None:
    def say(line: str, style: str | None = None) -> None:
        console.print(line, style=style, soft_wrap=True)

    for notice in summary.notices:
        say(f"Note: {notice}", "yellow")
    say(summary.verdict.sentence, "bold")
    for miss in summary.missed_thresholds:
        say(f"MISSED THRESHOLD: {miss}", "bold red")
    for fault in summary.faults:
        say(f"INVALID RUN: {fault}", "bold white on red")
    say(f"Report: {page}")
