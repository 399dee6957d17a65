"""Which targets may take a request now, and why each of the others may not."""

from collections.abc import Sequence

from msgspec import Struct

from gateway.errors import ContextExceeded, MediaUnsupported, Unfit, Unreachable
from gateway.routing.catalog.selection import Selection
from gateway.routing.catalog.target import Target
from gateway.routing.failures import Failures
from gateway.routing.second_opinions import worth_asking
from gateway.wire.request import Input, Request


class Screening(Struct, frozen=True):
    considered: Sequence[Target]  # These are the model's own targets, or those of the fallback that stands in.
    eligible: list[Target]
    excluded: dict[Target, str]  # A reason is worded to follow the target's name, as in "is down".


def screen(request: Request, selection: Selection, failures: Failures, now: float) -> Screening:
    excluded = dict(selection.below_floor)
    considered = selection.targets
    if fallback := _fallback_in_force(request, selection, failures):
        for target in considered:
            excluded[target] = f"is down: {target.condition.problem or 'it did not answer'}"
        considered = fallback

    eligible = []
    for target in considered:
        if reason := _why_not(request, target, failures, now):
            excluded[target] = reason
        else:
            eligible.append(target)
    if failures and (likeliest := worth_asking(request, considered, eligible, failures)):
        excluded |= {target: "may well fail the same way" for target in eligible if target not in likeliest}
        eligible = likeliest
    return Screening(considered, eligible, excluded)


def unfitness(request: Request, target: Target) -> Unfit | None:
    """Why the target could never take this request. What is unknown about it excludes nothing."""
    for kind in request.new_media if request.media else ():
        if target.inputs is not None and kind not in target.inputs:
            return MediaUnsupported(f"does not take {kind} input")
    context = target.context
    if context and _is_surely_longer(request, context):
        return ContextExceeded(
            f"has a maximum context length of {context} tokens, and the prompt has at least {request.fewest_tokens}"
        )
    if objection := target.spec.backend.traits.objection(request):
        return Unfit(objection)
    return None


def media_to_leave_out(request: Request, target: Target, now: float) -> set[Input]:
    """The kinds of media that only the history holds, and that the target can serve the request without."""
    return {kind for kind in set(request.media) - request.new_media if lacks(target, kind, now)}


def lacks(target: Target, kind: Input, now: float) -> bool:
    return target.state.rejects_media(now, kind) if target.inputs is None else kind not in target.inputs


def _fallback_in_force(request: Request, selection: Selection, failures: Failures) -> Sequence[Target] | None:
    """When none of the model's own targets answers, the first fallback that could take the request stands in."""
    if not selection.fallbacks or any(_answers(target, failures) for target in selection.targets):
        return None
    for targets in selection.fallbacks:
        if any(_answers(target, failures) and not unfitness(request, target) for target in targets):
            return targets
    return None


def _answers(target: Target, failures: Failures) -> bool:
    return target.is_up and not isinstance(failures.get(target.id), Unreachable)


def _why_not(request: Request, target: Target, failures: Failures, now: float) -> str | None:
    if unfit := unfitness(request, target):
        return unfit.message
    if failure := failures.get(target.id):
        return f"failed ({failure.code})"
    if target.backend.is_drained:
        return "is drained"
    if not target.is_up:
        return f"is down: {target.condition.problem}"
    if target.state.is_paused(now):
        return "asked for a pause"
    return None


def _is_surely_longer(request: Request, tokens: int) -> bool:
    return not request.batched and len(request.text) > tokens and request.token_floor.exceeds(tokens)
