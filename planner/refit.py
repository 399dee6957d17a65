"""Lets a request log sharpen a backend's rates, and tell how its engine schedules.

The router follows its last hundred or so replies, and is content with a tenth of error. Near capacity, that much
error can double a predicted wait. So its fit is run again, without forgetting, on stretches from the whole log.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import log
from typing import NamedTuple

import numpy as np

from gateway.routing.prediction.fit import Fit, Memory
from gateway.routing.prediction.speed import JITTER_S
from gateway.routing.prediction.work import Rates
from gateway.simulation.clock import FakeClock
from gateway.simulation.engine import Generation
from gateway.stored.request_log import LoggedArrival
from planner.engine import RatedEngine
from planner.fleet import PlannedBackend, PlannedFleet, PlannedTarget
from planner.history import Column, History
from planner.schedule import SCHEDULES, Schedule
from planner.traffic import Arrival, Traffic
from planner.workers import worker_processes

_MIN_REQUESTS = 20
_MIN_TIMED_SHARE = 0.9  # Only a stream shows when its prefill ended, and the others' work is missing from the fit.
_MAX_DISAGREEMENT = 1.5  # Past this factor, the log is not of the engine as it is now.
_WHOLE_LOG = Memory(drift=0.0, min_noise=0.001, outliers_for_a_change=None)  # A stretch is trusted to 3% at best.
_FITTED_STRETCHES = 2000
_TRIED_REQUESTS = 600
_CLEARLY_BETTER = 0.95  # Another schedule replaces the engine's usual one if its error is at most this share of that.


class _Refit(NamedTuple):
    backend: PlannedBackend
    disagreement: float | None = None  # The log is this factor away from the rates, which is too far to refit them.


class _Trial(NamedTuple):
    backend: PlannedBackend
    error: float


def refitted(fleet: PlannedFleet, traffic: Traffic) -> PlannedFleet:
    served = defaultdict(list)
    for arrival in traffic.arrivals:
        if arrival.logged.outcome in ("ok", "cancelled"):
            served[arrival.logged.backend].append(arrival)

    with worker_processes(2) as workers:
        refits = list(workers.map(_refit, fleet.backends, [served[backend.name] for backend in fleet.backends]))
    notices = [
        f"In the log, {refit.backend.name} took {refit.disagreement:.2g} times as long as its known speed explains. "
        "The plan goes by the known speed."
        for refit in refits
        if refit.disagreement
    ]
    return replace(fleet, backends=[refit.backend for refit in refits], notices=[*fleet.notices, *notices])


def _refit(backend: PlannedBackend, arrivals: Sequence[Arrival]) -> _Refit:
    timed = [arrival for arrival in arrivals if _is_fully_logged(arrival.logged)]
    variants = {(arrival.logged.model, arrival.logged.variant) for arrival in arrivals}
    if len(variants) != 1 or len(timed) < max(_MIN_REQUESTS, _MIN_TIMED_SHARE * len(arrivals)):
        return _Refit(backend)
    target = next((one for one in backend.targets if (one.id.model, one.id.variant) in variants), None)
    if target is None or target.rates is None:
        return _Refit(backend)

    known = target.rates
    history = History(timed, backend.slots)
    work, seconds = history.stretches(backend.schedule)
    if not len(seconds):
        return _Refit(backend)
    factor = float(seconds.sum() / (work @ known).sum())
    if not 1 / _MAX_DISAGREEMENT < factor < _MAX_DISAGREEMENT:
        return _Refit(backend, disagreement=factor)

    seen = replace(
        target,
        largest_batch=max(target.largest_batch, history.largest_batch),
        longest_prompt_tokens=max(target.longest_prompt_tokens, *(arrival.prompt_tokens for arrival in timed)),
    )
    busiest = Traffic(timed, is_log=True, users=None).busiest(_TRIED_REQUESTS)

    def trial(schedule: Schedule) -> _Trial:
        fitted = replace(seen, rates=_fitted(known, *history.stretches(schedule)))
        targets = [fitted if one is target else one for one in backend.targets]
        candidate = replace(backend, schedule=schedule, targets=targets)
        return _Trial(candidate, _error_of(candidate, fitted, busiest))

    usual = trial(backend.schedule)
    best = _best(usual, [trial(schedule) for schedule in SCHEDULES if schedule != backend.schedule])
    best = _best(best, [trial(best.backend.schedule._replace(calls_hold_up_batch=True))])
    return _Refit(best.backend)


def _best(usual: _Trial, others: Sequence[_Trial]) -> _Trial:
    other = min(others, key=lambda trial: trial.error)
    return other if other.error < _CLEARLY_BETTER * usual.error else usual


def _is_fully_logged(logged: LoggedArrival) -> bool:
    return all((logged.ttft_s, logged.e2e_s, logged.prompt_tokens, logged.output_tokens))


def _fitted(known: Rates, work: Column, seconds: Column) -> Rates:
    """The stretches come in a mixed order, so that no one kind of them leads the fit astray at its start."""
    sample = np.random.default_rng(0).permutation(len(seconds))[:_FITTED_STRETCHES]
    fit = Fit(known, JITTER_S, memory=_WHOLE_LOG)
    for amounts, total in zip(work[sample].tolist(), seconds[sample].tolist(), strict=True):
        fit.observe(amounts, total)
    return Rates._make(fit.rates)


def _error_of(backend: PlannedBackend, target: PlannedTarget, traffic: Traffic) -> float:
    """Sends a simulated engine what the real one was sent, and adds up how far each first and last token is off."""
    clock = FakeClock()
    engine = RatedEngine(backend, clock)
    errors = []

    def compare(logged: LoggedArrival, arrived_at: float, generation: Generation) -> None:
        if generation.made == 1 or generation.gone:
            real_s = (logged.e2e_s if generation.gone else logged.ttft_s) or 0
            errors.append(abs(log((clock.now - arrived_at + JITTER_S) / (real_s + JITTER_S))))

    for arrival in traffic.arrivals:
        arrived_at = arrival.at_s - traffic.arrivals[0].at_s
        on_output = partial(compare, arrival.logged, arrived_at)
        clock.at(arrived_at + arrival.logged.queue_s, partial(engine.start, arrival, target.id, on_output))
    clock.run()
    return sum(errors)
