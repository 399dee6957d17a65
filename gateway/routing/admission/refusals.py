"""What a client is told when its request gets no place."""

from gateway.errors import ClientError, DeadlineMissed, GatewayError, Paused, Refused
from gateway.routing.admission.eligibility import Screening, unfitness
from gateway.routing.admission.queue import Waiter
from gateway.routing.catalog.selection import Selection
from gateway.routing.catalog.target import Target
from gateway.routing.failures import Failures
from gateway.routing.state.backend import BackendState
from gateway.stored.status import Phase
from gateway.wire.request import Request

_NEXT_PROBES_S = 2.0  # When nothing is up, the next probes will have run by then.
_REASONS_SHOWN = 4


def no_target(
    request: Request, selection: Selection, screening: Screening, failures: Failures, now: float
) -> GatewayError:
    """A fault that may pass is reported before a request's unfitness, so that the client knows to try again."""
    errors = list(failures.values())
    backend_errors = [error for error in errors if not isinstance(error, ClientError)]
    if backend_errors:
        return backend_errors[-1]

    if not screening.considered and not screening.excluded:
        advice = "its backends are disabled, or have the role `manual` and must be named, as in MODEL@BACKEND"
        return Refused(f"Nothing serves `{selection.name}`: {advice}.", code="no_target", retry_after_s=_NEXT_PROBES_S)

    unfit = {target: error for target in screening.considered if (error := unfitness(request, target))}
    absent = [target for target in screening.considered if target not in unfit and target.id not in failures]
    if errors and all(_is_normally_down(target) for target in absent):
        return errors[-1]

    reasons = _list_reasons(selection, screening)
    if unfit and not absent:
        kind_of_error = type(next(iter(unfit.values())))
        return kind_of_error(f"No target of `{selection.name}` can take this request: {reasons}")

    message = f"No target of `{selection.name}` can serve now: {reasons}"
    pauses_s = [target.state.paused_until - now for target in absent if target.state.is_paused(now)]
    if pauses_s:
        return Paused(message, retry_after_s=min(pauses_s))
    if errors:
        message += f" One said: {errors[-1].message}"
    return Refused(message, code="no_target", retry_after_s=_NEXT_PROBES_S)


def deadline_missed(why: str, retry_after_s: float) -> DeadlineMissed:
    return DeadlineMissed(f"The `x-paceline-ttft-ms` deadline cannot be met: {why}.", retry_after_s=retry_after_s)


def queue_full(max_queue: int, retry_after_s: float) -> Refused:
    message = f"The gateway's queue is full, with {max_queue} requests (`routing.max_queue`)."
    return Refused(message, status=429, code="queue_full", retry_after_s=retry_after_s)


def waited_too_long(waiter: Waiter) -> Refused:
    waited_s = waiter.until - waiter.since
    why = _why_it_waits(waiter)
    if waiter.until == waiter.open_job.job.deadline:
        return deadline_missed(why, waited_s)
    message = f"The request got no place within {waited_s:g} s (`routing.queue_timeout_s`): {why}."
    return Refused(message, status=504, code="queue_timeout")


def _why_it_waits(waiter: Waiter) -> str:
    awaited = waiter.lane.awaits
    if not isinstance(awaited, BackendState):
        return f"its key stayed at its `max_concurrency` of {awaited.tenant.max_concurrency}"
    if awaited.lifecycle is None or awaited.is_serving:
        return "no backend had room"
    if awaited.lifecycle.phase is Phase.STARTING:
        return "its engine was still not ready"
    return "its engine was still waiting for its turn to start"


def _is_normally_down(target: Target) -> bool:
    return target.spec.backend.settings.optional and not target.is_up


def _list_reasons(selection: Selection, screening: Screening) -> str:
    """Targets under a quality floor come last, because they say least about why the request cannot be served now."""
    targets = sorted(screening.excluded, key=lambda target: target in selection.below_floor)
    reasons = [f"{target.id} {screening.excluded[target].rstrip('.')}" for target in targets[:_REASONS_SHOWN]]
    if len(targets) > _REASONS_SHOWN:
        reasons.append("and more")
    return "; ".join(reasons) + "."
