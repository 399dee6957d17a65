"""What has happened to one job so far. It never leaves the routing package."""

from gateway.routing.catalog.selection import Selection
from gateway.routing.decisions import Listener, Placed
from gateway.routing.failures import FailureHistory
from gateway.routing.job import Job
from gateway.routing.prediction.workload import Demand, Workload
from gateway.routing.state.engine_waits import EngineWaitTimer


class OpenJob:
    def __init__(self, job: Job, selection: Selection, listener: Listener, arrived_at: float) -> None:
        self.job = job
        self.selection = selection
        self.listener = listener
        self.arrived_at = arrived_at
        self.history = FailureHistory()
        self.placement: Placed | None = None  # It has one while an attempt is open.
        self.is_committed = False  # Output has reached the client, so there can be no other attempt.
        self.is_admitted = False  # Its tenant's `max_concurrency` has let it through.
        self.has_waited = False  # It has had a place in the queue.
        self.key_wait_s = 0.0  # It waited this long to be admitted.
        self.engine_waits = EngineWaitTimer()
        self._demand: Demand | None = None

    def demand(self, workload: Workload) -> Demand:
        """It is worked out once, because that reads the whole prompt."""
        if self._demand is None:
            self._demand = workload.demand(self.job.request)
        return self._demand

    @property
    def passes_learned_limits(self) -> bool:
        """A benchmark of one backend must be able to load it beyond the gateway's guess."""
        return self.job.source == "bench" and self.job.from_admin and self.selection.pins_backend

    def reselected(self, selection: Selection) -> None:
        self.selection = selection

    def admitted(self) -> None:
        self.is_admitted = True

    def queued(self) -> None:
        self.has_waited = True

    def waited_for_its_key(self, seconds: float) -> None:
        self.key_wait_s = seconds

    def placed(self, placement: Placed) -> None:
        self.placement = placement

    def committed(self) -> None:
        self.is_committed = True

    def attempt_ended(self) -> Placed:
        """Returns the placement that it held."""
        placement = self.placement
        assert placement is not None
        self.placement = None
        return placement
