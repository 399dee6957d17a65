"""A snapshot of the fleet, for /admin/backends, `paceline status` and the gauges."""

import time
from collections import Counter
from dataclasses import asdict
from importlib.metadata import version
from math import inf
from typing import Any, get_args

from gateway.dispatch.fleet import Fleet
from gateway.dispatch.member import Member
from gateway.routing.job import Source
from gateway.routing.speed import Speed
from gateway.routing.targets import Target

VERSION = version("paceline")


def fleet_status(fleet: Fleet) -> dict[str, Any]:
    queued = Counter(job.selection.model for job in fleet.scheduler.queue)
    return {
        "version": VERSION,
        "policy": fleet.config.routing.policy,
        "queued": queued.total(),
        "queued_by_model": {model: queued[model] for model in fleet.config.models},
        "min_quality_by_model": {name: model.min_quality for name, model in fleet.config.models.items()},
        "max_queue": fleet.config.routing.max_queue,
        "backends": [_backend(member, time.monotonic()) for member in fleet.members.values()],
    }


def _backend(member: Member, now: float) -> dict[str, Any]:
    state, capacity = member.state, member.state.capacity
    inflight = Counter(ticket.estimate.target.name for ticket in state.ledger.open)
    problem = state.problem
    if member.targets and all(target.fault for target in member.targets):
        problem = member.targets[0].fault
    breaker = state.breaker.state(now)
    if state.drained:
        word = "drained"
    elif problem:
        word = "down" if member.probed.is_set() else "starting"
    else:
        paused = any(now < target.paused_until for target in member.targets)
        word = "paused" if paused else "up" if breaker == "closed" else "failing"
    return {
        "name": state.name,
        "kind": member.config.kind,
        "role": state.role,
        "optional": member.config.optional,
        "up": problem is None,
        "state": word,
        "problem": problem,
        "breaker": breaker,
        "inflight": len(state.ledger.open),
        "limit": None if capacity.limit == inf else capacity.limit,
        "limit_source": capacity.source,
        "foreign_requests": round(capacity.foreign, 1),
        "slowdown": round(state.ledger.review(now).slowdown, 2),
        "engine": asdict(member.probe.load) if member.probe and member.probe.load else None,
        "requests": {source: state.attempts[source] for source in get_args(Source)},
        "targets": [_target(target, inflight[target.name]) for target in member.targets],
    }


def _target(target: Target, inflight: int) -> dict[str, Any]:
    return {
        "name": target.name,
        "model": target.model,
        "variant": target.variant,
        "checkpoint": target.checkpoint,
        "up": target.problem is None,
        "problem": target.problem,
        "cold": target.cold,
        "inputs": sorted(target.inputs) if target.inputs else None,
        "context": target.context,
        **target.quality.to_json(),
        "inflight": inflight,
        "speed": _speed(target.speed),
    }


def _speed(speed: Speed) -> dict[str, Any] | None:
    if not speed.observations:
        return None
    _, token_s, step_s, sequence_s, _ = speed.rates
    return {
        "observations": speed.observations,
        "prefill_tokens_per_s": round(1 / token_s, 1),
        "decode_tokens_per_s": round(1 / (step_s + sequence_s), 2),
        "step_s": round(step_s, 6),
        "sequence_s": round(sequence_s, 6),
    }
