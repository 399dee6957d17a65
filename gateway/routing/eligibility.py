"""Which targets may take a request now, and why each of the others may not."""

from gateway.errors import (
    ClientError,
    ContextExceeded,
    GatewayError,
    MediaUnsupported,
    Paused,
    Refused,
    Unfit,
    Unreachable,
)
from gateway.routing.job import Job
from gateway.routing.targets import Target
from gateway.routing.workload import Demand
from gateway.wire.request import Request

_RETRY_AFTER_S = 2.0  # when nothing is up: the next probes will have run by then
_REASONS_SHOWN = 4


def eligible(job: Job, now: float) -> list[Target]:
    """Raises the error for the client if there are none. Fills in `job.excluded`."""
    job.excluded = job.selection.below_floor.copy()
    targets = job.selection.targets
    if not any(_is_up(job, target) for target in targets):
        for group in job.selection.fallbacks:
            if any(_is_up(job, target) and not _unfitness(job.request, target) for target in group):
                job.excluded |= {target: f"is down: {target.problem or 'it did not answer'}" for target in targets}
                targets = group
                break

    unfit: dict[Target, Unfit] = {}
    passing = []
    for target in targets:
        if error := _unfitness(job.request, target):
            unfit[target] = error
            job.excluded[target] = error.message
        elif failure := job.failures.get(target):
            job.excluded[target] = f"failed ({failure.code})"
        elif target.problem:
            job.excluded[target] = f"is down: {target.problem}"
        elif now < target.paused_until:
            job.excluded[target] = "asked for a pause"
        else:
            passing.append(target)
    if not passing:
        raise _why_none(job, targets, unfit, now)
    return passing


def has_alternative(job: Job, now: float) -> bool:
    """Whether a request whose present target has failed, or is down, has another."""
    try:
        return bool(eligible(job, now))
    except GatewayError:
        return False


def preferred(job: Job, targets: list[Target], demand: Demand, now: float) -> list[Target]:
    """Narrows by rules that never leave a request with nothing."""
    if len(targets) == 1:
        return targets

    def narrow(dropped: list[Target], reason: str) -> list[Target]:
        if not 0 < len(dropped) < len(targets):
            return targets
        job.excluded.update(dict.fromkeys(dropped, reason))
        return [target for target in targets if target not in job.excluded]

    targets = narrow([one for one in targets if one.backend.breaker.state(now) == "open"], "has an open breaker")
    for kind in set(job.request.media):
        rejecting = [one for one in targets if now < one.rejects_until.get(kind, 0)]
        targets = narrow(rejecting, f"has just turned down {kind} input")
    if not job.request.batched:
        needed = demand.prompt_tokens + demand.output_tokens
        targets = narrow(
            [one for one in targets if (one.context or needed) < needed], "probably has too short a context"
        )
    overflow = [one for one in targets if one.backend.role == "overflow"]
    if overflow and any(one.backend.has_room and one.backend.role != "overflow" for one in targets):
        targets = narrow(overflow, "is for overflow, and a primary has room")
    return targets


def _is_up(job: Job, target: Target) -> bool:
    return target.problem is None and not isinstance(job.failures.get(target), Unreachable)


def _unfitness(request: Request, target: Target) -> Unfit | None:
    for kind in request.media:
        if target.inputs is not None and kind not in target.inputs:
            return MediaUnsupported(f"does not take {kind} input")
    context = target.context
    if context and len(request.text) > context and not request.batched and request.fewest_tokens > context:
        return ContextExceeded(
            f"has a maximum context length of {context} tokens, and the prompt has at least {request.fewest_tokens}"
        )
    objection = target.backend.objection(request)
    return Unfit(objection) if objection else None


def _why_none(job: Job, targets: list[Target], unfit: dict[Target, Unfit], now: float) -> GatewayError:
    """A fault that may pass is reported before a request's unfitness, so that the client knows to try again."""
    name, failures = job.selection.name, list(job.failures.values())
    if faults := [failure for failure in failures if not isinstance(failure, ClientError)]:
        return faults[-1]
    if not targets and not job.excluded:
        advice = "its backends are disabled, or have the role `manual` and must be named, as in MODEL@BACKEND"
        return Refused(f"Nothing serves `{name}`: {advice}.", code="no_target", retry_after_s=_RETRY_AFTER_S)
    excluded = sorted(job.excluded.items(), key=lambda item: item[0] in job.selection.below_floor)
    reasons = [f"{target.name} {reason.rstrip('.')}" for target, reason in excluded]
    summary = "; ".join(reasons[:_REASONS_SHOWN]) + ("; and more." if len(reasons) > _REASONS_SHOWN else ".")
    absent = [target for target in targets if target not in unfit and target not in job.failures]
    if failures and all(target.backend.optional and target.problem for target in absent):
        return failures[-1]
    if absent or not targets:
        message = f"No target of `{name}` can serve now: {summary}"
        if pauses := [target.paused_until - now for target in absent if now < target.paused_until]:
            return Paused(message, retry_after_s=min(pauses))
        said = f" One said: {failures[-1].message}" if failures else ""
        return Refused(message + said, code="no_target", retry_after_s=_RETRY_AFTER_S)
    return type(next(iter(unfit.values())))(f"No target of `{name}` can take this request: {summary}")
