"""Runs one checkpoint's worker for its supervisor: the preflight, the load, and the time in service."""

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
from gateway.backends.openvino.process.grammar_screen import GrammarScreen
from gateway.backends.openvino.process.serving import ServingWorker, WorkerHung
from gateway.backends.processes.supervisor import CannotServe, Supervisor, foreseen
from gateway.config.openvino import OpenVinoBackendConfig
from gateway.errors import Unreachable
from gateway.wire.gauges import Load
from gateway.wire.probe import ServedModel

log = logging.getLogger(__name__)

MAX_SILENCE_S = 600  # A busy worker reports after each step, but encoding a video on a CPU can take minutes.
WATCH_INTERVAL_S = 0.02  # Memory is measured this often during a load.

_Answer = TypeVar("_Answer", LoadPlan, Loaded)


class WorkerRunner:
    """Owns a checkpoint's claim on memory and its worker process."""

    def __init__(
        self, backend: str, config: OpenVinoBackendConfig, checkpoint: str, preflight_lock: asyncio.Lock
    ) -> None:
        """A backend's runners share `preflight_lock`, so that they claim memory in the config's order."""
        self.label = _label(checkpoint)
        self.supervisor = Supervisor(self)
        self.grammar_screen = GrammarScreen()
        self.warnings: list[str] = []
        self._backend = backend
        self._config = config
        self._checkpoint = checkpoint
        self._preflight_lock = preflight_lock
        self._model = ServedModel()
        self._child: Child | None = None
        self._claim: MemoryClaim | None = None
        self._worker: ServingWorker | None = None

    @property
    def status(self) -> ServedModel:
        if self.supervisor.is_serving:
            return self._model
        return self._with_failure(self.supervisor.failure or CannotServe("it is loading"))

    @property
    def engine_load(self) -> Load:
        if self._worker is None:
            return Load(running=0, waiting=0)
        return self._worker.load

    def worker(self) -> ServingWorker:
        if self._worker is None:
            raise Unreachable(f"{self.label} is not loaded: {self.status.problem}.")
        return self._worker

    async def check(self) -> ServedModel:
        """Runs the preflight alone. Its claim on memory stands until it is released, so that later checks count it."""
        try:
            _child, claim = await self._preflight()
            claim.note_process_ended()
        except Exception as error:
            return self._with_failure(foreseen(error, self.label))
        finally:
            await self._end_process()
        return self._model

    def release_memory(self) -> None:
        if self._claim:
            MACHINE.remove(self._claim)
            self._claim = None

    # These three make it a `Runner`.

    async def load(self) -> None:
        child, claim = await self._preflight()
        loaded = await self._load_weights(child, claim)
        self._worker = ServingWorker(child, loaded, max(MAX_SILENCE_S, self._config.timeouts.first_token_s))
        self._model = ServedModel(loaded.plan.context, loaded.plan.inputs, pooling_endpoint=loaded.pooling_endpoint)

    async def serve(self) -> NoReturn:
        try:
            await self.worker().relay_reports()
        except ChildDied as died:
            raise CannotServe(f"the OpenVINO worker {died} and is being restarted") from None
        except WorkerHung:
            raise CannotServe("the OpenVINO worker hung and is being restarted") from None

    async def unload(self, problem: str | None) -> None:
        if self._worker:
            self._worker.abandon_jobs(f"{self.label} stopped: {problem or 'it was shut down'}.")
            self._worker = None
        self.release_memory()
        await self._end_process()

    def _with_failure(self, failure: CannotServe) -> ServedModel:
        return replace(self._model, problem=failure.problem, fatal=failure.fatal)

    async def _preflight(self) -> tuple[Child, MemoryClaim]:
        async with self._preflight_lock:
            child = self._child = await _spawn_worker()
            child.send(OpenCheckpoint(self._checkpoint, self.label, self._config.model_dump_json()))
            plan = await self._expect(child, LoadPlan)
            return child, self._claim_memory(plan, child.pid)

    def _claim_memory(self, plan: LoadPlan, pid: int) -> MemoryClaim:
        claim = MemoryClaim(self._backend, plan, pid)
        free = free_memory.measure()
        self.warnings = list(plan.warnings)
        if shortage := MACHINE.shortage(claim, self._config, free):
            if not self._config.force_load:
                raise CannotServe(
                    f"{shortage}. Free some memory, use a smaller build, lower `cache_tokens` or `max_concurrency`, "
                    "or set `force_load: true`"
                )
            self.warnings.append(shortage)
        elif claim.is_tight(free):
            self.warnings.append("memory is tight: a load can briefly take twice the size of the weights")
        MACHINE.add(claim)
        self._claim = claim
        self._model = ServedModel(context=plan.context, inputs=plan.inputs)
        return claim

    async def _load_weights(self, child: Child, claim: MemoryClaim) -> Loaded:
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
                raise CannotServe(
                    f"not enough memory: the load was stopped because it was about to exhaust {bound}. "
                    "Free some memory, use a smaller build, or lower `cache_tokens`",
                    is_costly=True,
                )

    async def _expect(self, child: Child, answer_type: type[_Answer]) -> _Answer:
        try:
            message = await child.receive()
            while isinstance(message, LoadProgress):
                log.info("%s: %s", self.label, message.text)
                message = await child.receive()
        except ChildDied as died:
            raise CannotServe(f"the OpenVINO worker {died} while loading, perhaps for lack of memory") from None
        if isinstance(message, LoadFailed):
            raise CannotServe(message.problem, fatal=message.fatal)
        assert isinstance(message, answer_type)
        return message

    async def _end_process(self) -> None:
        child, self._child = self._child, None
        if child:
            await child.close()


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
        raise CannotServe(f"the OpenVINO worker could not be started: {error.strerror}") from None
