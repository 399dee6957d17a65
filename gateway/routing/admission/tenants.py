"""What each tenant holds and has used. It lasts through reloads."""

from dataclasses import dataclass

from msgspec import Struct

from gateway.routing.job import Tenant


class TenantLoad(Struct, frozen=True, kw_only=True):
    waiting_for_limit: int  # Its own `max_concurrency` holds these requests back.
    waiting_for_fleet: int
    running: int
    engine_s: float  # All its attempts that have ended used this much engine time.


@dataclass(eq=False)
class Account:
    """A request is admitted from when its tenant's `max_concurrency` lets it through until it ends."""

    tenant: Tenant
    admitted: int = 0
    running: int = 0
    engine_s: float = 0.0

    @property
    def has_room(self) -> bool:
        limit = self.tenant.max_concurrency
        return limit is None or self.admitted < limit

    def reconfigured(self, tenant: Tenant) -> None:
        self.tenant = tenant

    def request_admitted(self) -> None:
        self.admitted += 1

    def request_ended(self) -> None:
        self.admitted -= 1

    def attempt_began(self) -> None:
        self.running += 1

    def attempt_ended(self, engine_s: float) -> None:
        self.running -= 1
        self.engine_s += engine_s


class Accounts(dict[str, Account]):
    def of(self, tenant: Tenant) -> Account:
        account = self.get(tenant.name)
        if account is None:
            account = self[tenant.name] = Account(tenant)
        return account
