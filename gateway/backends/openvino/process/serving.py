"""A worker that has loaded its checkpoint: jobs go to it, and its reports come back as each job's stream."""

import asyncio
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field
from typing import NoReturn

from gateway.backends.openvino.messages import CancelJob, Loaded, StepReport, WorkerJob
from gateway.backends.openvino.process.child import Child
from gateway.errors import ClientError, GatewayError, Unreachable
from gateway.wire.gauges import Load


class WorkerHung(Exception):
    """The worker has open jobs, and has been silent for too long."""


@dataclass
class _JobStream:
    choices: int
    unread: list[bytes] = field(default_factory=list)
    error: GatewayError | None = None
    changed: asyncio.Event = field(default_factory=asyncio.Event)


class ServingWorker:
    """Owns the open jobs of one worker process. It is discarded with the process."""

    def __init__(self, child: Child, loaded: Loaded, max_silence_s: float) -> None:
        self.loaded = loaded
        self._child = child
        self._max_silence_s = max_silence_s
        self._streams: dict[int, _JobStream] = {}  # A job's stream stays here until the worker ends the job.
        self._last_report = StepReport()
        self._silence = asyncio.timeout(None)  # The timeout has a deadline only while a report is due.

    @property
    def load(self) -> Load:
        open_choices = sum(stream.choices for stream in self._streams.values())
        # The report may count jobs that have since been cancelled.
        running = min(self._last_report.running, open_choices)
        return Load(running=running, waiting=open_choices - running, cache_usage=self._last_report.cache_usage)

    async def generate(self, job: WorkerJob) -> AsyncGenerator[list[bytes], None]:
        """The job's chunks, as they arrive. Closing the generator cancels the job."""
        try:
            self._child.send(job)
        except (OverflowError, RecursionError, UnicodeError):
            raise ClientError("The request holds an integer beyond 64 bits, invalid text or too many levels.") from None
        stream = _JobStream(job.choices)
        self._streams[job.id] = stream
        if self._silence.when() is None:  # A new job does not give a silent worker more time.
            self._reset_silence_deadline()
        try:
            while job.id in self._streams or stream.unread:
                await stream.changed.wait()
                stream.changed.clear()
                if stream.unread:
                    chunks = stream.unread
                    stream.unread = []
                    yield chunks
            if stream.error:
                raise stream.error
        finally:
            if self._streams.pop(job.id, None):
                self._child.send(CancelJob(job.id))

    async def relay_reports(self) -> NoReturn:
        """Feeds the streams for as long as the worker lives. Raises ChildDied or WorkerHung."""
        try:
            async with self._silence:
                while True:
                    report = await self._child.receive()
                    assert isinstance(report, StepReport)
                    self._deliver(report)
                    self._reset_silence_deadline()
        except TimeoutError:
            raise WorkerHung from None

    def abandon_jobs(self, reason: str) -> None:
        for job_id in list(self._streams):
            self._end(job_id, Unreachable(reason))

    def _deliver(self, report: StepReport) -> None:
        self._last_report = report
        for job_id, chunks in report.chunks.items():
            if stream := self._streams.get(job_id):
                stream.unread += chunks
                stream.changed.set()
        for job_id, failure in report.ended.items():
            self._end(job_id, failure.to_error() if failure else None)

    def _end(self, job_id: int, error: GatewayError | None) -> None:
        if stream := self._streams.pop(job_id, None):
            stream.error = error
            stream.changed.set()

    def _reset_silence_deadline(self) -> None:
        if self._silence.expired():
            return
        if self._streams:
            self._silence.reschedule(asyncio.get_running_loop().time() + self._max_silence_s)
        else:
            self._silence.reschedule(None)
