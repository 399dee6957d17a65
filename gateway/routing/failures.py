"""What a failed attempt means: who is blamed, which target pauses, and whether the job may try again."""

from collections.abc import Mapping

from gateway.errors import BackendError, EngineError, GatewayError, MediaUnsupported, Overloaded, OwnTrouble, Unfit
from gateway.routing.catalog.specs import TargetId
from gateway.routing.catalog.target import Target
from gateway.routing.state.backend import BackendState
from gateway.wire.request import Request

_REPEATS_PER_REQUEST = 0.1  # An outage then adds at most a tenth to the load on a backend.
_MAX_SAVED_REPEATS = 5.0

Failures = Mapping[TargetId, GatewayError]


def is_target_failure(error: GatewayError) -> bool:
    """Whether the error lies with the target, so that another one might succeed."""
    return isinstance(error, BackendError | Unfit) and not isinstance(error, OwnTrouble)


def hold_against(target: Target, request: Request, error: GatewayError, now: float, *, committed: bool) -> None:
    """Tells a target and its backend what follows for later requests. Most errors in a request teach nothing."""
    match error:
        case MediaUnsupported() if target.inputs is None and len(set(request.media)) == 1:
            target.state.rejected_media(now, request.media[0])
        case Overloaded(retry_after_s=seconds) if seconds:
            target.state.paused(now, seconds)
        case EngineError() if not committed:
            pass  # The request may have caused it. See `FailureHistory.suspects`.
        case BackendError() if is_target_failure(error):
            target.backend.blamed(now)


class FailureHistory:
    """One job's failed attempts. A target that has failed it is not tried again, unless it is forgiven."""

    def __init__(self) -> None:
        self._failures: dict[TargetId, GatewayError] = {}
        self._forgiven: set[tuple[TargetId, type[GatewayError]]] = set()
        self._suspects: list[BackendState] = []

    @property
    def failures(self) -> Failures:
        return self._failures

    @property
    def has_failed(self) -> bool:
        return bool(self._failures or self._forgiven)

    @property
    def suspects(self) -> list[BackendState]:
        """The engines that reported an error of their own. They are to blame if the job then succeeds elsewhere."""
        return self._suspects

    def add(self, target: Target, error: GatewayError) -> None:
        self._failures[target.id] = error
        if isinstance(error, EngineError):
            self._suspects.append(target.backend)

    def may_forgive(self, target: Target, kind: type[GatewayError]) -> bool:
        """A target is forgiven each kind of error once."""
        return isinstance(self._failures[target.id], kind) and (target.id, kind) not in self._forgiven

    def forgive(self, target: Target, kind: type[GatewayError]) -> None:
        del self._failures[target.id]
        self._forgiven.add((target.id, kind))


class RepeatBudget:
    """Limits how often a request is sent again to a target that dropped its connection."""

    def __init__(self) -> None:
        self._repeats = _MAX_SAVED_REPEATS

    def request_arrived(self) -> None:
        self._repeats = min(_MAX_SAVED_REPEATS, self._repeats + _REPEATS_PER_REQUEST)

    def try_to_spend(self) -> bool:
        if self._repeats < 1:
            return False
        self._repeats -= 1
        return True
