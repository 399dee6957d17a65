"""The backends in service, from start-up through reloads to shutdown."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Collection, Mapping

from gateway.backends.base import Backend
from gateway.backends.registry import create_backend
from gateway.config.schema import Config
from gateway.errors import MAX_QUOTED_CHARS, NotFound
from gateway.fleet.blueprint import Blueprint, CreateBackend, build_blueprint
from gateway.fleet.engines import Engines
from gateway.fleet.member import Member
from gateway.routing.catalog.calibration import NOTHING_SAVED, calibrate
from gateway.routing.catalog.catalog import Catalog
from gateway.routing.catalog.discovery import Listings
from gateway.routing.catalog.specs import BackendSpec
from gateway.routing.catalog.target import Target
from gateway.routing.job import Job
from gateway.routing.router import Router
from gateway.stored.calibration import MeasuredTarget
from gateway.stored.speeds import SavedSpeed
from gateway.tasks import BackgroundTasks
from gateway.wire.probe import Probe, ProbeResult

log = logging.getLogger(__name__)

_RETIRE_POLL_S = 0.2
_FIRST_PROBES_S = 2.0  # A request that comes as the port opens waits this long for probes, but not for a model's load.


class Fleet:
    """Each config has members of its own, which stay in service until the requests of its time have ended.

    A reload hands on each `Backend` whose settings have not changed, with its connections or its loaded model.
    """

    def __init__(
        self,
        config: Config,
        create: CreateBackend = create_backend,
        saved_speeds: Mapping[str, SavedSpeed] = NOTHING_SAVED,
    ) -> None:
        self.members: dict[str, Member] = {}
        self.started = asyncio.Event()  # It is set when every backend has had its first probe.
        self._create = create
        self._saved_speeds = saved_speeds
        self._in_service: dict[BackendSpec, Member] = {}
        self._retirements = BackgroundTasks()
        self._changing = asyncio.Lock()
        self._probe_starts = asyncio.Lock()

        blueprint = build_blueprint(config, create, None, {})
        self._measurements = blueprint.measurements
        self._calibrate(blueprint.catalog.targets, self._measurements)
        self.router = Router(blueprint.catalog, time.monotonic, _call_later)
        self.members = self._add_members(blueprint)
        self.engines = Engines(self.router)
        self.engines.put_in_service(self.members.values())

    @property
    def catalog(self) -> Catalog:
        return self.router.catalog

    @property
    def config(self) -> Config:
        return self.catalog.config

    def backend_of(self, target: Target) -> Backend:
        return self._in_service[target.spec.backend].backend

    async def start(self) -> None:
        """Returns when every backend has had its first probe. Those that are up serve in the meantime."""

        async def join(member: Member) -> None:
            await member.start()
            if result := await member.first_probe():
                member.report(result)
            member.watch()

        async def join_all() -> None:
            async with self._changing:
                await asyncio.gather(*map(join, self.members.values()))

        await asyncio.gather(join_all(), self.engines.open())
        self.discover()
        self.started.set()

    async def wait_for_first_probes(self, model: str) -> None:
        """Returns at once if the name has a target that is up."""
        with contextlib.suppress(NotFound):  # It may be about to be discovered.
            if any(target.is_up for target in self.catalog.names.resolve(model).targets):
                return
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.started.wait(), _FIRST_PROBES_S)

    def discover(self) -> None:
        """Serves what the backends' last probes list. The other targets, and all open requests, stay as they are."""
        earlier = self.catalog
        last_probes = {name: backend.state.last_probe for name, backend in earlier.backends.items()}
        catalog = self._with_listings(earlier, last_probes)
        if catalog is earlier:
            return
        self.router.relisted(catalog)
        for name, member in self.members.items():
            member.relisted(catalog.backends[name])

    async def reload(self, config: Config) -> None:
        """The old config serves until the new one's backends have started. On ConfigError, nothing has changed."""
        async with self._changing:
            started = {name: member.backend for name, member in self.members.items() if member.is_started}
            blueprint = await asyncio.to_thread(build_blueprint, config, self._create, self.catalog, started)
            for target in blueprint.catalog.targets if blueprint.measurements or self._saved_speeds else ():
                self._calibrate([target], blueprint.measurements)
                await asyncio.sleep(0)
            incoming = self._add_members(blueprint)
            # A start may take minutes, so the probes wait for all of them, or they would be out of date.
            await asyncio.gather(*(member.start() for member in incoming.values()))
            results = await asyncio.gather(*(member.first_probe() for member in incoming.values()))
            first_probes = {name: result for name, result in zip(incoming, results, strict=True) if result}

            self._measurements = blueprint.measurements
            catalog = self._with_listings(blueprint.catalog, first_probes)
            outgoing = list(self.members.values())
            continuing = {member.routed.state for member in incoming.values()}
            for member in outgoing:
                if member.routed.state in continuing:
                    member.stop_watching()
            self.members = incoming
            self.engines.put_in_service(incoming.values())
            self.router.reconfigured(catalog, first_probes)
            for name, member in incoming.items():
                member.backend.reconfigured(config)
                member.relisted(catalog.backends[name])
                member.watch()
            self.engines.ask_for_lists(incoming.values())

            self._retirements.start(self._retire(outgoing, set(self.router.open_jobs)))

    def member(self, name: str) -> Member:
        if name not in self.members:
            raise NotFound(f"No backend is called `{name[:MAX_QUOTED_CHARS]}`.", code="backend_not_found")
        return self.members[name]

    def drain(self, name: str, is_drained: bool) -> int:
        """A drained backend finishes its open requests, and gets no new ones. Returns how many are open."""
        backend = self.member(name).routed
        self.router.drained(backend, is_drained)
        return len(backend.state.ledger)

    async def close(self) -> None:
        self._retirements.cancel()
        await self.engines.close()
        await self._stop(list(self._in_service.values()))

    def _with_listings(self, catalog: Catalog, probes: Mapping[str, ProbeResult | None]) -> Catalog:
        catalog = catalog.with_listings(_listings(probes), self.catalog)
        if catalog is not self.catalog and (self._measurements or self._saved_speeds):
            known = {target.state for target in self.catalog.targets}
            new = [target for target in catalog.targets if target.spec.is_discovered and target.state not in known]
            self._calibrate(new, self._measurements)
        return catalog

    def _calibrate(self, targets: list[Target], measurements: list[MeasuredTarget]) -> None:
        calibrate(targets, measurements, time.monotonic(), self._saved_speeds, time.time())

    def _add_members(self, blueprint: Blueprint) -> dict[str, Member]:
        started = {member.backend for member in self.members.values()}
        members = {}
        for name, backend in blueprint.backends.items():
            routed = blueprint.catalog.backends[name]
            members[name] = Member(
                routed,
                backend,
                self.router,
                self.discover,
                is_started=backend in started,
                probe_starts=self._probe_starts,
            )
            self._in_service[routed.spec] = members[name]
        return members

    async def _retire(self, members: Collection[Member], jobs: set[Job]) -> None:
        while not jobs.isdisjoint(self.router.open_jobs):
            jobs.intersection_update(self.router.open_jobs)  # This frees the bodies of those that have ended.
            await asyncio.sleep(_RETIRE_POLL_S)
        await asyncio.gather(*map(self.engines.retire, members))
        await asyncio.shield(self._stop(members))

    async def _stop(self, members: Collection[Member]) -> None:
        for member in members:
            self._in_service.pop(member.routed.spec, None)
            member.stop_watching()
        still_used = {member.backend for member in self._in_service.values()}
        unused = {member.backend for member in members} - still_used
        await asyncio.gather(*(member.wait_stopped() for member in members))
        await asyncio.gather(*map(_close, unused))


def _listings(probes: Mapping[str, ProbeResult | None]) -> Listings:
    """Only a list that did load can remove a model."""
    return {
        name: probe.listed for name, probe in probes.items() if isinstance(probe, Probe) and probe.listed is not None
    }


def _call_later(delay_s: float, action: Callable[[], None]) -> None:
    asyncio.get_running_loop().call_later(delay_s, action)


async def _close(backend: Backend) -> None:
    try:
        await backend.close()
    except Exception:
        log.exception("A backend failed to close")
