"""Keeps one checkpoint's worker alive: preflight, load, hand it jobs, and start it again when it dies."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import TypeVar

from gateway.backends.base import ServedModel
from gateway.backends.openvino.messages import (
    CancelJob,
    Loaded,
    LoadFailed,
    LoadPlan,
    LoadProgress,
    OpenCheckpoint,
    StartLoad,
    StepReport,
    WorkerJob,
)
from gateway.backends.openvino.preflight import memory
from gateway.backends.openvino.process.child import Child, ChildDied
from gateway.config.openvino import OpenVinoBackendConfig
from gateway.errors import ClientError, GatewayError, Unreachable

log = logging.getLogger(__name__)

FIRST_PAUSE_S, LONGEST_PAUSE_S = 1, 300
STABLE_S = 60  # a worker that served this long starts the back-off afresh
HUNG_S = 600  # a busy worker reports after each step, but encoding a video on a CPU can take minutes
WATCH_INTERVAL_S = 0.02
Answer = TypeVar("Answer", LoadPlan, Loaded, StepReport)


class _Down(Exception):
    def __init__(self, problem: str, fatal: bool = False) -> None:
        self.problem, self.fatal = problem, fatal


@dataclass
class _Stream:
    choices: int
    chunks: list[bytes] = field(default_factory=list)
    error: GatewayError | None = None
    changed: asyncio.Event = field(default_factory=asyncio.Event)


class Supervisor:
    def __init__(self, backend: str, config: OpenVinoBackendConfig, checkpoint: str, turn: asyncio.Lock) -> None:
        """`turn` is shared by a backend's supervisors, so that they claim memory in the config's order."""
        path = PurePath(checkpoint)
        self.label = path.name if path.is_absolute() or checkpoint.startswith((".", "~")) else checkpoint
        self.status = ServedModel(problem="it is loading")
        self.warnings: list[str] = []
        self.settled = asyncio.Event()  # the first load has succeeded or failed
        self.report = StepReport()
        self._backend, self._config, self._checkpoint, self._turn = backend, config, checkpoint, turn
        self._serving: tuple[Child, Loaded] | None = None
        self._claim: memory.MemoryClaim | None = None
        self._pause_s = FIRST_PAUSE_S
        self._streams: dict[int, _Stream] = {}
        self._deadline: asyncio.Timeout | None = None

    @property
    def choices(self) -> int:
        """Sequences that the worker has been given and has not finished."""
        return sum(stream.choices for stream in self._streams.values())

    def serving(self) -> tuple[Child, Loaded]:
        if self._serving is None:
            raise Unreachable(f"{self.label} is not loaded: {self.status.problem}.")
        return self._serving

    async def generate(self, job: WorkerJob) -> AsyncGenerator[list[bytes], None]:
        child, _ = self.serving()
        try:
            child.send(job)
        except (OverflowError, RecursionError, UnicodeError):
            raise ClientError("The request holds an integer beyond 64 bits, invalid text or too many levels.") from None
        stream = self._streams[job.id] = _Stream(job.fields.choices)
        if self._deadline and self._deadline.when() is None:
            self._expect_report(True)
        try:
            while job.id in self._streams or stream.chunks:
                await stream.changed.wait()
                stream.changed.clear()
                chunks, stream.chunks = stream.chunks, []
                if chunks:
                    yield chunks
            if stream.error:
                raise stream.error
        finally:
            if self._streams.pop(job.id, None):
                child.send(CancelJob(job.id))

    async def run(self) -> None:
        """Until it is cancelled."""
        while True:
            await self._attempt(load=True)
            self.settled.set()
            await asyncio.sleep(self._pause_s)
            self._pause_s = min(2 * self._pause_s, LONGEST_PAUSE_S)

    async def check(self) -> None:
        """The preflight alone. Its claim on memory stands until `release`, so that later checks count it."""
        await self._attempt(load=False)

    def release(self) -> None:
        if self._claim:
            memory.claims.discard(self._claim)

    async def _attempt(self, load: bool) -> None:
        """One worker's life."""
        child, ready = None, None
        try:
            async with self._turn:
                child = await Child.spawn("main")
                child.send(OpenCheckpoint(self._checkpoint, self.label, self._config.model_dump_json()))
                claim = self._admit(await self._expect(child, LoadPlan), child.pid)
            if not load:
                claim.pid, self.status = None, replace(self.status, problem=None)
                return
            ready = await self._load(child, claim)
            await self._serve(child, ready)
        except _Down as down:
            self._fail(down)
        except ChildDied as died:
            when = "and is being restarted" if ready else "while loading, perhaps for lack of memory"
            self._fail(_Down(f"the OpenVINO worker {died} {when}"))
        except OSError as error:
            self._fail(_Down(f"the OpenVINO worker could not be started: {error.strerror}"))
        finally:
            for job_id in list(self._streams):
                self._end(job_id, Unreachable(f"{self.label} stopped: {self.status.problem or 'it was shut down'}."))
            if child:
                await child.close()

    def _admit(self, plan: LoadPlan, pid: int) -> memory.MemoryClaim:
        claim, room = memory.MemoryClaim(self._backend, plan, pid), memory.measure_room()
        self.warnings = list(plan.warnings)
        if shortage := memory.shortage(claim, self._config, room):
            if not self._config.force_load:
                raise _Down(shortage)
            self.warnings.append(shortage.partition(". ")[0])
        elif not plan.discrete and room.free_bytes < claim.host_bytes + plan.weights_bytes:
            self.warnings.append("memory is tight: a load can briefly take twice the size of the weights")
        self._claim = claim
        memory.claims.add(claim)
        self.status = replace(self.status, context=plan.context, inputs=plan.inputs)
        return claim

    async def _load(self, child: Child, claim: memory.MemoryClaim) -> Loaded:
        started = time.monotonic()
        child.send(StartLoad())
        loading = asyncio.create_task(self._expect(child, Loaded))
        try:
            while not (await asyncio.wait([loading], timeout=WATCH_INTERVAL_S))[0]:
                if bound := memory.overrun(claim, self._config, memory.measure_room()):
                    child.kill()
                    self._pause_s = LONGEST_PAUSE_S  # each try takes the machine to the brink
                    raise _Down(
                        f"not enough memory: the load was stopped because it was about to exhaust {bound}. "
                        "Free some memory, use a smaller build, or lower `cache_tokens`"
                    )
        finally:
            loading.cancel()
            await asyncio.gather(loading, return_exceptions=True)
        ready = loading.result()
        self.warnings += [warning for warning in ready.plan.warnings if warning not in self.warnings]
        claim.plan, claim.loaded = ready.plan, True
        log.info("%s: ready on %s after %.1f s", self.label, ready.plan.device, time.monotonic() - started)
        return ready

    async def _serve(self, child: Child, ready: Loaded) -> None:
        self._serving, self.status = (child, ready), ServedModel(ready.plan.context, ready.plan.inputs)
        self.settled.set()
        started = time.monotonic()
        try:
            async with asyncio.timeout(None) as self._deadline:
                while True:
                    self.report = await self._expect(child, StepReport)
                    for job_id, chunks in self.report.chunks.items():
                        if stream := self._streams.get(job_id):
                            stream.chunks += chunks
                            stream.changed.set()
                    for job_id, failure in self.report.ended.items():
                        self._end(job_id, failure.error() if failure else None)
                    self._expect_report(bool(self._streams))
        except TimeoutError:
            raise _Down("the OpenVINO worker hung and is being restarted") from None
        finally:
            self._serving, self._deadline, self.report = None, None, StepReport()
            if time.monotonic() - started > STABLE_S:
                self._pause_s = FIRST_PAUSE_S

    def _expect_report(self, expected: bool) -> None:
        if self._deadline and not self._deadline.expired():
            limit = asyncio.get_running_loop().time() + max(HUNG_S, self._config.timeouts.first_token_s)
            self._deadline.reschedule(limit if expected else None)

    async def _expect(self, child: Child, kind: type[Answer]) -> Answer:
        while isinstance(message := await child.receive(), LoadProgress):
            log.info("%s: %s", self.label, message.text)
        if isinstance(message, LoadFailed):
            raise _Down(message.problem, message.fatal)
        assert isinstance(message, kind)
        return message

    def _end(self, job_id: int, error: GatewayError | None) -> None:
        if stream := self._streams.pop(job_id, None):
            stream.error = error
            stream.changed.set()

    def _fail(self, down: _Down) -> None:
        if self.settled.is_set() and down.problem != self.status.problem:
            log.warning("%s: %s", self.label, down.problem)
        self.release()
        self.status = replace(self.status, problem=down.problem, fatal=down.fatal)
