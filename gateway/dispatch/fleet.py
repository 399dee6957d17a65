"""The backends in service, from start-up through reloads to shutdown."""

import asyncio
import contextlib
import time
from collections.abc import Iterable
from math import inf

from gateway.backends.registry import create_backend
from gateway.config.schema import BackendConfig, Config
from gateway.dispatch.calibrate import calibrate
from gateway.dispatch.member import Member
from gateway.errors import ClientError, NotFound
from gateway.routing.catalog import Catalog
from gateway.routing.job import Job
from gateway.routing.scheduler import Scheduler
from gateway.routing.targets import BackendState, Target

_RETIRE_POLL_S = 0.2


class Fleet:
    """Each config has members and a catalog of its own, which stay until the requests of its time have ended. Across a
    reload they share the engines that have not changed, and all that was learned."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.members: dict[str, Member] = {}
        self.members, self.catalog = self._build(config, ())
        self.scheduler = Scheduler(config.routing, time.monotonic, self._streams)
        self.jobs: set[Job] = set()  # open requests, queued ones included
        self.started = asyncio.Event()  # start-up probing is over
        self.draining = False
        self._member_of = {target: member for member in self.members.values() for target in member.targets}
        self._in_service = list(self.members.values())  # of earlier configs too, while requests still use them
        self._retirements: set[asyncio.Task[None]] = set()
        self._changing = asyncio.Lock()

    def member_of(self, target: Target) -> Member:
        return self._member_of[target]

    @property
    def unready(self) -> str | None:
        """Why a load balancer should send no requests here."""
        if self.draining:
            return "draining"
        if not self.started.is_set():
            return "starting"
        return "no target is up" if all(target.problem for target in self.catalog.targets) else None

    async def start(self) -> None:
        """Returns when start-up probing is over. Backends that are up serve in the meantime."""
        async with self._changing:
            await self._bring_up(self.members.values())
        self.started.set()

    async def reload(self, config: Config) -> None:
        """The old config serves until the new one's backends have started. On ConfigError, nothing has changed."""
        async with self._changing:
            members, catalog = self._build(config, self.catalog.targets)
            self._in_service += members.values()
            await self._bring_up(members.values())

            outgoing = list(self.members.values())
            self.config, self.members, self.catalog = config, members, catalog
            self.scheduler.configure(config.routing)
            for member in members.values():
                member.take_over()
                self._member_of |= dict.fromkeys(member.targets, member)
            for job in self.jobs:
                with contextlib.suppress(ClientError):  # a name that is gone keeps its old targets
                    job.selection = catalog.resolve(job.selection.name).at_least(job.selection.request_floor)
            for member in members.values():
                self.scheduler.reconsider(member.state, changed=True)
            retirement = asyncio.create_task(self._retire(outgoing, set(self.jobs)))
            self._retirements.add(retirement)
            retirement.add_done_callback(self._retirements.discard)

    def drain(self, name: str, drained: bool) -> None:
        """A drained backend finishes its open requests and gets no new ones."""
        if name not in self.members:
            raise NotFound(f"No backend is called `{name[:200]}`.", code="backend_not_found")
        state = self.members[name].state
        state.drained = drained
        self.scheduler.reconsider(state, changed=True)

    async def close(self) -> None:
        for retirement in self._retirements:
            retirement.cancel()
        await self._stop(list(self._in_service))

    def _build(self, config: Config, earlier: Iterable[Target]) -> tuple[dict[str, Member], Catalog]:
        members = {name: self._member(config, name) for name, settings in config.backends.items() if settings.enabled}
        catalog = Catalog(config, {name: member.state for name, member in members.items()}, earlier)
        for target in catalog.targets:
            members[target.backend.name].targets.append(target)
        calibrate(members.values(), config.routing.calibration)
        return members, catalog

    def _member(self, config: Config, name: str) -> Member:
        settings, old = config.backends[name], self.members.get(name)
        if old is None or _address(old.config) != _address(settings):
            return Member(name, settings, create_backend(config, name), None)
        unchanged = _build_settings(self.config, name) == _build_settings(config, name)
        return Member(name, settings, old.backend if unchanged else create_backend(config, name), old)

    async def _bring_up(self, members: Iterable[Member]) -> None:
        for member in members:
            member.watch(self._after_probe)
        for member in members:
            await member.probed.wait()

    async def _retire(self, members: list[Member], jobs: set[Job]) -> None:
        while jobs := jobs & self.jobs:
            await asyncio.sleep(_RETIRE_POLL_S)
        for member in members:
            for target in member.targets:
                del self._member_of[target]
        await asyncio.shield(self._stop(members))

    async def _stop(self, members: list[Member]) -> None:
        self._in_service = [member for member in self._in_service if member not in members]
        unused = {member.backend for member in members} - {member.backend for member in self._in_service}
        await asyncio.gather(*(member.stop_watching() for member in members))
        await asyncio.gather(*(backend.close() for backend in unused))

    def _after_probe(self, backend: BackendState, changed: bool) -> None:
        self.scheduler.reconsider(backend, changed=changed)

    def _streams(self, job: Job, target: Target) -> bool:
        """Only a stream shows when generation starts, so a plain request with a deadline is streamed too."""
        needed = self.member_of(target).backend.streams_only or job.deadline < inf
        return job.request.stream or (needed and job.request.endpoint != "embeddings")


def _address(settings: BackendConfig) -> tuple[str, str | None]:
    """While this stays, it is the same engine, with the same load and speed."""
    return settings.kind, settings.device if settings.kind == "openvino" else settings.url


def _build_settings(config: Config, name: str) -> object:
    """What a backend is built from. The rest can change without new connections, or loading a model again."""
    settings = config.backends[name]
    free = {"role", "optional", "health", "timeouts" if settings.kind == "openvino" else "max_concurrency"}
    return settings.model_dump(exclude=free), config.checkpoints_on(name)
