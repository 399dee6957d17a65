"""A worker's open jobs: it takes them from the gateway, queues their choices for the engine, and reports back."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterator

from gateway.backends.openvino.messages import CancelJob, JobFailure, StepReport, WorkerJob
from gateway.backends.openvino.worker.channel import Channel
from gateway.backends.openvino.worker.faults import is_out_of_memory, plain_reason
from gateway.backends.openvino.worker.model import LoadedModel
from gateway.backends.openvino.worker.reply import Choice, JobReply
from gateway.errors import ClientError, EngineError, GatewayError


class OpenJobs:
    def __init__(self, channel: Channel, model: LoadedModel, label: str) -> None:
        self._channel, self._model, self._label = channel, model, label
        self._replies: dict[int, JobReply] = {}
        self._waiting: deque[Choice] = deque()
        self._ended: dict[int, JobFailure | None] = {}

    def receive(self, idle: bool) -> None:
        """Takes what has arrived. An idle engine with nothing queued waits for it."""
        wait = idle and not self._waiting
        while wait or self._channel.has_message():
            wait = False
            match self._channel.receive():
                case WorkerJob() as job:
                    self._open(job)
                case CancelJob(job_id):
                    self._drop(job_id)

    def next_choice(self, admits: Callable[[Choice], bool] = lambda _: True) -> Choice | None:
        """The first in the queue, if the engine admits it."""
        while self._waiting and not self._waiting[0].wanted:
            self._waiting.popleft()
        return self._waiting.popleft() if self._waiting and admits(self._waiting[0]) else None

    @contextlib.contextmanager
    def isolated(self, job: WorkerJob) -> Iterator[None]:
        """Whatever goes wrong inside fails this job and no other."""
        try:
            yield
        except Exception as error:
            self._drop(job.id)
            self._ended[job.id] = JobFailure.of(self._explain(error, job))

    def report(self, running: int, cache_usage: float | None = None) -> None:
        chunks = {}
        for job_id, reply in list(self._replies.items()):
            if reply.complete:
                reply.write_usage()
                self._ended[job_id] = None
                del self._replies[job_id]
            if reply.chunks:
                chunks[job_id], reply.chunks = reply.chunks, []
        self._channel.send(StepReport(chunks, self._ended, running, cache_usage))
        self._ended = {}

    def _open(self, job: WorkerJob) -> None:
        with self.isolated(job):
            reply = self._replies[job.id] = JobReply(job, self._model, self._label)
            self._waiting += reply.choices

    def _explain(self, error: Exception, job: WorkerJob) -> GatewayError:
        if isinstance(error, GatewayError):
            return error
        if "'max_length' must be greater" in str(error):
            return self._model.too_long(job, "too many with its images and videos")
        # OpenVINO refuses input with a RuntimeError, which is also how it reports a lack of memory.
        kind = ClientError if type(error) is RuntimeError and not is_out_of_memory(error) else EngineError
        return kind(f"The engine cannot serve this request: {plain_reason(error)}.")

    def _drop(self, job_id: int) -> None:
        if reply := self._replies.pop(job_id, None):
            reply.dropped = True
