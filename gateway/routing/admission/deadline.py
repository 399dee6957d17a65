"""Which candidates would start to generate before a request's deadline."""

from gateway.routing.decisions import Candidate

_STALE_S = 5.0  # The prediction for an idle target that has not been measured for this long may be out of date.
_WAIT_MARGIN = 0.25  # A new request must make its deadline even if its wait is this much longer than predicted.


def in_time(candidates: list[Candidate], deadline: float, now: float, *, is_queued: bool) -> list[Candidate]:
    """If none is predicted to be in time, those whose predictions may be out of date get a chance."""
    left_s = deadline - now
    margin = 0.0 if is_queued else _WAIT_MARGIN
    predicted = [one for one in candidates if one.estimate.ttft_s + margin * one.estimate.wait_s <= left_s]
    if predicted or left_s <= 0:
        return predicted
    return [candidate for candidate in candidates if _may_be_out_of_date(candidate, now)]


def _may_be_out_of_date(candidate: Candidate, now: float) -> bool:
    target = candidate.target
    return not target.backend.ledger and now - target.state.speed.measured_at > _STALE_S
