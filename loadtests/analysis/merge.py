"""Joins runs that were made apart, if they played the same workload."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from msgspec.structs import asdict, replace

from loadtests.errors import UsageError
from loadtests.records.folder import MeasuredRun
from loadtests.records.measurement import Measurement
from loadtests.records.run import Run
from loadtests.wording import READ_DIFFERENTLY
from loadtests.workload.profile import Profile

# These change how a run is judged or how long it goes on, not what a repeat sends.
FREE_KEYS = {"description", "warmup_s", "repeats", "metric", "thresholds"}
LOAD_KEYS = ("users", "rate")  # Runs are compared at the loads that they share, so these need only overlap.
FILE_KEYS = ("prompts", "trace")


def merge(by_folder: dict[Path, MeasuredRun]) -> MeasuredRun:
    """Targets that share a name get their run's label added to it."""
    runs = {folder: measured.run for folder, measured in by_folder.items()}
    _check_same_workload(runs)
    first = next(iter(runs.values()))
    merged = Run(
        setups=[],
        profile_name=first.profile_name,
        profile=_joint_profile([run.profile for run in runs.values()]),
        prompts=first.prompts,
        trace=first.trace,
        targets=[],
        complete=True,
    )

    uses = Counter(name for run in runs.values() for name in {target.name for target in run.targets})
    shared_names = {name for name, count in uses.items() if count > 1}
    measurements = []
    for measured, label in zip(by_folder.values(), _labels(runs), strict=True):
        measurements.append(_append(merged, measured, label, shared_names))
    return MeasuredRun(merged, chain.from_iterable(measurements))


def _joint_profile(profiles: list[Profile]) -> Profile:
    first = profiles[0]
    joint = replace(first, repeats=min(profile.repeats for profile in profiles))
    loads = sorted({load for profile in profiles for load in profile.loads})
    if loads == first.loads:
        return joint
    return replace(joint, rate=loads) if first.rate else replace(joint, users=loads)


def _append(run: Run, part: MeasuredRun, label: str, shared_names: set[str]) -> Iterator[Measurement]:
    """Adds the part to the run, and returns its measurements with the stages and names that they have there."""

    def renamed(name: str) -> str:
        return f"{name} ({label})" if name in shared_names else name

    earlier_stages = len(run.stages)
    for setup in part.run.setups:
        run.setups.append(replace(setup, label=setup.label or label))
    for target in part.run.targets:
        run.targets.append(replace(target, name=renamed(target.name)))
    for stage in part.run.stages:
        run.stages.append(replace(stage, index=earlier_stages + stage.index, target=renamed(stage.target)))
    for failed in part.run.failed_starts:
        run.record_failure(renamed(failed.target), failed.settings, failed.cause)
    for name, values in part.run.varied.items():
        run.varied[name] = list(dict.fromkeys(run.varied.get(name, []) + values))
    run.notices += part.run.notices
    run.faults += part.run.faults
    run.complete &= part.run.complete
    loads = {stage.index: stage.load for stage in part.run.stages}
    return (
        replace(each, stage=earlier_stages + each.stage, target=renamed(each.target), load=loads.get(each.stage))
        for each in part.measurements
    )


def _check_same_workload(runs: dict[Path, Run]) -> None:
    first_folder, *other_folders = runs
    ours = _workload_settings(runs[first_folder])
    for folder in other_folders:
        theirs = _workload_settings(runs[folder])
        keys = [key for key in ours if ours[key] != theirs[key]]
        if _share_a_load(runs[first_folder].profile, runs[folder].profile):
            keys = [key for key in keys if key not in LOAD_KEYS]
        differences = [f"{key} is {ours[key]} and {theirs[key]}" for key in keys]
        if differences:
            message = f"The workloads of {first_folder} and {folder} don't match: {'; '.join(differences)}."
            if any(ours[key] and theirs[key] for key in keys if key in FILE_KEYS):
                message += f" {READ_DIFFERENTLY}"
            raise UsageError(message)


def _share_a_load(one: Profile, other: Profile) -> bool:
    return bool(one.rate) == bool(other.rate) and not set(one.loads).isdisjoint(other.loads)


def _workload_settings(run: Run) -> dict[str, object]:
    settings = {key: value for key, value in asdict(run.profile).items() if key not in FREE_KEYS}
    # The objective affects what is sent only in a sweep, which it steers.
    settings["objective"] = repr(run.profile.objective) if run.profile.sweep else None
    settings["prompts"] = run.prompts
    settings["trace"] = run.trace
    return settings


def _labels(runs: dict[Path, Run]) -> list[str]:
    """A run goes by its label, or else by its folder's name. If two would be alike, all are numbered instead."""
    labels = [run.setups[0].label or folder.name for folder, run in runs.items()]
    if len(set(labels)) == len(labels):
        return labels
    return [f"run {number}" for number in range(1, len(labels) + 1)]
