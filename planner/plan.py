"""Answers one question about a fleet, and says how far the answer can be trusted."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from msgspec import Struct

from gateway.errors import ConfigError
from loadtests.workload.profile import Objective
from planner.engine import ASSUMED_CACHE_TOKENS, ASSUMED_SLOTS
from planner.figures import BackendFigures, Figures, Timing, backend_figures, figures_of, replayed_timings
from planner.fleet import PlannedFleet
from planner.growth import SEARCHED_REQUESTS, Growth, Search
from planner.refit import refitted
from planner.replay import Replay, names_of, replay
from planner.traffic import Traffic, with_known_names
from planner.workers import worker_processes

_FAR_BEYOND = 1.25  # A batch or a prompt counts as never seen if it is this many times the largest that was.
_MAX_MEAN_ERROR = 0.15
_MAX_TAIL_ERROR = 0.3
_MAX_REFUSED_SHARE = 0.01
_MIN_SEARCHED_S = 60.0


@dataclass(frozen=True, kw_only=True)
class Question:
    objective: Objective
    scale: float = 1.0
    added: Sequence[str] = ()
    removed: Sequence[str] = ()
    model: str | None = None
    for_plot: bool = False
    fleet_flags: Sequence[str] = ()  # With these, `paceline bench` would reach the same fleet.

    @property
    def changes(self) -> list[str]:
        traffic = [f"{self.scale:g} times the traffic"] if self.scale != 1 else []
        return traffic + [f"one more {name}" for name in self.added] + [f"without {name}" for name in self.removed]


class Forecast(Struct, kw_only=True):
    label: str
    scale: float
    figures: Figures
    backends: list[BackendFigures]
    growth: Growth


class SelfCheck(Struct, kw_only=True):
    """The log beside its unchanged replay, over the requests that the log shows as served."""

    recorded: Figures
    replayed: Figures
    e2e_mean_error: float | None  # At 0.1, the replay is a tenth too slow.
    ttft_p95_error: float | None
    is_fitted_to_log: bool  # If so, errors on other traffic will be larger.


class Plan(Struct, kw_only=True):
    objective: Objective
    today: Forecast
    changed: Forecast | None
    self_check: SelfCheck | None
    notices: list[str]

    @property
    def forecasts(self) -> list[Forecast]:
        return [self.today, self.changed] if self.changed else [self.today]


def make_plan(fleet: PlannedFleet, traffic: Traffic, question: Question) -> Plan:
    """Raises ConfigError."""
    objective = question.objective
    models = list(dict.fromkeys(target.id.model for target in fleet.targets))
    if not models:
        command = shlex.join(["paceline", "bench", *question.fleet_flags])
        raise ConfigError(f"No model of this fleet is up and measured. Start its engines, and run `{command}`.")
    traffic = with_known_names(traffic, names_of(fleet), models, question.model)
    known_targets = fleet.targets
    fleet = refitted(fleet, traffic)
    changed_fleet = fleet.changed(question.added, question.removed)
    _refuse_unknown_speeds(fleet, traffic, question)

    # The searches take another core while the whole trace plays.
    with worker_processes(1) as beside:
        growth = changed_growth = beside.submit(Search(fleet, traffic, objective).run, for_plot=question.for_plot)
        if question.added or question.removed:
            changed_growth = beside.submit(Search(changed_fleet, traffic, objective).run, for_plot=question.for_plot)
        played = replay(fleet, traffic, scale=1)
        self_check = _self_check(played, objective, fleet.targets != known_targets) if traffic.is_log else None
        today = _forecast("today", 1, played, growth.result(), objective)
        changed = None
        if question.changes:
            del played  # A long trace's replay is large.
            played = replay(changed_fleet, traffic, question.scale)
            changed = _forecast(", ".join(question.changes), question.scale, played, changed_growth.result(), objective)

    asked = changed or today
    notices = [*traffic.notices, *fleet.notices, *_doubts(self_check)]
    notices += _unseen_sizes(changed_fleet, asked.backends, "The forecast")
    notices += _unseen_sizes(changed_fleet, asked.growth.backends, "The limit of growth")
    notices += _assumptions(changed_fleet, played)
    notices += _brevity(traffic, asked.growth)
    if len(traffic.arrivals) > SEARCHED_REQUESTS:
        stretch = "first" if traffic.users else "busiest"
        notices.append(f"The limit of growth is that of the trace's {stretch} {SEARCHED_REQUESTS:,} requests in a row.")
    return Plan(objective=objective, today=today, changed=changed, self_check=self_check, notices=notices)


def _forecast(label: str, scale: float, played: Replay, growth: Growth, objective: Objective) -> Forecast:
    figures = figures_of(replayed_timings(played), objective)
    return Forecast(label=label, scale=scale, figures=figures, backends=backend_figures(played), growth=growth)


def _refuse_unknown_speeds(fleet: PlannedFleet, traffic: Traffic, question: Question) -> None:
    names = names_of(fleet)
    asked_for = {arrival.name for arrival in traffic.arrivals if arrival.name}
    reachable = {target.id for name in asked_for for target in names.resolve(name).all_targets}
    unknown = [str(target.id) for target in fleet.targets if target.rates is None and target.id in reachable]
    if unknown:
        targets = [word for name in unknown for word in ("--target", name)]
        command = shlex.join(["paceline", "bench", *question.fleet_flags, *targets])
        then = ", and give its folder to --calibration" if "--config" in question.fleet_flags else ""
        raise ConfigError(f"No speed is known for {', '.join(unknown)}. Measure it{then}:\n  {command}")


def _self_check(played: Replay, objective: Objective, is_fitted_to_log: bool) -> SelfCheck | None:
    recorded = []
    replayed = []
    for timing in replayed_timings(played):
        logged = timing.arrival.logged
        if logged.outcome == "ok" and logged.e2e_s:
            recorded.append(Timing(timing.arrival, logged.backend, logged.ttft_s, logged.e2e_s))
            replayed.append(timing if logged.ttft_s else timing._replace(ttft_s=None))
    if not recorded:
        return None
    real = figures_of(recorded, objective)
    simulated = figures_of(replayed, objective)
    return SelfCheck(
        recorded=real,
        replayed=simulated,
        e2e_mean_error=_error(simulated.e2e_mean_s, real.e2e_mean_s),
        ttft_p95_error=_error(simulated.ttft_p95_s, real.ttft_p95_s),
        is_fitted_to_log=is_fitted_to_log,
    )


def _error(simulated_s: float | None, real_s: float | None) -> float | None:
    return simulated_s / real_s - 1 if simulated_s and real_s else None


def _doubts(check: SelfCheck | None) -> Iterator[str]:
    if check is None:
        return
    is_far = abs(check.e2e_mean_error or 0) > _MAX_MEAN_ERROR or abs(check.ttft_p95_error or 0) > _MAX_TAIL_ERROR
    if is_far or check.replayed.refused > _MAX_REFUSED_SHARE * check.replayed.requests:
        yield (
            "The replay is far from what the log shows, so do not rely on this plan. "
            "The fleet may have changed since, or its engines may have had other work."
        )


def _unseen_sizes(fleet: PlannedFleet, uses: Sequence[BackendFigures], answer: str) -> Iterator[str]:
    unseen = []
    for backend, figures in zip(fleet.backends, uses, strict=False):
        batch = max((target.largest_batch for target in backend.targets), default=0)
        tokens = max((target.longest_prompt_tokens for target in backend.targets), default=0)
        if figures.largest_batch > _FAR_BEYOND * batch:
            unseen.append(f"batches of {figures.largest_batch} on {backend.name} (seen: {batch})")
        if figures.longest_prompt_tokens > _FAR_BEYOND * tokens:
            unseen.append(f"prompts of {figures.longest_prompt_tokens:,} tokens on {backend.name} (seen: {tokens:,})")
    if unseen:
        yield f"{answer} rests on sizes that were never measured: {'; '.join(unseen)}."


def _brevity(traffic: Traffic, growth: Growth) -> Iterator[str]:
    if traffic.users or not growth.max_scale:
        return
    searched = traffic.busiest(SEARCHED_REQUESTS).arrivals
    seconds = (searched[-1].at_s - searched[0].at_s) / growth.max_scale
    if seconds < _MIN_SEARCHED_S:
        yield (
            f"At its limit of growth, the traffic lasts only {seconds:.0f} s. "
            "Queues have little time to build up, so a lasting load has a lower limit."
        )


def _assumptions(fleet: PlannedFleet, played: Replay) -> Iterator[str]:
    used = [backend for backend in fleet.backends if played.use[backend.name].used_s]
    if names := [backend.name for backend in used if not backend.slots]:
        yield (
            f"The slots of {', '.join(names)} are unknown, and taken to be {ASSUMED_SLOTS}. "
            "If an engine has fewer, set max_concurrency on its backend."
        )
    if names := [backend.name for backend in used if not backend.cache_tokens]:
        yield f"The KV cache of {', '.join(names)} is unknown, and taken to hold {ASSUMED_CACHE_TOKENS:,} tokens."
