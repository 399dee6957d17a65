"""How long a run takes, and how far it has come."""

from loadtests.records.run import Run
from loadtests.run.schedule import seconds_per_target
from loadtests.run.settings import combinations
from loadtests.wording import clock_time, counted
from loadtests.workload.conversations import BenchWorkload


def describe_time_needed(run: Run, workload: BenchWorkload, specs: list[str]) -> str:
    """Open requests finish after each stage, and engines take time to start, so a run takes somewhat longer."""
    targets = _target_count(run) or len(specs)  # A config's targets are known only once it has been started.
    warmups_s = run.profile.warmup_s * (run.parts - run.parts_done)
    needed_s = max(0, (_planned_s(run, workload) + warmups_s) * (targets or 1) - _played_s(run))
    sentence = f"That takes {'about' if run.profile.sweep else 'at least'} {clock_time(needed_s)}"
    if not targets:
        sentence += " for each of the config's targets"
    if run.varied:
        sentence += f", plus {counted(run.parts - run.parts_done, 'start')} of the config"
    return f"{sentence}."


def share_done(run: Run, workload: BenchWorkload, *, stages: int) -> float:
    """The share of the measuring that the run's first so many stages make up."""
    return min(1, _played_s(run, stages) / (_planned_s(run, workload) * _target_count(run)))


def _played_s(run: Run, stages: int | None = None) -> float:
    return sum(stage.duration_s for stage in run.stages[:stages] if stage.complete and not stage.warmup)


def _planned_s(run: Run, workload: BenchWorkload) -> float:
    """The time for one target, with all the settings that have not failed."""
    working = [settings for settings in combinations(run.varied) if not run.has_failed_whole(settings)]
    return seconds_per_target(workload) * max(1, len(working))


def _target_count(run: Run) -> int:
    return len({target.name for target in run.targets})
