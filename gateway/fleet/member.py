"""One backend in service under one config. It starts and probes the backend, and tells the router what it finds."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from gateway.backends.base import Backend
from gateway.config.remote import HttpBackendConfig
from gateway.errors import BackendError, BackendTimeout
from gateway.routing.catalog.backend import RoutedBackend
from gateway.routing.router import Router
from gateway.routing.state.condition import Condition
from gateway.wire.probe import Probe

log = logging.getLogger(__name__)

Finding = Probe | BackendError


class Member:
    def __init__(self, routed: RoutedBackend, backend: Backend, router: Router, *, is_started: bool) -> None:
        """A backend that a reload has left unchanged is started already."""
        self.routed = routed
        self.backend = backend
        self.is_started = is_started
        self._router = router
        self._name = routed.spec.name
        self._health = routed.spec.settings.health
        self._watcher: asyncio.Task[None] | None = None

    async def prepare(self) -> Finding:
        """Starts the backend and probes it once. Meanwhile, an earlier config's member may still speak for it."""
        if not self.is_started:
            try:
                await self.backend.start()
            except Exception:
                log.exception("Backend %s failed to start", self._name)
                return BackendError("It failed to start: see the gateway's log.")
            self.is_started = True
        return await self._probe(self.backend.probe, self._health.timeout_s)

    def take_over(self, first_finding: Finding) -> None:
        """Reports what `prepare` found, and keeps probing from now on."""
        self._report(first_finding, announce_recovery=False)
        if self.is_started:
            self._watcher = asyncio.create_task(self._watch())

    def stop_watching(self) -> None:
        if self._watcher:
            self._watcher.cancel()

    async def wait_stopped(self) -> None:
        if self._watcher:
            await asyncio.wait([self._watcher])

    async def check(self) -> None:
        """Looks once at a backend that was not started. One in this process may have to import a library first."""
        is_remote = isinstance(self.routed.spec.settings, HttpBackendConfig)
        finding = await self._probe(self.backend.check, self._health.timeout_s if is_remote else None)
        if isinstance(finding, Probe):
            self._router.probe_passed(self.routed, finding)
        else:
            self._router.probe_failed(self.routed, finding)

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(self._health.interval_s)
            self._report(await self._probe(self.backend.probe, self._health.timeout_s), announce_recovery=True)

    async def _probe(self, ask: Callable[[], Awaitable[Probe]], timeout_s: float | None) -> Finding:
        self._router.probe_began(self.routed)
        try:
            async with asyncio.timeout(timeout_s):
                return await ask()
        except TimeoutError:
            return BackendTimeout(f"It did not answer a probe within {timeout_s:g} s (`health.timeout_s`).")
        except BackendError as error:
            return error
        except Exception:
            log.exception("Probing backend %s failed", self._name)
            return BackendError("Its probe failed: see the gateway's log.")

    def _report(self, finding: Finding, *, announce_recovery: bool) -> None:
        conditions_before = self.routed.target_conditions
        if isinstance(finding, Probe):
            self._router.probe_passed(self.routed, finding)
        elif self.is_started:
            self._router.probe_failed(self.routed, finding)
        else:
            self._router.start_failed(self.routed, finding)
        self._log_changes(conditions_before, announce_recovery)

    def _log_changes(self, conditions_before: list[Condition], announce_recovery: bool) -> None:
        changed: dict[Condition, list[str]] = {}
        for target, before in zip(self.routed.targets, conditions_before, strict=True):
            if target.probed_condition != before:
                changed.setdefault(target.probed_condition, []).append(target.id.variant_name)

        for condition, variants in changed.items():
            if not self.routed.state.condition.is_up:
                log.warning("Backend %s is down: %s", self._name, condition.problem)
            elif not condition.is_up:
                log.warning("Backend %s cannot serve %s: %s", self._name, ", ".join(variants), condition.problem)
            elif announce_recovery:
                log.info("Backend %s is serving %s.", self._name, ", ".join(variants))
