"""What has happened to one job so far. It never leaves the routing package."""

from gateway.routing.catalog.selection import Selection
from gateway.routing.decisions import Listener, Placed
from gateway.routing.failures import FailureHistory
from gateway.routing.job import Job
from gateway.routing.prediction.workload import Demand, Workload


class OpenJob:
    __slots__ = ("_demand", "history", "is_committed", "job", "listener", "placement", "selection")

    def __init__(self, job: Job, selection: Selection, listener: Listener) -> None:
        self.job = job
        self.selection = selection
        self.listener = listener
        self.history = FailureHistory()
        self.placement: Placed | None = None  # It has one while an attempt is open.
        self.is_committed = False  # Output has reached the client, so there can be no other attempt.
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
