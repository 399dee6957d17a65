"""Carries out routing's orders to start and stop engines, and tells it how they go."""

import asyncio
import logging
from collections.abc import Iterable
from dataclasses import dataclass

from gateway.backends.base import Backend
from gateway.backends.processes.supervisor import LONGEST_PAUSE_S
from gateway.errors import ClientError, StartFailed
from gateway.fleet.member import Member
from gateway.routing.router import Router
from gateway.routing.state.backend import BackendState
from gateway.routing.state.lifecycle import Lifecycle
from gateway.stored.status import Phase
from gateway.tasks import BackgroundTasks

log = logging.getLogger(__name__)

_POLL_S = 0.02


@dataclass
class _Run:
    backend: Backend  # A reload may have put another in its member's place.
    watching: asyncio.Task[None]


class Engines:
    """It is routing's `EngineControl`."""

    def __init__(self, router: Router) -> None:
        self._router = router
        self._members: dict[BackendState, Member] = {}  # Each has its newest member here.
        self._runs: dict[BackendState, _Run] = {}
        self._tasks = BackgroundTasks()

    def put_in_service(self, members: Iterable[Member]) -> None:
        """An engine whose `Backend` is new must be started again."""
        for member in members:
            state = member.routed.state
            if state.lifecycle:
                earlier = self._members.get(state)
                self._members[state] = member
                if earlier and earlier.backend is not member.backend:
                    self._router.engine_replaced(member.routed)

    def ask_for_lists(self, members: Iterable[Member]) -> None:
        """An engine that a reload has added must run once before its models can be discovered."""
        for member in members:
            routed = member.routed
            if routed.state.lifecycle and routed.spec.discovers and routed.listed is None:
                self._router.start_asked(routed)

    async def open(self) -> None:
        """Begins to take orders. Returns when the engines that run from the start have, or have failed to.

        Those that discover go first, so that one that always runs is left with its group's device.
        """
        members = self._members.values()
        residents = [member for member in members if _lifecycle_of(member).settings.start == "always"]
        discovering = [member for member in members if member.routed.spec.discovers and member not in residents]
        for member in discovering + residents:
            self._router.start_asked(member.routed)
        self._router.engines_controlled_by(self)
        for member in discovering + residents:
            await _until_start_is_over(_lifecycle_of(member))

    async def retire(self, member: Member) -> None:
        """Its config's requests have ended. Unless a later config has its engine, that is stopped and forgotten."""
        state = member.routed.state
        if self._members.get(state) is member:
            await self.stop_and_wait(member)
            del self._members[state]
            self._router.engine_removed(member.routed)

    async def start_and_wait(self, member: Member) -> float:
        """Returns how long the load took, which is 0 if it was running. Raises StartFailed."""
        lifecycle = _lifecycle_of(member)
        starts = lifecycle.starts
        self._router.start_asked(member.routed)
        await _until_start_is_over(lifecycle)
        if lifecycle.starts > starts:
            return lifecycle.last_load_s or 0.0
        if lifecycle.is_serving:
            return 0.0
        cause = "It was stopped meanwhile." if lifecycle.asked or not lifecycle.problem else lifecycle.problem
        raise StartFailed(f"`{member.routed.spec.name}` is not running. {cause}", status=503, code="start_failed")

    async def stop_and_wait(self, member: Member) -> Phase:
        """Returns when its open requests have ended and its processes have gone, or a start has called that off."""
        lifecycle = _lifecycle_of(member)
        self._router.stop_asked(member.routed)
        while lifecycle.asked == "stop" and lifecycle.phase is not Phase.STOPPED:
            await asyncio.sleep(_POLL_S)
        return lifecycle.phase

    async def close(self) -> None:
        """Gives no more orders. Closing the backends then ends their processes."""
        self._router.engines_controlled_by(None)
        await self._tasks.cancel_and_wait()

    # These two make it an `EngineControl`.

    def start(self, backend: BackendState) -> None:
        member = self._members[backend]
        log.info("Backend %s is starting.", member.routed.spec.name)
        watching = self._tasks.start(self._start_and_watch(backend, member.backend))
        self._runs[backend] = _Run(member.backend, watching)

    def stop(self, backend: BackendState) -> None:
        self._tasks.start(self._end(backend, self._runs.pop(backend)))

    async def _start_and_watch(self, state: BackendState, backend: Backend) -> None:
        """One of several checkpoints that fails is left to its supervisor. The run is over when none is left."""
        await backend.start()
        supervisors = backend.supervisors
        has_started = any(supervisor.is_serving for supervisor in supervisors)
        if has_started:
            probe = await self._members[state].probe()
            if state not in self._runs:
                return
            member = self._members[state]
            member.report_start(probe)
            log.info("Backend %s is ready after %.1f s.", member.routed.spec.name, _lifecycle_of(member).last_load_s)
        while serving := [one for one in supervisors if one.is_serving and not one.failure]:
            await serving[0].wait_for_failure()

        if state in self._runs:
            problem = next((one.failure.problem for one in supervisors if one.failure), "it has no model to load")
            pause_s = min((one.pause_s for one in supervisors), default=LONGEST_PAUSE_S)
            routed = self._members[state].routed
            if not has_started:
                log.warning("Backend %s failed to start: %s.", routed.spec.name, problem)
            self._router.engine_failed(routed, problem, pause_s)

    async def _end(self, state: BackendState, run: _Run) -> None:
        run.watching.cancel()
        await asyncio.wait([run.watching])
        await run.backend.stop()
        member = self._members[state]
        routed = member.routed
        if lines := member.output_before_failure:
            log.warning("Backend %s last printed:\n  %s", routed.spec.name, "\n  ".join(lines))
        self._router.engine_stopped(routed)
        log.info("Backend %s has stopped.", routed.spec.name)


async def _until_start_is_over(lifecycle: Lifecycle) -> None:
    while lifecycle.asked == "start":
        await asyncio.sleep(_POLL_S)


def _lifecycle_of(member: Member) -> Lifecycle:
    lifecycle = member.routed.state.lifecycle
    if lifecycle is None:
        advice = "give it a `command`, or if it is embedded, `start`, `idle_stop_s` or `group`"
        name = member.routed.spec.name
        raise ClientError(f"The gateway does not start and stop `{name}`: {advice}.", status=409, code="not_managed")
    return lifecycle
