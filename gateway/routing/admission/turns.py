"""Whose turn comes next at one backend: which priority's, and within that, which tenant's."""

from collections import defaultdict
from collections.abc import Iterable
from math import floor, inf
from typing import Literal

from gateway.routing.job import Tenant
from gateway.stored.request_log import Priority

Rank = Priority | Literal["repeat"]  # A request whose attempt failed has had its wait, so it outranks all priorities.

# While all three wait, 25 high and 5 normal requests are served for each low one. No priority can starve another.
SPACING: dict[Rank, float] = {"repeat": 0, "high": 1, "normal": 5, "low": 25}
_SHARED_FOR_S = 300.0  # A backend counts as shared for this long after it served one tenant next to another.


class Turns:
    """Stride scheduling between priorities, and start-time fair queueing between the tenants of each.

    A tenant's lead is the engine time that it has had beyond the tenant whose turn it is, divided by its share. No lead
    is below zero, so a tenant that was idle, or that turned the backend down, has saved nothing up.

    Each backend keeps its own turns. What a tenant uses on one backend then costs it nothing on another.
    """

    def __init__(self) -> None:
        self._distances: dict[Rank, float] = {}  # It holds only the ranks that have been passed while they waited.
        self._leads_s: defaultdict[Rank, dict[str, float]] = defaultdict(dict)
        self._last_tenant: str | None = None
        self._shared_until = -inf

    def order(self, rank: Rank, tenant: Tenant) -> tuple[float, ...]:
        """The lowest is served first. A tenant with no lead at all goes before one whose lead was refunded."""
        lead_s = self._leads_s[rank].get(tenant.name, -inf)
        return (rank != "repeat", self._distance(rank), -SPACING[rank], lead_s)

    def lead_s(self, rank: Rank, tenant: Tenant) -> float:
        return self._leads_s[rank].get(tenant.name, 0.0)

    def turns_before(self, rank: Rank, position: int, of: Rank) -> float:
        """How many turns another rank gets before the request at this position in its own rank."""
        if "repeat" in (rank, of):
            return inf if of == "repeat" else 0
        distance = self._distance(rank) + position * SPACING[rank]
        return max(0, floor((distance - self._distance(of)) / SPACING[of]) + 1)

    def is_shared(self, now: float) -> bool:
        return now < self._shared_until

    def served(self, rank: Rank, still_waiting: Iterable[Rank]) -> None:
        passed = self._distance(rank)
        self._distances = {other: max(0, self._distance(other) - passed) for other in still_waiting if other != rank}

    def charged(self, now: float, rank: Rank, tenant: Tenant, engine_s: float) -> None:
        """The tenant has taken a turn, so all leads are measured from its own."""
        own_s = self.lead_s(rank, tenant)
        leads_s = {name: lead_s - own_s for name, lead_s in self._leads_s[rank].items() if lead_s > own_s}
        leads_s[tenant.name] = engine_s / tenant.share
        self._leads_s[rank] = leads_s

        if self._last_tenant not in (None, tenant.name):
            self._shared_until = now + _SHARED_FOR_S
        self._last_tenant = tenant.name

    def corrected(self, rank: Rank, tenant: Tenant, extra_s: float) -> None:
        """A request has used so much more engine time than was charged. A negative amount is a refund."""
        leads_s = self._leads_s[rank]
        own_s = leads_s[tenant.name] = self.lead_s(rank, tenant) + extra_s / tenant.share
        if own_s < 0:
            self._leads_s[rank] = {name: lead_s - own_s for name, lead_s in leads_s.items()}

    def _distance(self, rank: Rank) -> float:
        """How far off the rank's next turn is."""
        return self._distances.get(rank, SPACING[rank])
