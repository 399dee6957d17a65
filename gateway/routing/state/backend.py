"""What is known of one backend now: its health, its capacity and its open requests."""

from collections import Counter
from math import inf

from gateway.config.base import BackendSection
from gateway.errors import BackendError
from gateway.routing.prediction.cost import Estimate
from gateway.routing.prediction.occupancy import Occupancy
from gateway.routing.prediction.speed import Speed
from gateway.routing.prediction.workload import Demand
from gateway.routing.state.breaker import Breaker
from gateway.routing.state.capacity import Capacity
from gateway.routing.state.condition import UP, Condition
from gateway.routing.state.ledger import Ledger
from gateway.routing.state.ticket import Ticket
from gateway.stored.request_log import Source
from gateway.stored.status import Health
from gateway.wire.probe import Probe


class BackendState:
    """Others may read its parts, but change them only through the events below."""

    def __init__(self, settings: BackendSection) -> None:
        self.condition = Condition(Health.STARTING, "It is starting.")  # This is the verdict of its probes.
        self.last_probe: Probe | None = None  # It is None while the backend is not up.
        self.is_drained = False
        self.breaker = Breaker(settings.health.failures, settings.health.cooldown_s)
        self.capacity = Capacity(settings.max_concurrency)
        self.ledger = Ledger()
        self.attempts: Counter[Source] = Counter()
        self._failed_probes = 0
        self._probe_began_at = -inf
        self._most_open_during_probe = 0
        self._last_output_at = -inf

    @property
    def has_room(self) -> bool:
        return len(self.ledger) < self.capacity.limit

    def occupancy(self, now: float, queued_ahead: int) -> Occupancy:
        """What a request would find here, if `queued_ahead` others leave the gateway's queue for this backend first."""
        ledger = self.ledger
        slots = self.capacity.slots
        other_requests = len(ledger) + self.capacity.foreign_requests + queued_ahead
        return Occupancy(
            other_requests=other_requests,
            slots=slots,
            backlog_tokens=ledger.backlog_tokens(now),
            prefill_share=ledger.prefill_share(now),
            progress=ledger.progress(now, exact=other_requests + 1 > slots),
        )

    # These events come from the operator.

    def reconfigured(self, settings: BackendSection) -> None:
        self.breaker.reconfigured(settings.health.failures, settings.health.cooldown_s)
        self.capacity.reconfigured(settings.max_concurrency)

    def drained(self, is_drained: bool) -> None:
        self.is_drained = is_drained

    # These events come from probes.

    def probe_began(self, now: float) -> None:
        self._probe_began_at = now
        self._most_open_during_probe = len(self.ledger)

    def probe_passed(self, now: float, probe: Probe) -> None:
        if self.condition.health is Health.DOWN:
            self.breaker.reset()
        self.condition = UP
        self.last_probe = probe
        self._failed_probes = 0

        self.capacity.slots_reported(probe.slots)
        if probe.load:
            # The gauges were read at some moment during the probe, so they may count any request that was open then.
            ours = self._most_open_during_probe
            self.capacity.load_reported(now, probe.load.running, probe.load.waiting or 0, ours)
        else:
            self.capacity.no_load_reported()
        self._recount_batch(now)

    def probe_failed(self, error: BackendError, failures_allowed: int) -> None:
        """`failures_allowed` failed probes in a row take it down. One is enough if it has not been up."""
        self._failed_probes += 1
        if self._failed_probes >= failures_allowed or not self.condition.is_up:
            self.went_down(error)

    def went_down(self, error: BackendError) -> None:
        self.condition = Condition(Health.DOWN, error.message)
        self.last_probe = None

    @property
    def had_output_during_probe(self) -> bool:
        return self._last_output_at > self._probe_began_at

    # These events come from requests.

    def attempt_began(
        self, now: float, source: Source, demand: Demand, estimate: Estimate, speed: Speed, *, streamed: bool
    ) -> Ticket:
        ticket = self.ledger.opened(now, demand, estimate, speed, streamed=streamed)
        self._most_open_during_probe = max(self._most_open_during_probe, len(self.ledger))
        self._recount_batch(now)
        self.breaker.attempted(now)
        self.attempts[source] += 1
        return ticket

    def output_seen(self, now: float) -> None:
        self._last_output_at = now

    def attempt_succeeded(self, now: float, ticket: Ticket) -> None:
        self.output_seen(now)
        self.breaker.reset()
        self.ledger.closed(ticket, finished=True)
        self._recount_batch(now)

    def attempt_ended_early(self, now: float, ticket: Ticket) -> None:
        self.ledger.closed(ticket, finished=False)
        self._recount_batch(now)

    def blamed(self, now: float) -> None:
        self.breaker.failed(now)

    def _recount_batch(self, now: float) -> None:
        requests = len(self.ledger) + self.capacity.foreign_requests
        self.ledger.batch_changed(now, min(self.capacity.slots, requests))
