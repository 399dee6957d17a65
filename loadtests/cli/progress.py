"""Shows a run's progress by reading its folder as it grows, which costs the load generator nothing."""

import contextlib
import statistics
import time
from collections.abc import Callable
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from loadtests.records.folder import RECORDS_FILE, decode_records, read_run
from loadtests.records.measurement import Measurement
from loadtests.records.run import Run, Stage
from loadtests.wording import seconds


def follow(folder: Path, running: Callable[[], bool]) -> None:
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    ended: dict[int, list[Measurement]] = {}
    shown, since, unread = 0, time.monotonic(), b""
    with (
        Progress(*columns, console=console, transient=True, auto_refresh=False, disable=not console.is_terminal) as bar,
        (folder / RECORDS_FILE).open("rb") as file,
    ):
        task = bar.add_task("Starting Locust", total=None)
        going = True
        while going:
            time.sleep(0.5)
            going = running()
            with contextlib.suppress(FileNotFoundError):
                run = read_run(folder)
                unread += file.read()
                for record in decode_records(unread):
                    ended.setdefault(record.stage, []).append(record)
                unread = unread.rpartition(b"\n")[2]
                for stage in run.stages[shown : -1 if going else None]:
                    console.print(_line(run, stage, ended.pop(stage.index, [])))
                    shown, since = shown + 1, time.monotonic()
                for stage in run.stages[shown:]:
                    line = _line(run, stage, ended.get(stage.index, []))
                    done_s = min(time.monotonic() - since, stage.duration_s * 0.99)  # the rest is open requests
                    bar.update(task, description=line, total=stage.duration_s, completed=done_s)
            bar.refresh()


def _line(run: Run, stage: Stage, records: list[Measurement]) -> str:
    step = f"{stage.rate:g} a second" if run.profile.sweep else f"repeat {stage.repeat + 1} of {run.profile.repeats}"
    first_tokens = [record.ttft_s for record in records if record.ok and record.ttft_s is not None]
    line = f"{stage.target}, {'warm-up' if stage.warmup else step}: {len(first_tokens)} ok"
    if failed := sum(not record.ok and not record.cancelled for record in records):
        line += f", {failed} failed"
    return f"{line}, first token in {seconds(statistics.median(first_tokens))}" if first_tokens else line
