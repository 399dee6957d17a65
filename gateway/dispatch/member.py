"""One backend in service: its engine, what routing knows of it, and the probes that keep that knowledge true."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from gateway.backends.base import Backend, Probe
from gateway.config.remote import HttpBackendConfig
from gateway.config.schema import BackendConfig
from gateway.errors import BackendError, BackendTimeout, HostSilent
from gateway.routing.targets import BackendState, Target

log = logging.getLogger(__name__)


class Member:
    def __init__(self, name: str, config: BackendConfig, backend: Backend, predecessor: "Member | None") -> None:
        """A predecessor is the same engine under the config that is being replaced."""
        self.config = config
        self.backend = backend
        self.state: BackendState = predecessor.state if predecessor else BackendState(name, config, backend.objection)
        self.targets: list[Target] = []
        self.probe: Probe | None = None  # the latest, unless it is down
        self.probed = asyncio.Event()  # start-up probing is over
        self.on_hang: dict[object, Callable[[BackendError], None]] = predecessor.on_hang if predecessor else {}
        self._predecessor = predecessor
        self._failed_probes = 0
        self._watcher: asyncio.Task[None] | None = None

    def watch(self, after_probe: Callable[[BackendState, bool], None]) -> None:
        """Starts the backend and keeps probing it. `after_probe` hears whether a target went up or down."""
        self._watcher = asyncio.create_task(self._watch(after_probe))

    def take_over(self) -> None:
        if self._predecessor and self._predecessor._watcher:
            self._predecessor._watcher.cancel()
            self.state.configure(self.config, self.backend.objection)
        self._predecessor = None

    async def stop_watching(self) -> None:
        if self._watcher:
            self._watcher.cancel()
            await asyncio.wait([self._watcher])

    async def _watch(self, after_probe: Callable[[BackendState, bool], None]) -> None:
        if not (self._predecessor and self._predecessor.backend is self.backend):
            await self.backend.start()
        while True:
            problems = [target.fault for target in self.targets]
            await self._probe_once(self.backend.probe, self.config.health.timeout_s)
            changed = problems != [target.fault for target in self.targets]
            if changed:
                self._announce(problems)
            self.probed.set()
            after_probe(self.state, changed)
            await asyncio.sleep(self.config.health.interval_s)

    async def check(self) -> Probe | None:
        """One look at a backend that was not started. One in this process may have to import a library first."""
        remote = isinstance(self.config, HttpBackendConfig)
        await self._probe_once(self.backend.check, self.config.health.timeout_s if remote else None)
        return self.probe

    async def _probe_once(self, ask: Callable[[], Awaitable[Probe]], timeout_s: float | None) -> None:
        began, ledger = time.monotonic(), self.state.ledger
        ledger.peak = len(ledger.open)
        try:
            async with asyncio.timeout(timeout_s):
                probe = await ask()
        except TimeoutError:
            self._failed(
                BackendTimeout(f"It did not answer a probe within {timeout_s:g} s (`health.timeout_s`)."), began
            )
        except BackendError as error:
            self._failed(error, began)
        except Exception:
            log.exception("Probing backend %s failed", self.state.name)
            self._failed(BackendError("Its probe failed: see the gateway's log."), began)
        else:
            self._passed(probe)

    def _failed(self, error: BackendError, began: float) -> None:
        silent = isinstance(error, BackendTimeout | HostSilent)
        if silent and self.state.output_at > began:  # busy, not dead
            return
        self._failed_probes += 1
        if self._failed_probes >= self.config.health.failures or self.state.problem:
            self.state.problem, self.probe = error.message, None
            if silent:
                for abort in list(self.on_hang.values()):
                    abort(error)

    def _passed(self, probe: Probe) -> None:
        state, now = self.state, time.monotonic()
        if state.problem and self.probed.is_set():  # it may have restarted as something else
            state.breaker.reset()
            for target in self.targets:
                target.forget_engine()
        state.problem, self.probe, self._failed_probes = None, probe, 0
        for target in self.targets:
            model = probe.models[target.served_name]
            target.reported_context, target.reported_inputs = model.context, model.inputs
            target.model_problem, target.cold = model.problem, model.cold

        state.capacity.report_slots(probe.slots)
        if probe.load:
            state.report_load(now, probe.load.running, probe.load.waiting or 0)
        else:
            state.capacity.report_requests(0, 0)
        state.recount(now)

    def _announce(self, earlier_faults: list[str | None]) -> None:
        backend = f"Backend {self.state.name}"
        changed = [target for target, was in zip(self.targets, earlier_faults, strict=True) if target.fault != was]
        if self.state.problem:
            log.warning("%s is down: %s", backend, self.state.problem)
            return
        for fault in dict.fromkeys(target.fault for target in changed):
            names = ", ".join(f"{target.model}:{target.variant}" for target in changed if target.fault == fault)
            if fault:
                log.warning("%s cannot serve %s: %s", backend, names, fault)
            elif self.probed.is_set():
                log.info("%s is serving %s.", backend, names)
