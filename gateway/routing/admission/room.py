"""Whether a backend may be sent another request now."""

from collections.abc import Container

from gateway.routing.admission.outages import Outages
from gateway.routing.admission.queue import Lines, Queue
from gateway.routing.catalog.target import Target
from gateway.routing.open_job import OpenJob
from gateway.routing.state.backend import BackendState


class Room:
    """It holds nothing of its own. `to_offer` has the backends whose free places the queue has yet to be offered."""

    def __init__(self, queue: Queue, max_queue: int, outages: Outages, to_offer: Container[BackendState]) -> None:
        self._queue = queue
        self._max_queue = max_queue
        self._outages = outages
        self._to_offer = to_offer

    def takes_from_queue(self, backend: BackendState, now: float) -> bool:
        is_in_service = backend.condition.is_up and not backend.is_drained and backend not in self._outages.away
        return is_in_service and self._takes_more(backend, now)

    def has_room_for(self, open_job: OpenJob, backend: BackendState, ahead: Lines, now: float) -> bool:
        is_promised_to_others = backend in ahead and backend in self._to_offer
        if not open_job.is_admitted or is_promised_to_others or self._is_out_of_reach(open_job, backend):
            return False
        if open_job.passes_learned_limits:
            return backend.has_room or (backend.capacity.source == "learned" and backend.is_serving)
        return self._takes_more(backend, now)

    def split_by_reach(self, open_job: OpenJob, targets: list[Target]) -> tuple[list[Target], dict[Target, str]]:
        """Passes over the targets that are out of reach, with the reason, unless that would leave none."""
        if not self._outages.away:
            return targets, {}
        within_reach = [target for target in targets if not self._is_out_of_reach(open_job, target.backend)] or targets
        return within_reach, dict.fromkeys(set(targets).difference(within_reach), "has stopped answering")

    def may_be_back_soon(self, backend: BackendState) -> bool:
        failed_to_start = backend.lifecycle is not None and backend.lifecycle.is_given_up
        return self._outages.is_short(backend) and not backend.is_drained and not failed_to_start

    def _is_out_of_reach(self, open_job: OpenJob, backend: BackendState) -> bool:
        """A newcomer still tries a backend that is away, unless the gateway runs it or others already wait for it."""
        if backend not in self._outages.away:
            return False
        return open_job.has_waited or backend.lifecycle is not None or bool(self._queue.lanes_awaiting(backend))

    def _takes_more(self, backend: BackendState, now: float) -> bool:
        if not backend.has_room or self._withholds_headroom(backend, now):
            return False
        return not backend.is_saturated(now) or self._must_spill(backend, now)

    def _withholds_headroom(self, backend: BackendState, now: float) -> bool:
        """Requests that wait inside an engine blur the speeds that its tenants are charged by."""
        capacity = backend.capacity
        if capacity.source != "learned" or len(backend.ledger) < capacity.slots or capacity.is_under_test(now):
            return False
        return self._queue.turns_at(backend).is_shared(now)

    def _must_spill(self, backend: BackendState, now: float) -> bool:
        """When the queue is full, a wait in a saturated engine is better than a refusal.

        But an engine serves in order of arrival, so one tenant's overflow would there hold up all the others.
        """
        queue = self._queue
        if queue.count_in(lane for lane in queue.lanes if lane.is_admitted) < self._max_queue:
            return False
        return not (queue and queue.turns_at(backend).is_shared(now))
