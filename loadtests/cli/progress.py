"""Shows a run's progress by reading its folder as it grows, which costs the load generator nothing."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from loadtests.analysis.figures import samples
from loadtests.records.folder import MeasurementReader, has_run, read_run
from loadtests.records.measurement import Measurement
from loadtests.records.run import Run, Stage
from loadtests.run.estimate import share_done
from loadtests.run.prepare import PreparedRun
from loadtests.terminal import plain_console
from loadtests.wording import loads, seconds

REFRESH_S = 0.5
FULLEST_BAR = 0.99  # A stage outlasts its duration while requests are open, so its bar never looks finished.


def follow(prepared: PreparedRun, is_running: Callable[[], bool]) -> None:
    """Returns when `is_running` turns false."""
    folder = Path(prepared.folder)
    console = plain_console(stderr=True)
    columns = [TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()]
    with Progress(
        *columns, console=console, transient=True, auto_refresh=False, disable=not console.is_terminal
    ) as bar:
        display = _StageDisplay(prepared, bar)
        running = True
        while running:
            time.sleep(REFRESH_S)
            running = is_running()
            if has_run(folder):
                display.update(running=running)
            bar.refresh()


class _StageDisplay:
    """Prints a line for each stage that has ended, and keeps the bar on the one that is playing."""

    def __init__(self, prepared: PreparedRun, bar: Progress) -> None:
        self._folder = Path(prepared.folder)
        self._workload = prepared.workload
        self._reader = MeasurementReader(self._folder)
        self._reader.skip_to_end()
        self._bar = bar
        self._task = bar.add_task("Starting Locust", total=None)
        self._by_stage: dict[int, list[Measurement]] = defaultdict(list)
        self._stages_printed = len(prepared.run.stages)
        self._stage_started_at = time.monotonic()

    def update(self, *, running: bool) -> None:
        run = read_run(self._folder)
        for measurement in self._reader.read_new():
            self._by_stage[measurement.stage].append(measurement.without_gaps())
        unprinted = run.stages[self._stages_printed :]
        playing = unprinted.pop() if running and unprinted else None
        for stage in unprinted:
            self._print_ended(run, stage)
        if playing:
            self._show_playing(run, playing)

    def _print_ended(self, run: Run, stage: Stage) -> None:
        line = _describe(run, stage, self._by_stage.pop(stage.index, []))
        if not run.profile.sweep:  # A sweep does not know how many rates it will need.
            line = f"{share_done(run, self._workload, stages=stage.index + 1):4.0%} {line}"
        self._bar.console.print(line, soft_wrap=True)
        self._stages_printed += 1
        self._stage_started_at = time.monotonic()

    def _show_playing(self, run: Run, stage: Stage) -> None:
        elapsed_s = time.monotonic() - self._stage_started_at
        self._bar.update(
            self._task,
            description=_describe(run, stage, self._by_stage[stage.index]),
            total=stage.duration_s,
            completed=min(elapsed_s, stage.duration_s * FULLEST_BAR),
        )


def _describe(run: Run, stage: Stage, measurements: list[Measurement]) -> str:
    first_tokens_s = samples(measurements, "ttft")
    succeeded = sum(measurement.ok for measurement in measurements)
    failed = sum(measurement.outcome == "error" for measurement in measurements)
    line = f"{run.title(stage.target, stage.settings)}, {_stage_name(run, stage)}: {succeeded} ok"
    if failed:
        line += f", {failed} failed"
    if first_tokens_s:
        line += f", first token in {seconds(statistics.median(first_tokens_s))}"
    return line


def _stage_name(run: Run, stage: Stage) -> str:
    if stage.warmup:
        return "warm-up"
    words = []
    if run.profile.has_several_loads:
        words.append(loads([stage.load], open_loop=bool(stage.rate)))
    if run.profile.repeats > 1 or not words:
        words.append(f"repeat {stage.repeat + 1} of {run.profile.repeats}")
    return ", ".join(words)
