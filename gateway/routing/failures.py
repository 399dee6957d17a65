"""What a failed attempt means: who is blamed, which target pauses, and whether the job may try again."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from gateway.errors import (
    MAX_QUOTED_CHARS,
    BackendError,
    ClientError,
    ContextCrowded,
    ContextExceeded,
    EngineError,
    GatewayError,
    HintsRefused,
    MediaUnsupported,
    ModelUnavailable,
    Overloaded,
    OwnTrouble,
    Unfit,
    Unreachable,
)
from gateway.routing.catalog.specs import TargetId
from gateway.routing.catalog.target import Target
from gateway.routing.decisions import Placed
from gateway.routing.health import is_failing
from gateway.wire.request import Request

_REPEATS_PER_REQUEST = 0.1  # An outage then adds at most a tenth to the load on a backend.
_MAX_SAVED_REPEATS = 5.0
_RUNS_PER_JOB = 3  # A request that is there when an engine dies this often may be the cause.
_DROPS_PER_RUN = 2  # The first may come before the engine is known to have died, and the second shows it.
_QUOTE_CHARS = 12  # A piece of a message that is this long, and also in the prompt, is taken for a quotation.
_QUOTE_STRIDE = 3
_MAX_SEARCHED_CHARS = 500_000

Failures = Mapping[TargetId, GatewayError]


def is_target_failure(error: GatewayError) -> bool:
    """Whether the error that ended an attempt may lie with the target, so that another one might succeed."""
    return isinstance(error, BackendError | ClientError) and not isinstance(error, OwnTrouble)


def is_refusal(error: GatewayError) -> bool:
    """Whether the engine called the request wrong in itself, and not only wrong for that engine."""
    return isinstance(error, ClientError) and not isinstance(error, Unfit)


def is_in_doubt(error: GatewayError) -> bool:
    """Whether this error counts only against its target, and only if another one then serves the request."""
    is_a_known_limit = isinstance(error, ContextExceeded | MediaUnsupported | HintsRefused)
    return isinstance(error, EngineError | ClientError | ModelUnavailable) and not is_a_known_limit


def note_attempt(request: Request, placement: Placed, now: float) -> None:
    """An attempt on a silent backend is a trial too, if the job had a choice."""
    target = placement.target
    target.state.standing.attempted(now, request)
    if placement.is_trial or (target.backend.is_silent and len(placement.grounds.candidates) > 1):
        target.backend.trial_began(placement.ticket)


def hold_against(target: Target, request: Request, error: GatewayError, now: float, *, committed: bool) -> None:
    """Tells a target and its backend what follows for later requests. Most errors in a request teach nothing."""
    match error:
        case MediaUnsupported() if target.inputs is None and len(set(request.media)) == 1:
            target.state.rejected_media(now, request.media[0])
        case ContextCrowded():
            pass
        case Overloaded(retry_after_s=seconds) if seconds:
            target.state.paused(now, seconds)
        case _ if _is_suspicious(target, request, error) and not committed:
            target.state.standing.doubted()  # See `FailureHistory.served_by`.
        case BackendError() if is_target_failure(error):
            target.backend.blamed(now, _cause(error, request))


class _FailedAttempt(NamedTuple):
    target: Target
    error: GatewayError
    failed_at: float


class FailureHistory:
    """One job's failed attempts. A target that has failed it is not tried again, unless it is forgiven."""

    def __init__(self) -> None:
        self._failures: dict[TargetId, GatewayError] = {}
        self._forgiven: set[tuple[TargetId, type[GatewayError]]] = set()
        self._attempts: list[_FailedAttempt] = []
        self._drops_by_run: defaultdict[TargetId, Counter[int]] = defaultdict(Counter)

    @property
    def failures(self) -> Failures:
        return self._failures

    @property
    def has_failed(self) -> bool:
        return bool(self._failures or self._forgiven)

    def refusal(self, request: Request) -> GatewayError | None:
        """The last refusal by a target that is not known to be failing. It is the answer if no target does better."""
        for target, error, _ in reversed(self._attempts):
            if is_refusal(error) and not is_failing(target, request):
                return error
        return None

    def add(self, target: Target, error: GatewayError, now: float) -> None:
        self._failures[target.id] = error
        self._attempts.append(_FailedAttempt(target, error, now))

    def served_by(self, target: Target, request: Request, now: float) -> None:
        """The request was sound after all, so the targets whose errors were in doubt are to blame."""
        target.state.standing.served(now, request)
        for suspect, error, failed_at in self._attempts:
            if not _is_suspicious(suspect, request, error):
                continue
            if isinstance(error, EngineError):
                suspect.backend.blamed(now, _cause(error, request))
            health = suspect.spec.backend.settings.health
            suspect.state.standing.blamed(now, request, failed_at, _cause(error, request), health)

    def may_forgive(self, target: Target, kind: type[GatewayError]) -> bool:
        """A target is forgiven each kind of error once."""
        return isinstance(self._failures[target.id], kind) and (target.id, kind) not in self._forgiven

    def forgive(self, target: Target, kind: type[GatewayError]) -> None:
        del self._failures[target.id]
        self._forgiven.add((target.id, kind))

    def dropped_by_run(self, target: Target, run: int) -> None:
        """An engine that the gateway runs has dropped the attempt. It will be started again, so it may be forgiven."""
        drops = self._drops_by_run[target.id]
        drops[run] += 1
        if len(drops) < _RUNS_PER_JOB and drops[run] <= _DROPS_PER_RUN:
            self.forgive(target, Unreachable)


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


def _is_suspicious(target: Target, request: Request, error: GatewayError) -> bool:
    """An engine may have limits, but one that pleads a limit which the request is far from is in doubt too."""
    if isinstance(error, MediaUnsupported):
        return not request.media
    if isinstance(error, ContextExceeded):
        most_tokens = max(request.size_bytes, len(request.text)) + (request.max_tokens or 0)
        return not request.media and most_tokens < (target.context or 0) / 2
    return is_in_doubt(error)


def _cause(error: GatewayError, request: Request) -> str:
    """Every key may read the status, and an engine's message may quote the prompt. It is left out if it might."""
    message = " ".join(error.message[:MAX_QUOTED_CHARS].split())
    pieces = (error.message[start : start + _QUOTE_CHARS] for start in range(0, MAX_QUOTED_CHARS, _QUOTE_STRIDE))
    whole_pieces = (piece for piece in pieces if len(piece) == _QUOTE_CHARS)
    if len(request.text) > _MAX_SEARCHED_CHARS or any(piece in request.text for piece in whole_pieces):
        return f"The last error was a {error.status}."
    return f"The last error was a {error.status}: {message}"
