"""One backend in service under one config. It starts and probes the backend, and tells the router what it finds."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence

from gateway.backends.base import Backend
from gateway.config.remote import HttpBackendConfig
from gateway.errors import BackendError, BackendTimeout, StartFailed
from gateway.fleet.health_log import HealthLog
from gateway.routing.catalog.backend import RoutedBackend
from gateway.routing.router import Router
from gateway.wire.probe import Probe, ProbeResult

log = logging.getLogger(__name__)


class Member:
    def __init__(
        self,
        routed: RoutedBackend,
        backend: Backend,
        router: Router,
        on_new_listing: Callable[[], None],
        *,
        is_started: bool,
        probe_starts: asyncio.Lock,
    ) -> None:
        """A backend that a reload has left unchanged is started already. All members share `probe_starts`."""
        self.routed = routed
        self.backend = backend
        self.is_started = is_started or routed.spec.settings.is_managed  # Routing says when a managed one starts.
        self._router = router
        self._probe_starts = probe_starts
        self._on_new_listing = on_new_listing
        self._name = routed.spec.name
        self._health = routed.spec.settings.health
        self._log = HealthLog(routed)
        self._watcher: asyncio.Task[None] | None = None

    @property
    def output_before_failure(self) -> Sequence[str]:
        """The last lines that its engine printed, if its last run failed."""
        lifecycle = self.routed.state.lifecycle
        return self.backend.last_output if lifecycle and lifecycle.problem else ()

    async def start(self) -> None:
        if self.is_started:
            return
        try:
            await self.backend.start()
        except Exception:
            log.exception("Backend %s failed to start", self._name)
        else:
            self.is_started = True

    async def first_probe(self) -> ProbeResult | None:
        """A managed backend has none. It counts as able to serve until a start shows otherwise."""
        return None if self.routed.state.lifecycle else await self.probe()

    async def probe(self) -> ProbeResult:
        if not self.is_started:
            return StartFailed("It failed to start: see the gateway's log.")
        async with self._probe_starts:  # Hundreds of probes that began in one turn would hold up the event loop.
            await asyncio.sleep(0)
        return await self._ask(self.backend.probe, self._health.timeout_s)

    def report(self, result: ProbeResult) -> None:
        self._router.probed(self.routed, result)
        self._note_listing(result)

    def report_start(self, first_probe: ProbeResult) -> None:
        self._router.engine_started(self.routed, first_probe)
        self._note_listing(first_probe)

    def _note_listing(self, result: ProbeResult) -> None:
        if self.routed.spec.discovers and isinstance(result, Probe) and result.listed not in (None, self.routed.listed):
            # The probes of many backends end together, and this way their lists are taken in together.
            asyncio.get_running_loop().call_soon(self._on_new_listing)

    def relisted(self, routed: RoutedBackend) -> None:
        """Takes its place in a catalog that differs only in the models that were discovered."""
        self.routed = routed
        if self._watcher:
            self._log.note(routed)

    def watch(self) -> None:
        """Keeps probing the backend. The router has heard of the first probe by now."""
        self._log.note(self.routed)
        if self.is_started:
            self._watcher = asyncio.create_task(self._keep_probing())

    def stop_watching(self) -> None:
        if self._watcher:
            self._watcher.cancel()

    async def wait_stopped(self) -> None:
        if self._watcher:
            await asyncio.wait([self._watcher])
            self._watcher = None  # The task's traceback holds this member, and through it a whole catalog.

    async def check(self) -> None:
        """Looks once at a backend that was not started. One in this process may have to import a library first."""
        is_remote = isinstance(self.routed.spec.settings, HttpBackendConfig)
        self.report(await self._ask(self.backend.check, self._health.timeout_s if is_remote else None))

    async def _keep_probing(self) -> None:
        while True:
            await asyncio.sleep(self._health.interval_s)
            if (run := self._present_run()) is None:
                continue
            result = await self.probe()
            if run == self._present_run():
                self.report(result)
                self._log.note(self.routed)

    def _present_run(self) -> int | None:
        """Tells one run of its engine from the next. It is None while the gateway has none running."""
        lifecycle = self.routed.state.lifecycle
        if lifecycle is None:
            return 0
        return lifecycle.starts if lifecycle.is_alive and not lifecycle.is_outdated else None

    async def _ask(self, ask: Callable[[], Awaitable[Probe]], timeout_s: float | None) -> ProbeResult:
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
