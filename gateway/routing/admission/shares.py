"""Charges each tenant for the engine time that its attempts take: by estimate at first, and then by what they used."""

from collections import Counter
from weakref import WeakKeyDictionary

from gateway.routing.admission.engine_time import expected_engine_s, used_engine_s
from gateway.routing.admission.hidden_slots import HiddenSlots
from gateway.routing.admission.queue import Queue
from gateway.routing.admission.tenants import Account, Accounts, TenantLoad
from gateway.routing.decisions import Placed
from gateway.routing.job import KEYLESS, Job
from gateway.routing.state.backend import BackendState
from gateway.wire.chunks import Usage


class Shares:
    """Keyless traffic has nobody to share with, so it is not charged."""

    def __init__(self, queue: Queue) -> None:
        self.accounts = Accounts()
        self._queue = queue
        self._charges_s: dict[Job, float] = {}
        self._hidden_slots: WeakKeyDictionary[BackendState, HiddenSlots] = WeakKeyDictionary()

    def loads(self) -> dict[str, TenantLoad]:
        for_limit: Counter[Account] = Counter()
        for_fleet: Counter[Account] = Counter()
        for lane, waiters in self._queue.lanes.items():
            counts = for_fleet if lane.is_admitted else for_limit
            counts[lane.account] += len(waiters)
        return {
            name: TenantLoad(
                waiting_for_limit=for_limit[account],
                waiting_for_fleet=for_fleet[account],
                running=account.running,
                engine_s=account.engine_s,
            )
            for name, account in self.accounts.items()
            if account.tenant is not KEYLESS
        }

    def attempt_began(self, job: Job, placement: Placed, now: float) -> None:
        if job.tenant is KEYLESS:
            return
        account = self.accounts.of(job.tenant)
        account.attempt_began()
        charge_s = self._charges_s[job] = expected_engine_s(placement, job.request.choices)
        backend = placement.target.backend
        self._queue.turns_at(backend).charged(now, job.priority, account.tenant, charge_s)

        if backend.capacity.source is None and backend not in self._hidden_slots:
            self._hidden_slots[backend] = HiddenSlots()
        if hidden := self._hidden_slots.get(backend):
            hidden.sent(now, placement.ticket)
            backend.slots_inferred(now, hidden.slots)

    def output_began(self, job: Job, placement: Placed, now: float) -> None:
        backend = placement.target.backend
        if job.tenant is not KEYLESS and (hidden := self._hidden_slots.get(backend)):
            hidden.started(now, placement.ticket)
            backend.slots_inferred(now, hidden.slots)

    def attempt_ended(self, job: Job, placement: Placed, usage: Usage | None, now: float) -> None:
        if job.tenant is KEYLESS:
            return
        account = self.accounts.of(job.tenant)
        used_s = used_engine_s(placement, usage, now)
        account.attempt_ended(used_s)
        extra_s = used_s - self._charges_s.pop(job)
        backend = placement.target.backend
        self._queue.turns_at(backend).corrected(job.priority, account.tenant, extra_s)
        if hidden := self._hidden_slots.get(backend):
            hidden.ended(now, placement.ticket)
