"""What the router answers: a job is placed, queued or declined."""

import heapq
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from msgspec import Struct

from gateway.errors import BackendError, GatewayError
from gateway.routing.catalog.target import Target
from gateway.routing.prediction.cost import Estimate
from gateway.routing.state.ticket import Ticket

MAX_EXPLAINED = 32  # A request keeps this many of its candidates. A large fleet's would slow each garbage collection.


class Candidate(Struct, frozen=True):
    target: Target
    estimate: Estimate
    has_room: bool


class Grounds(Struct, frozen=True):
    """What a decision rested on, for the request's explanation."""

    candidates: Sequence[Candidate] = ()
    excluded: Mapping[Target, str] = {}  # Each of the other targets has its reason here.

    def abridged(self, chosen: Candidate | None = None) -> "Grounds":
        """Keeps the chosen candidate, and the cheapest of the others."""
        if len(self.candidates) <= MAX_EXPLAINED:
            return self
        kept = heapq.nsmallest(MAX_EXPLAINED, self.candidates, key=lambda one: (one is not chosen, one.estimate.cost_s))
        return Grounds(kept, self.excluded)


class Placed(Struct, frozen=True):
    """The job holds a place on a target. The caller makes the attempt, and tells the router how it goes."""

    target: Target
    ticket: Ticket
    is_trial: bool
    grounds: Grounds


class Queued(Struct, frozen=True):
    """The job's listener will hear the next decision. If none has come by `until`, the caller tells the router."""

    until: float
    grounds: Grounds


class Declined(Struct, frozen=True):
    """The job gets no attempt, or no further one. The error is for the client."""

    error: GatewayError
    grounds: Grounds = Grounds()


Decision = Placed | Queued | Declined

# The router's caller runs an action after so many seconds. After 0 seconds means once other events have had a turn.
CallLater = Callable[[float, Callable[[], None]], object]


class Listener(Protocol):
    """Hears what the router decides about one job because of some other event. It must not call the router back."""

    def on_dequeued(self, decision: Placed | Declined) -> None: ...

    def on_backend_hung(self, error: BackendError) -> None:
        """The attempt should be failed with this error, because the job has somewhere better to go."""
