"""Whole runs without a clock: the real schedule and arrivals, played against queues whose speeds are known."""

import heapq
import random
from dataclasses import dataclass

from loadtests.analysis.capacity import capacity
from loadtests.analysis.points import MeasuredStages
from loadtests.records.folder import MeasuredRun
from loadtests.records.measurement import Measurement
from loadtests.records.run import BenchTarget, Run, RunSetup, Stage
from loadtests.run.schedule import steps
from loadtests.workload.arrivals import arrival_times
from loadtests.workload.profile import Profile

TOKENS = 20


@dataclass
class Queue:
    """It serves `slots` requests at once, each in `service_s`, so its capacity is `slots / service_s`."""

    slots: int
    service_s: float
    spread: float = 0.02  # A request's time differs from the mean by up to this share.
    drift: float = 0  # The logarithm of a whole stage's speed has this deviation.

    def play(self, stage, profile, rng):
        service_s = self.service_s * rng.lognormvariate(0, self.drift)
        free_at = [0.0] * self.slots
        due = arrival_times(profile, stage.rate, stage.duration_s, stage.draw) if stage.rate else [0.0] * stage.users
        number = 0
        while due:
            offset_s = heapq.heappop(due)
            own_s = service_s * rng.uniform(1 - self.spread, 1 + self.spread)
            start_s = max(offset_s, free_at[0])
            heapq.heapreplace(free_at, start_s + own_s)
            if stage.users and start_s + own_s < stage.duration_s:
                heapq.heappush(due, start_s + own_s)
            yield Measurement(
                target=stage.target,
                load=stage.load,
                settings=stage.settings,
                stage=stage.index,
                conversation=number,
                ok=True,
                offset_s=offset_s,
                ttft_s=start_s - offset_s + own_s / TOKENS,
                tpot_s=own_s / TOKENS,
                e2e_s=start_s - offset_s + own_s,
                prompt_tokens=10,
                output_tokens=TOKENS,
                max_tokens=TOKENS,
                gaps_s=[0.01] * (TOKENS - 1),
            )
            number += 1


def played(queues, *, varied=None, **settings):
    """With `varied`, the queues' names are that setting's values for the one target `m`."""
    profile = Profile(**settings)
    rng = random.Random(profile.seed)
    targets = {
        name: BenchTarget("m" if varied else name, "http://engine/v1", "m", settings={varied: name} if varied else {})
        for name in queues
    }
    run = Run(
        setups=[RunSetup("", "today", {}, "a CPU")],
        profile_name="p",
        profile=profile,
        varied={varied: list(queues)} if varied else {},
        targets=list(targets.values()),
        complete=True,
    )
    measurements = []
    measured = MeasuredStages(profile.objective)

    def find_bracket(name, _rates):
        return capacity(measured.points(run.stages_of(targets[name])), profile).bracket

    for name, load, repeat in steps(profile, list(queues), list(range(profile.repeats)), find_bracket):
        stage = Stage(
            index=len(run.stages),
            target=targets[name].name,
            settings=targets[name].settings,
            repeat=repeat,
            duration_s=profile.duration_s,
            complete=True,
            **{"rate" if profile.rate else "users": load},
        )
        run.stages.append(stage)
        new = list(queues[name].play(stage, profile, rng))
        measurements += new
        if profile.sweep:
            measured.add(new)
    return MeasuredRun(run, measurements)
