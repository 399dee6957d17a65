"""Which targets to ask next, after a failure that either the request or the target may have caused.

Only another target's answer can tell which. So a broken replica loses no requests, and a bad request visits few.
"""

from collections.abc import Sequence

from gateway.errors import EmptyReply, EngineError, Unfit
from gateway.routing.catalog.target import Target
from gateway.routing.failures import Failures, is_in_doubt, is_refusal
from gateway.routing.health import is_failing
from gateway.wire.request import Request

_ANSWERS_THAT_AGREE = 2  # So many refusals, or so many empty replies, are the right answer to the request.
_MAX_ENGINE_ERRORS = 3  # A request that makes engines answer 500 reaches no more than this many.
_MAX_UNFIT_TWINS = 3  # If so many targets that are alike cannot take a request, the rest of them cannot either.


def worth_asking(
    request: Request, considered: Sequence[Target], eligible: list[Target], failures: Failures
) -> list[Target]:
    """Those of the eligible targets that could change the outcome, and are the likeliest to work."""
    errors = failures.values()
    refusals = sum(map(is_refusal, errors))
    empty_replies = sum(isinstance(error, EmptyReply) for error in errors)
    engine_errors = sum(isinstance(error, EngineError) for error in errors)
    if max(refusals, empty_replies) >= _ANSWERS_THAT_AGREE or engine_errors >= _MAX_ENGINE_ERRORS:
        return []

    unfit = [_build_of(target) for target in considered if isinstance(failures.get(target.id), Unfit)]
    targets = [target for target in eligible if unfit.count(_build_of(target)) < _MAX_UNFIT_TWINS]
    if not any(map(is_in_doubt, errors)):
        return targets

    working = [target for target in targets if not is_failing(target, request)]
    if not working:
        return [] if refusals or empty_replies else targets  # The client has a better answer than those would give.
    fewest_doubts = min(target.state.standing.doubts for target in working)
    return [target for target in working if target.state.standing.doubts == fewest_doubts]


def _build_of(target: Target) -> tuple[str, str, int | None]:
    return target.id.variant_name, target.spec.backend.settings.kind, target.context
