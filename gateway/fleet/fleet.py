"""The backends in service, from start-up through reloads to shutdown."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection, Mapping

from gateway.backends.base import Backend
from gateway.backends.registry import create_backend
from gateway.config.schema import Config
from gateway.errors import MAX_QUOTED_CHARS, NotFound
from gateway.fleet.member import Member
from gateway.routing.catalog.calibration import calibrate, is_measurement_of
from gateway.routing.catalog.catalog import Catalog
from gateway.routing.catalog.specs import BackendSpec
from gateway.routing.catalog.target import Target
from gateway.routing.job import Job
from gateway.routing.router import Router
from gateway.stored.calibration import MeasuredTarget, read_calibration

log = logging.getLogger(__name__)

_RETIRE_POLL_S = 0.2


class Fleet:
    """Each config has members of its own, which stay in service until the requests of its time have ended.

    A reload hands on each `Backend` whose settings have not changed, with its connections or its loaded model.
    """

    def __init__(self, config: Config, create: Callable[[Config, str], Backend] = create_backend) -> None:
        self.members: dict[str, Member] = {}
        self.started = asyncio.Event()  # It is set when every backend has had its first probe.
        self._create = create
        self._in_service: dict[BackendSpec, Member] = {}
        self._retirements: set[asyncio.Task[None]] = set()
        self._changing = asyncio.Lock()

        backends = self._backends_for(config)
        self.router = Router(_calibrated_catalog(config, backends, None), time.monotonic, _call_later)
        self.members = self._enlist(self.catalog, backends)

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
            self.router.probed(member.routed, await member.probe())
            member.watch()

        async with self._changing:
            await asyncio.gather(*map(join, self.members.values()))
        self.started.set()

    async def reload(self, config: Config) -> None:
        """The old config serves until the new one's backends have started. On ConfigError, nothing has changed."""
        async with self._changing:
            backends = self._backends_for(config)
            catalog = _calibrated_catalog(config, backends, self.catalog)
            incoming = self._enlist(catalog, backends)
            # A start may take minutes, so the probes wait for all of them, or they would be out of date.
            await asyncio.gather(*(member.start() for member in incoming.values()))
            first_probes = await asyncio.gather(*(member.probe() for member in incoming.values()))

            outgoing = list(self.members.values())
            continuing = {member.routed.state for member in incoming.values()}
            for member in outgoing:
                if member.routed.state in continuing:
                    member.stop_watching()
            self.members = incoming
            self.router.reconfigured(catalog, dict(zip(incoming, first_probes, strict=True)))
            for member in incoming.values():
                member.watch()

            retirement = asyncio.create_task(self._retire(outgoing, set(self.router.open_jobs)))
            self._retirements.add(retirement)
            retirement.add_done_callback(self._retirements.discard)

    def drain(self, name: str, is_drained: bool) -> int:
        """A drained backend finishes its open requests, and gets no new ones. Returns how many are open."""
        backend = self.catalog.backends.get(name)
        if backend is None:
            raise NotFound(f"No backend is called `{name[:MAX_QUOTED_CHARS]}`.", code="backend_not_found")
        self.router.drained(backend, is_drained)
        return len(backend.state.ledger)

    async def close(self) -> None:
        for retirement in self._retirements:
            retirement.cancel()
        await self._stop(list(self._in_service.values()))

    def _backends_for(self, config: Config) -> dict[str, Backend]:
        backends = {}
        for name, settings in config.backends.items():
            if not settings.enabled:
                continue
            earlier = self.members.get(name)
            if earlier and earlier.is_started and _built_from(self.config, name) == _built_from(config, name):
                backends[name] = earlier.backend
            else:
                backends[name] = self._create(config, name)
        return backends

    def _enlist(self, catalog: Catalog, backends: Mapping[str, Backend]) -> dict[str, Member]:
        started = {member.backend for member in self.members.values()}
        members = {}
        for name, backend in backends.items():
            routed = catalog.backends[name]
            members[name] = Member(routed, backend, self.router, is_started=backend in started)
            self._in_service[routed.spec] = members[name]
        return members

    async def _retire(self, members: Collection[Member], jobs: set[Job]) -> None:
        while not jobs.isdisjoint(self.router.open_jobs):
            jobs.intersection_update(self.router.open_jobs)  # This frees the bodies of those that have ended.
            await asyncio.sleep(_RETIRE_POLL_S)
        await asyncio.shield(self._stop(members))

    async def _stop(self, members: Collection[Member]) -> None:
        for member in members:
            self._in_service.pop(member.routed.spec, None)
            member.stop_watching()
        still_used = {member.backend for member in self._in_service.values()}
        unused = {member.backend for member in members} - still_used
        await asyncio.gather(*(member.wait_stopped() for member in members))
        await asyncio.gather(*map(_close, unused))


def _calibrated_catalog(config: Config, backends: Mapping[str, Backend], earlier: Catalog | None) -> Catalog:
    catalog = Catalog(config, backends, earlier)
    measurements: list[MeasuredTarget] = []
    for path in config.routing.calibration:
        in_file = read_calibration(path)
        if not any(is_measurement_of(measured, target.spec) for measured in in_file for target in catalog.targets):
            log.warning("%s measures none of this config's targets.", path)
        measurements += in_file
    calibrate(catalog.targets, measurements, time.monotonic())
    return catalog


def _built_from(config: Config, name: str) -> object:
    """What a `Backend` is built from. The other settings can change without new connections or a model's load."""
    settings = config.backends[name]
    unused = {"role", "optional", "health"}
    unused.add("timeouts" if settings.kind == "openvino" else "max_concurrency")
    return settings.model_dump(exclude=unused), config.checkpoints_on(name)


def _call_later(delay_s: float, action: Callable[[], None]) -> None:
    asyncio.get_running_loop().call_later(delay_s, action)


async def _close(backend: Backend) -> None:
    try:
        await backend.close()
    except Exception:
        log.exception("A backend failed to close")
