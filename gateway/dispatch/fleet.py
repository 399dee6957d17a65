"""The backends of one config, from start-up to shutdown."""

import asyncio
import logging
import re
import time

from gateway.backends.registry import create_backend
from gateway.config.calibration import MeasuredTarget, read_calibration
from gateway.config.schema import Config
from gateway.dispatch.member import Member
from gateway.routing.catalog import Catalog
from gateway.routing.job import Job
from gateway.routing.policies import FULL_PRICE
from gateway.routing.scheduler import Scheduler
from gateway.routing.targets import BackendState, Target

log = logging.getLogger(__name__)


class Fleet:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.members = {
            name: Member(name, settings, create_backend(config, name))
            for name, settings in config.backends.items()
            if settings.enabled
        }
        self.catalog = Catalog(config, {name: member.state for name, member in self.members.items()})
        for target in self.catalog.targets:
            self.member_of(target).targets.append(target)
        self.scheduler = Scheduler(config.routing, time.monotonic, self._streams)
        self.draining = False
        self._watchers: list[asyncio.Task[None]] = []
        self._calibrate()

    def member_of(self, target: Target) -> Member:
        return self.members[target.backend.name]

    @property
    def unready(self) -> str | None:
        """Why a load balancer should send no requests here."""
        if self.draining:
            return "draining"
        if not all(member.probed.is_set() for member in self.members.values()):
            return "starting"
        return "no target is up" if all(target.problem for target in self.catalog.targets) else None

    async def start(self) -> None:
        """Returns when start-up probing is over. Backends that are up serve in the meantime."""
        self._watchers = [asyncio.create_task(member.watch(self._after_probe)) for member in self.members.values()]
        for member in self.members.values():
            await member.probed.wait()

    async def close(self) -> None:
        for watcher in self._watchers:
            watcher.cancel()
        await asyncio.gather(*self._watchers, return_exceptions=True)
        await asyncio.gather(*(member.backend.close() for member in self.members.values()))

    def _after_probe(self, backend: BackendState, changed: bool) -> None:
        self.scheduler.reconsider([backend] if changed else [])

    def _streams(self, job: Job, target: Target) -> bool:
        request = job.request
        return request.stream or (self.member_of(target).backend.streams_only and request.endpoint != "embeddings")

    def _calibrate(self) -> None:
        for path in self.config.routing.calibration:
            matches = [(one, target) for one in read_calibration(path) for target in self._measured_as(one)]
            if not matches:
                log.warning("%s measures none of this config's targets.", path)
            for measured, target in matches:
                for sample in measured.samples:
                    target.speed.calibrate(sample)
                    target.speed.heard_at = time.monotonic()
                target.trials = FULL_PRICE

    def _measured_as(self, measured: MeasuredTarget) -> list[Target]:
        def is_same(target: Target) -> bool:
            if measured.url is None:
                return target.name == f"{measured.model}:{measured.variant}@{measured.backend}"
            url = getattr(self.member_of(target).config, "url", None)
            return (
                url is not None and _server(url) == _server(measured.url) and target.served_name == measured.served_name
            )

        return [target for target in self.catalog.targets if is_same(target)]


def _server(url: str) -> str:
    return re.sub(r"(/engines)?(/v\d)?/*$", "", url).replace("//localhost", "//127.0.0.1")
