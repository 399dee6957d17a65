"""Which targets may take a request now, and why each of the others may not."""

from gateway.errors import ClientError, ContextExceeded, GatewayError, MediaUnsupported, Refused, Unfit, Unreachable
from gateway.routing.job import Job
from gateway.routing.targets import Target
from gateway.routing.workload import Demand
from gateway.wire.request import Request

_RETRY_AFTER_S = 2.0  # when nothing is up: the next probes will have run by then
_REASONS_SHOWN = 4


def eligible(job: Job, now: float) -> list[Target]:
    """Raises the error for the client if there are none. Fills in `job.excluded`."""
    job.excluded = job.selection.below_floor.copy()
    groups = (job.selection.targets, *job.selection.fallbacks)
    targets = next((group for group in groups if any(_is_up(job, target) for target in group)), groups[0])
    if targets is not groups[0]:
        job.excluded |= {target: f"is down: {target.problem or 'it did not answer'}" for target in groups[0]}

    unfit: list[GatewayError] = []
    passing = []
    for target in targets:
        if error := _unfitness(job.request, target):
            unfit.append(error)
            job.excluded[target] = error.message
        elif failure := job.failures.get(target):
            job.excluded[target] = f"failed ({failure.code})"
        elif target.problem:
            job.excluded[target] = f"is down: {target.problem}"
        elif now < target.backend.paused_until:
            job.excluded[target] = "asked for a pause"
        else:
            passing.append(target)
    if not passing:
        raise _why_none(job, targets, unfit, now)
    return passing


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
        if kind in target.rejected_inputs or (target.inputs is not None and kind not in target.inputs):
            return MediaUnsupported(f"does not take {kind} input")
    context = target.context
    if context and len(request.text) > context and not request.batched and request.fewest_tokens > context:
        return ContextExceeded(
            f"has a maximum context length of {context} tokens, and the prompt has at least {request.fewest_tokens}"
        )
    objection = target.backend.objection(request)
    return Unfit(objection) if objection else None


def _why_none(job: Job, targets: list[Target], unfit: list[GatewayError], now: float) -> GatewayError:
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
    if not targets or len(unfit) + len(failures) < len(targets):
        pauses = [target.backend.paused_until - now for target in targets if now < target.backend.paused_until]
        return Refused(
            f"No target of `{name}` can serve now: {summary}",
            status=429 if pauses else 503,
            code="no_target",
            retry_after_s=min(pauses, default=_RETRY_AFTER_S),
        )
    if failures:
        return failures[-1]
    return type(unfit[0])(f"No target of `{name}` can take this request: {summary}")
