"""Takes up a run that was interrupted, when the same command is given its folder again."""

import hashlib
from pathlib import Path

import msgspec

from loadtests.errors import UsageError
from loadtests.records.folder import drop_measurements, read_run
from loadtests.records.run import Run


def digest_of(run: Run, *target_choices: object) -> str:
    """It covers what a new run sends, and whatever else decides which engines get that."""
    asked = [run.profile, run.prompts, run.trace, list(run.varied.items()), run.setups[0].label, *target_choices]
    return hashlib.sha256(msgspec.json.encode(asked)).hexdigest()


def interrupted_run(folder: Path) -> Run | None:
    """The run in this folder, if it was stopped after at least one measured stage."""
    try:
        run = read_run(folder)
    except UsageError:
        return None
    has_results = any(stage.complete and not stage.warmup for stage in run.stages)
    return run if has_results and not run.complete else None


def resume(earlier: Run, folder: Path, *, now: str) -> None:
    """Forgets the stage that was cut short, so that it is played again whole."""
    earlier.stages = [stage for stage in earlier.stages if stage.complete]
    earlier.faults = []  # A fault ends a run at once, so it lay in that stage.
    earlier.notices.append(f"The run was interrupted, and resumed at {now}.")
    drop_measurements(folder, from_stage=len(earlier.stages))
