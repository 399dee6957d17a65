"""Keeps one checkpoint's worker alive: it runs the preflight, loads the worker, and starts another when it ends."""

import asyncio
import logging
import time
from dataclasses import replace
from pathlib import PurePath
from typing import NoReturn, TypeVar

from gateway.backends.openvino.messages import Loaded, LoadFailed, LoadPlan, LoadProgress, OpenCheckpoint, StartLoad
from gateway.backends.openvino.preflight import free_memory
from gateway.backends.openvino.preflight.memory import MACHINE, MemoryClaim
from gateway.backends.openvino.process.child import WORKER, Child, ChildDied
from gateway.backends.openvino.process.serving import ServingWorker, WorkerHung
from gateway.config.openvino import OpenVinoBackendConfig
from gateway.errors import Unreachable
from gateway.wire.gauges import Load
from gateway.wire.probe import ServedModel

log = logging.getLogger(__name__)

FIRST_PAUSE_S = 1
LONGEST_PAUSE_S = 300
STABLE_S = 60  # A worker that served this long starts the back-off afresh.
MAX_SILENCE_S = 600  # A busy worker reports after each step, but encoding a video on a CPU can take minutes.
WATCH_INTERVAL_S = 0.02  # Memory is measured this often during a load.

_Answer = TypeVar("_Answer", LoadPlan, Loaded)


class _CannotServe(Exception):
    """A foreseen end of a worker. The problem is one line for the operator, with the remedy."""

    def __init__(self, problem: str, *, fatal: bool = False) -> None:
        self.problem = problem
        self.fatal = fatal


class Supervisor:
    """Owns a checkpoint's status, its claim on memory and its worker process."""

    def __init__(
        self, backend: str, config: OpenVinoBackendConfig, checkpoint: str, preflight_lock: asyncio.Lock
    ) -> None:
        """A backend's supervisors share `preflight_lock`, so that they claim memory in the config's order."""
        self.label = _label(checkpoint)
        self.status = ServedModel(problem="it is loading")
        self.warnings: list[str] = []
        self._backend = backend
        self._config = config
        self._checkpoint = checkpoint
        self._preflight_lock = preflight_lock
        self._task: asyncio.Task[None] | None = None
        self._first_load_over = asyncio.Event()
        self._pause_s = FIRST_PAUSE_S
        self._claim: MemoryClaim | None = None
        self._worker: ServingWorker | None = None

    @property
    def load(self) -> Load:
        if self._worker is None:
            return Load(running=0, waiting=0)
        return self._worker.load

    def worker(self) -> ServingWorker:
        if self._worker is None:
            raise Unreachable(f"{self.label} is not loaded: {self.status.problem}.")
        return self._worker

    def start(self) -> None:
        self._task = asyncio.create_task(self._keep_alive())

    async def wait_for_first_load(self) -> None:
        """Returns once the checkpoint serves, or `status` says why it does not."""
        await self._first_load_over.wait()

    async def check(self) -> None:
        """Runs the preflight alone. Its claim on memory stands until `close`, so that later checks count it."""
        await self._run_worker(preflight_only=True)

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])
        self._release_memory()

    async def _keep_alive(self) -> None:
        while True:
            await self._run_worker(preflight_only=False)
            self._first_load_over.set()
            await asyncio.sleep(self._pause_s)
            self._pause_s = min(2 * self._pause_s, LONGEST_PAUSE_S)

    async def _run_worker(self, *, preflight_only: bool) -> None:
        """One process, from its start to its end. Whatever goes wrong becomes the problem in `status`."""
        child = None
        try:
            async with self._preflight_lock:
                child = await _spawn_worker()
                child.send(OpenCheckpoint(self._checkpoint, self.label, self._config.model_dump_json()))
                plan = await self._expect(child, LoadPlan)
                claim = self._claim_memory(plan, child.pid)
            if preflight_only:
                claim.note_process_ended()
                self.status = replace(self.status, problem=None)
            else:
                loaded = await self._load(child, claim)
                await self._serve(child, loaded)
        except _CannotServe as failure:
            self._note_problem(failure.problem, fatal=failure.fatal)
        except Exception as error:  # Nothing awaits this task, so an exception that left it would go unseen.
            log.exception("%s: supervising the OpenVINO worker failed", self.label)
            self._note_problem(f"supervising its worker failed ({type(error).__name__}): see the gateway's log")
        finally:
            self._abandon_jobs()
            if child:
                await self._end_process(child)

    def _claim_memory(self, plan: LoadPlan, pid: int) -> MemoryClaim:
        claim = MemoryClaim(self._backend, plan, pid)
        free = free_memory.measure()
        self.warnings = list(plan.warnings)
        if shortage := MACHINE.shortage(claim, self._config, free):
            if not self._config.force_load:
                raise _CannotServe(
                    f"{shortage}. Free some memory, use a smaller build, lower `cache_tokens` or `max_concurrency`, "
                    "or set `force_load: true`"
                )
            self.warnings.append(shortage)
        elif claim.is_tight(free):
            self.warnings.append("memory is tight: a load can briefly take twice the size of the weights")
        MACHINE.add(claim)
        self._claim = claim
        self.status = replace(self.status, context=plan.context, inputs=plan.inputs)
        return claim

    def _release_memory(self) -> None:
        if self._claim:
            MACHINE.remove(self._claim)
            self._claim = None

    async def _load(self, child: Child, claim: MemoryClaim) -> Loaded:
        started = time.monotonic()
        child.send(StartLoad())
        loading = asyncio.create_task(self._expect(child, Loaded))
        try:
            await self._watch_memory(loading, child, claim)
        finally:
            loading.cancel()
            await asyncio.gather(loading, return_exceptions=True)
        loaded = loading.result()
        claim.note_loaded(loaded.plan)
        self.warnings += [warning for warning in loaded.plan.warnings if warning not in self.warnings]
        log.info("%s: ready on %s after %.1f s", self.label, loaded.plan.device, time.monotonic() - started)
        return loaded

    async def _watch_memory(self, loading: asyncio.Task[Loaded], child: Child, claim: MemoryClaim) -> None:
        """Returns when the load is over. Kills the worker before the kernel would have to."""
        while True:
            await asyncio.wait([loading], timeout=WATCH_INTERVAL_S)
            if loading.done():
                return
            if bound := MACHINE.overrun(claim, self._config, free_memory.measure()):
                child.kill()
                self._pause_s = LONGEST_PAUSE_S  # Each try nearly exhausts the memory, so tries are kept rare.
                raise _CannotServe(
                    f"not enough memory: the load was stopped because it was about to exhaust {bound}. "
                    "Free some memory, use a smaller build, or lower `cache_tokens`"
                )

    async def _expect(self, child: Child, answer_type: type[_Answer]) -> _Answer:
        try:
            message = await child.receive()
            while isinstance(message, LoadProgress):
                log.info("%s: %s", self.label, message.text)
                message = await child.receive()
        except ChildDied as died:
            raise _CannotServe(f"the OpenVINO worker {died} while loading, perhaps for lack of memory") from None
        if isinstance(message, LoadFailed):
            raise _CannotServe(message.problem, fatal=message.fatal)
        assert isinstance(message, answer_type)
        return message

    async def _serve(self, child: Child, loaded: Loaded) -> NoReturn:
        self._worker = ServingWorker(child, loaded, max(MAX_SILENCE_S, self._config.timeouts.first_token_s))
        self.status = ServedModel(loaded.plan.context, loaded.plan.inputs, pooling_endpoint=loaded.pooling_endpoint)
        self._first_load_over.set()
        started = time.monotonic()
        try:
            await self._worker.relay_reports()
        except ChildDied as died:
            raise _CannotServe(f"the OpenVINO worker {died} and is being restarted") from None
        except WorkerHung:
            raise _CannotServe("the OpenVINO worker hung and is being restarted") from None
        finally:
            if time.monotonic() - started > STABLE_S:
                self._pause_s = FIRST_PAUSE_S

    def _abandon_jobs(self) -> None:
        if self._worker:
            cause = self.status.problem or "it was shut down"
            self._worker.abandon_jobs(f"{self.label} stopped: {cause}.")
            self._worker = None

    async def _end_process(self, child: Child) -> None:
        try:
            await child.close()
        except Exception:
            log.exception("%s: ending the OpenVINO worker failed", self.label)

    def _note_problem(self, problem: str, *, fatal: bool = False) -> None:
        # A problem with the first load reaches the log through `probe`.
        if self._first_load_over.is_set() and problem != self.status.problem:
            log.warning("%s: %s", self.label, problem)
        self._release_memory()
        self.status = replace(self.status, problem=problem, fatal=fatal)


def _label(checkpoint: str) -> str:
    """A name that clients may see: a hub id is kept, and a local path loses its folders."""
    path = PurePath(checkpoint)
    if path.is_absolute() or checkpoint.startswith((".", "~")):
        return path.name
    return checkpoint


async def _spawn_worker() -> Child:
    try:
        return await Child.spawn(WORKER)
    except OSError as error:
        raise _CannotServe(f"the OpenVINO worker could not be started: {error.strerror}") from None
