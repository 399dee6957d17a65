"""Joins runs that were made apart, if they played the same workload."""

from collections import Counter
from pathlib import Path
from typing import Any

from msgspec.structs import asdict, replace

from loadtests.errors import UsageError
from loadtests.records.measurement import Measurement
from loadtests.records.run import Run

# These change how a run is judged or how long it goes on, not what a repeat sends.
FREE_KEYS = {"description", "warmup_s", "repeats", "metric", "thresholds"}


def merge(runs: dict[Path, tuple[Run, list[Measurement]]]) -> tuple[Run, list[Measurement]]:
    (first_folder, (first, _)), *rest = runs.items()
    for folder, (run, _) in rest:
        ours, theirs = _workload(first), _workload(run)
        if differences := [f"{key} is {ours[key]} and {theirs[key]}" for key in ours if ours[key] != theirs[key]]:
            raise UsageError(f"The workloads of {first_folder} and {folder} don't match: {'; '.join(differences)}.")

    profile = replace(first.profile, repeats=min(run.profile.repeats for run, _ in runs.values()))
    merged = replace(first, profile=profile, setups=[], targets=[], notices=[], faults=[], stages=[], complete=True)
    all_records = []
    uses = Counter(target.name for run, _ in runs.values() for target in run.targets)
    for label, (run, records) in zip(_labels(runs), runs.values(), strict=True):
        names = {each.name: f"{each.name} ({label})" if uses[each.name] > 1 else each.name for each in run.targets}
        shift = len(merged.stages)
        merged.setups += [replace(setup, label=setup.label or label) for setup in run.setups]
        merged.targets += [replace(target, name=names[target.name]) for target in run.targets]
        merged.stages += [replace(stage, index=stage.index + shift, target=names[stage.target]) for stage in run.stages]
        merged.notices += run.notices
        merged.faults += run.faults
        merged.complete &= run.complete
        all_records += [replace(record, stage=record.stage + shift, target=names[record.target]) for record in records]
    return merged, all_records


def _workload(run: Run) -> dict[str, Any]:
    settings = {key: value for key, value in asdict(run.profile).items() if key not in FREE_KEYS}
    objective = run.profile.objective if run.profile.sweep else None  # it steers a sweep
    return settings | {"objective": objective and repr(objective), "prompts": run.prompts, "trace": run.trace}


def _labels(runs: dict[Path, tuple[Run, list[Measurement]]]) -> list[str]:
    labels = [run.setups[0].label or folder.name for folder, (run, _) in runs.items()]
    return labels if len(set(labels)) == len(labels) else [f"run {number + 1}" for number in range(len(labels))]
