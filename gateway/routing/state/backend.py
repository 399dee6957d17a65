"""What is known of one backend now: its health, its capacity and its open requests."""

from collections import Counter
from dataclasses import replace
from math import inf

from gateway.config.base import BackendSection
from gateway.config.lifecycle import LifecycleSection
from gateway.errors import BackendError, OwnTrouble
from gateway.routing.prediction.conversations import Conversation
from gateway.routing.prediction.cost import Estimate
from gateway.routing.prediction.occupancy import Occupancy, Residency
from gateway.routing.prediction.speed import Speed
from gateway.routing.prediction.workload import Demand
from gateway.routing.state.breaker import Breaker
from gateway.routing.state.capacity import Capacity
from gateway.routing.state.condition import UP, Condition
from gateway.routing.state.credible import credible_probe
from gateway.routing.state.ledger import Ledger
from gateway.routing.state.lifecycle import Lifecycle
from gateway.routing.state.residents import Residents
from gateway.routing.state.ticket import Ticket
from gateway.stored.request_log import Source
from gateway.stored.status import Health
from gateway.wire.probe import Probe

_BACKLOG_STEPS = 5  # A prefill backlog of this many decode steps keeps an engine busy until the next prompt reaches it.
_MIN_FIXED_SHARE = 0.1  # Below this share of its time, no batch could make an engine more than a ninth faster.
_MIN_FULL_BATCH = 8
_MAX_STEPS_WITHOUT_A_PROMPT = 16


class BackendState:
    """Others may read its parts, but change them only through the events below."""

    def __init__(self, settings: BackendSection) -> None:
        self.condition = Condition(Health.STARTING, "It is starting.")  # This is the verdict of its probes.
        self.last_probe: Probe | None = None  # It is None while the backend is not up.
        self.is_drained = False
        self.is_silent = False  # An attempt was given up as overdue, and no output has come since.
        self.breaker = Breaker(settings.health.failures, settings.health.cooldown_s)
        self.capacity = Capacity(settings.max_concurrency)
        self.ledger = Ledger()
        self.attempts: Counter[Source] = Counter()
        self._residents = Residents()
        self._open_trials: set[Ticket] = set()
        self._failed_probes = 0
        self._probe_began_at = -inf
        self._most_open_during_probe = 0
        self._last_output_at = -inf
        self.lifecycle: Lifecycle | None = None  # It has one if the gateway starts and stops its engine.
        if isinstance(settings, LifecycleSection) and settings.is_managed:
            self.lifecycle = Lifecycle(settings)
            self.condition = UP  # A stopped engine counts as able to serve.

    @property
    def is_serving(self) -> bool:
        """Whether a request that is sent now would find its engine running."""
        return self.lifecycle is None or self.lifecycle.is_serving

    @property
    def has_room(self) -> bool:
        return len(self.ledger) < self.capacity.limit and self.is_serving

    @property
    def has_open_trial(self) -> bool:
        """Whether a trial is still waiting for its first output."""
        return bool(self._open_trials)

    def quiet_s(self, now: float) -> float:
        """For how long it has had requests open and given no output."""
        oldest = self.ledger.oldest
        return now - max(oldest.opened.at, self._last_output_at) if oldest else 0.0

    def is_saturated(self, now: float) -> bool:
        """Whether another request would add only waiting. In our queue, a shorter one could still pass it."""
        ledger = self.ledger
        newest = ledger.newest
        # Only a stream shows when its prefill is over, which is the event that tells us to go on.
        if not self.capacity.has_one_batch or newest is None or not newest.streamed:
            return False
        rates = newest.speed.rates
        if newest.first_output is None and ledger.backlog_s(now) > _BACKLOG_STEPS * rates.step_s:
            return True

        # A larger batch is faster only because it shares the fixed cost of a step.
        request_s = ledger.mean_prefill_per_step_s + rates.in_each_step_s(1, ledger.mean_context_tokens)
        fixed_share = rates.step_s / (rates.step_s + len(ledger) * request_s)
        if fixed_share >= _MIN_FIXED_SHARE or len(ledger) < _MIN_FULL_BATCH:
            return False

        # That share supposes that prompts keep coming. An engine that has had none for a while has time for one.
        step_s = rates.step_s + len(ledger) * rates.in_each_step_s(1, ledger.mean_context_tokens)
        return now < newest.opened.at + newest.estimate.ttft_s + _MAX_STEPS_WITHOUT_A_PROMPT * step_s

    def occupancy(self, now: float, queued_requests: int, queued_prefill_s: float) -> Occupancy:
        """What a request would find here, behind those that leave the gateway's queue for this backend first."""
        ledger = self.ledger
        slots = self.capacity.slots
        other_requests = len(ledger) + self.capacity.foreign_requests + queued_requests
        return Occupancy(
            other_requests=other_requests,
            slots=slots,
            backlog_s=ledger.backlog_s(now) + queued_prefill_s,
            mean_context_tokens=ledger.mean_context_tokens,
            mean_prefill_per_step_s=ledger.mean_prefill_per_step_s,
            progress=ledger.progress(now, exact=other_requests + 1 > slots),
        )

    def residency(self, now: float, conversation: Conversation) -> Residency:
        return self._residents.other_than(conversation, now, self.capacity.cache_tokens)

    # These events come from the operator.

    def reconfigured(self, settings: BackendSection) -> None:
        self.breaker.reconfigured(settings.health.failures, settings.health.cooldown_s)
        self.capacity.reconfigured(settings.max_concurrency)
        if self.lifecycle and isinstance(settings, LifecycleSection):
            self.lifecycle.reconfigured(settings)

    def drained(self, is_drained: bool) -> None:
        self.is_drained = is_drained

    # These events come from `Swaps`.

    def stop_ordered(self, now: float) -> None:
        """What was wrong with this run says nothing of the next. But after a failed start it is down for a while."""
        assert self.lifecycle
        self.lifecycle.stop_ordered(now)
        self.condition = Condition(Health.DOWN, self.lifecycle.problem) if self.lifecycle.is_given_up else UP
        self.last_probe = self.last_probe and replace(self.last_probe, load=None)
        self._failed_probes = 0
        self.is_silent = False
        self.breaker.reset()
        self.capacity.no_load_reported()

    def back_off_ended(self) -> None:
        assert self.lifecycle
        self.lifecycle.back_off_ended()
        self.condition = UP

    # These events come from probes.

    def probe_began(self, now: float) -> None:
        self._probe_began_at = now
        self._most_open_during_probe = len(self.ledger)

    def probe_passed(self, now: float, probe: Probe) -> None:
        if self.condition.health is Health.DOWN:
            self.breaker.reset()
            self.is_silent = False
        probe = credible_probe(probe)
        self.condition = UP
        self.last_probe = probe
        self._failed_probes = 0

        self.capacity.slots_reported(probe.slots)
        if probe.load:
            # The gauges were read at some moment during the probe, so they may count any request that was open then.
            ours = self._most_open_during_probe
            self.capacity.load_reported(now, probe.load, ours, is_prefilling=self.ledger.backlog_s(now) > 0)
        else:
            self.capacity.no_load_reported()
        self._recount_batch(now)

    def probe_failed(self, error: BackendError, failures_allowed: int) -> None:
        """`failures_allowed` failed probes in a row take it down. One is enough if it has not been up."""
        if isinstance(error, OwnTrouble) and self.condition.is_up:
            return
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
        if demand.conversation:
            shared_tokens = demand.shared_tokens(estimate.match.chars)
            self._residents.turn_began(demand.conversation, now, demand.context_tokens, shared_tokens)
        return ticket

    def trial_began(self, ticket: Ticket) -> None:
        ticket.became_a_trial()
        self._open_trials.add(ticket)

    def output_began(self, now: float, ticket: Ticket) -> None:
        self._open_trials.discard(ticket)
        self.ledger.output_began(now, ticket)

    def output_seen(self, now: float) -> None:
        self._last_output_at = now
        self.is_silent = False

    def attempt_was_overdue(self, ticket: Ticket) -> None:
        self.is_silent |= self._last_output_at <= ticket.opened.at or not ticket.is_trial

    def attempt_succeeded(self, now: float, ticket: Ticket) -> None:
        self.output_seen(now)
        self.breaker.reset()
        self.capacity.request_finished()
        self._close(now, ticket, finished=True)

    def attempt_ended_early(self, now: float, ticket: Ticket) -> None:
        self._close(now, ticket, finished=False)

    def slots_inferred(self, now: float, slots: int | None) -> None:
        self.capacity.slots_inferred(now, slots)
        self._recount_batch(now)

    def conversation_left(self, conversation: Conversation) -> None:
        self._residents.left(conversation.id)

    def blamed(self, now: float, cause: str) -> None:
        self.breaker.failed(now, cause)

    def _close(self, now: float, ticket: Ticket, *, finished: bool) -> None:
        self._open_trials.discard(ticket)
        self.ledger.closed(now, ticket, finished=finished)
        if self.lifecycle and self.lifecycle.is_alive and not self.ledger:
            self.lifecycle.arrivals.fell_idle(now)
        self._recount_batch(now)
        if ticket.demand.conversation:
            self._residents.turn_ended(ticket.demand.conversation, now)

    def _recount_batch(self, now: float) -> None:
        requests = len(self.ledger) + self.capacity.foreign_requests
        self.ledger.batch_changed(now, min(self.capacity.slots, requests))
