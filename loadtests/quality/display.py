"""What `paceline eval` shows in the terminal."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from rich import box
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table

from loadtests.quality.folder import SUMMARY_FILE
from loadtests.quality.scores import Interval
from loadtests.quality.summary import EvalSummary, VariantSummary
from loadtests.terminal import UNWRAPPED_WIDTH, plain_console
from loadtests.wording import MISSING

_HEADINGS = ["variant", "score", "std. error", "failed", "reference", "difference (95%)", "recovery (95%)"]


class AskingProgress:
    """Prints a line for each round of questions. A terminal also gets a bar for the whole run."""

    def __init__(self, folder: Path | None, *, total: int, answered: int) -> None:
        self._console = plain_console(stderr=True)
        self._progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(),
            console=self._console,
            transient=True,
            disable=not self._console.is_terminal,
        )
        self._bar = self._progress.add_task("", total=total, completed=answered)
        self._round = ""
        if answered:
            self._console.print(f"Resuming: {answered} of {total} answers are already in {folder}.", soft_wrap=True)

    def __enter__(self) -> Self:
        self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._progress.stop()

    def start_round(self, name: str) -> None:
        self._round = name
        self._progress.update(self._bar, description=name)

    def advance(self) -> None:
        self._progress.advance(self._bar)

    def end_round(self, *, answered: int, failed: int) -> None:
        line = f"{self._round}: {answered} answered"
        if failed:
            line += f", {failed} failed"
        self._console.print(line, soft_wrap=True)


def show_summary(summary: EvalSummary, folder: Path, *, as_json: bool) -> None:
    """With JSON on standard output, the remarks go to standard error."""
    if as_json:
        sys.stdout.buffer.write((folder / SUMMARY_FILE).read_bytes())
    else:
        print_table(_HEADINGS, [_cells(variant) for variant in summary.variants])
    print(*_remarks(summary, folder), sep="\n", file=sys.stderr if as_json else sys.stdout)


def print_table(headings: list[str], rows: list[list[str]]) -> None:
    name_heading, *figure_headings = headings
    table = Table(name_heading, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in figure_headings:
        table.add_column(heading, justify="right")
    for row in rows:
        table.add_row(*row)
    plain_console(width=UNWRAPPED_WIDTH).print("", table, "")


def _cells(summary: VariantSummary) -> list[str]:
    score = summary.score
    comparison = summary.comparison
    cells = [summary.variant.pin, _figure(score.score), _figure(score.standard_error), str(score.failed)]
    if summary.is_own_reference:
        return [*cells, "itself", MISSING, _figure(comparison.recovery)]
    difference = _figure(comparison.difference, comparison.difference_interval, spec="+.3f")
    recovery = _figure(comparison.recovery, comparison.recovery_interval)
    return [*cells, summary.reference.pin, difference, recovery]


def _figure(value: float | None, interval: Interval | None = None, spec: str = ".3f") -> str:
    if value is None:
        return MISSING
    if interval is None:
        return f"{value:{spec}}"
    return f"{value:{spec}} ({interval.low:{spec}} to {interval.high:{spec}})"


def _remarks(summary: EvalSummary, folder: Path) -> Iterator[str]:
    for notice in summary.notices():
        yield f"Note: {notice}"
    for one in summary.variants:
        difference = one.comparison.difference_interval
        if difference and not one.is_own_reference:
            yield f"{one.variant.pin} is {_verdict(difference)} {one.reference.pin} on this task."
    for one in summary.variants:
        if load_s := one.loads.median_s:
            yield f"{one.variant.pin} took {load_s:.1f} s to load."
    if not summary.complete:
        yield "Run the same command again to ask what has no answer yet."
    if any(one.record for one in summary.variants):
        # A relative path would be read from the config's folder, and not from here.
        yield f"To route by these scores, give each variant `quality: {folder.resolve()}`, and the model a `reference`."


def _verdict(difference: Interval) -> str:
    if difference.high < 0:
        return "clearly worse than"
    if difference.low > 0:
        return "clearly better than"
    return "not clearly different from"
