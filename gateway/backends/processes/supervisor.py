"""Runs an engine's process until it is told to stop, and starts another when one ends, with back-off.

A command has one supervisor, and so has each checkpoint of an embedded backend.
"""

import asyncio
import logging
import time
from typing import NoReturn, Protocol

log = logging.getLogger(__name__)

FIRST_PAUSE_S = 1
LONGEST_PAUSE_S = 300
STABLE_S = 60  # A process that served this long starts the back-off afresh.
SLOW_END_S = 30  # This is longer than a stop can take under the default `timeouts.stop_s`.


class CannotServe(Exception):
    """A foreseen end of a process. The problem is one line that clients may see, with the remedy."""

    def __init__(self, problem: str, *, fatal: bool = False, is_costly: bool = False) -> None:
        """Waiting will not solve a `fatal` problem. After a costly one, tries are kept rare."""
        self.problem = problem
        self.fatal = fatal
        self.is_costly = is_costly


class Runner(Protocol):
    """What is particular to one kind of process. It is used again for each run."""

    label: str

    async def load(self) -> None:
        """Returns when the process can serve. Raises CannotServe."""

    async def serve(self) -> NoReturn:
        """Raises CannotServe when the process ends."""

    async def unload(self, problem: str | None) -> None:
        """Follows every `load`, and returns when all its processes have gone. A plain stop has no problem."""


class Supervisor:
    def __init__(self, runner: Runner) -> None:
        self.failure: CannotServe | None = None  # It stands until the process serves again.
        self.is_serving = False
        self.pause_s: float = 0  # After the last failure, no start is due for this long.
        self._runner = runner
        self._running: asyncio.Task[None] | None = None
        self._unloading: asyncio.Task[None] | None = None
        self._first_load_over = asyncio.Event()
        self._failed = asyncio.Event()

    def start(self) -> None:
        self.failure = None
        self._first_load_over.clear()
        self._failed.clear()
        self._running = asyncio.create_task(self._keep_alive())

    async def wait_for_first_load(self) -> None:
        """Returns once the process serves, or has gone and `failure` says why."""
        await self._first_load_over.wait()

    async def wait_for_failure(self) -> None:
        await self._failed.wait()

    def reply_served(self) -> None:
        """The process works, so if it ends now, it is not in a loop of crashes."""
        self.pause_s = 0

    async def stop(self) -> None:
        """Returns when all processes have gone. It may be called at any time, and more than once."""
        if self._running:
            if not self._running.cancelling():
                self._running.cancel()
            await asyncio.wait([self._running])
        if self._unloading:
            await asyncio.wait([self._unloading])

    async def _keep_alive(self) -> None:
        while True:
            await self._run_once()
            self._first_load_over.set()
            await asyncio.sleep(self.pause_s)

    async def _run_once(self) -> None:
        problem = None
        try:
            await self._load_and_serve()
        except Exception as error:  # Nothing awaits this task, so an exception that left it would go unseen.
            failure = foreseen(error, self._runner.label)
            problem = failure.problem
            self._note(failure)
        finally:
            self.is_serving = False
            self._unloading = asyncio.create_task(self._unload(problem))
        await asyncio.shield(self._unloading)

    async def _load_and_serve(self) -> None:
        await self._runner.load()
        self.failure = None
        self.is_serving = True
        self._failed.clear()
        self._first_load_over.set()
        began = time.monotonic()
        try:
            await self._runner.serve()
        finally:
            if time.monotonic() - began > STABLE_S:
                self.pause_s = 0

    def _note(self, failure: CannotServe) -> None:
        # Whoever waits for the first load reports how it went.
        is_news = self.failure is None or failure.problem != self.failure.problem
        if self._first_load_over.is_set() and is_news:
            log.warning("%s: %s", self._runner.label, failure.problem)
        self.failure = failure
        self.pause_s = LONGEST_PAUSE_S if failure.is_costly else min(2 * self.pause_s or FIRST_PAUSE_S, LONGEST_PAUSE_S)
        self._failed.set()

    async def _unload(self, problem: str | None) -> None:
        """It never gives up, because a process that lives on still holds its device's memory."""
        warning = asyncio.get_running_loop().call_later(SLOW_END_S, self._warn_of_slow_end)
        try:
            await self._runner.unload(problem)
        except Exception:
            log.exception("%s: ending its process failed", self._runner.label)
        finally:
            warning.cancel()

    def _warn_of_slow_end(self) -> None:
        log.warning(
            "%s: its processes have not ended after %g s, and until they do, neither it nor another backend of its "
            "`group` can start. A process cannot be killed while it is stuck in a driver, or if another user owns it.",
            self._runner.label,
            SLOW_END_S,
        )


def foreseen(error: Exception, label: str) -> CannotServe:
    """An error that nobody foresaw is logged, and becomes a problem that points to the log."""
    if isinstance(error, CannotServe):
        return error
    log.error("%s: supervising its process failed", label, exc_info=error)
    return CannotServe(f"supervising its process failed ({type(error).__name__}): see the gateway's log")
