"""A worker's open jobs: it takes them from the gateway, queues their choices for the engine, and reports back."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterator

from gateway.backends.openvino.messages import CancelJob, GenerationJob, JobFailure, StepReport, TokenizeJob, WorkerJob
from gateway.backends.openvino.worker.channel import Channel
from gateway.backends.openvino.worker.faults import job_error
from gateway.backends.openvino.worker.model.loaded_model import LoadedModel
from gateway.backends.openvino.worker.model.prompts import context_exceeded
from gateway.backends.openvino.worker.output.choice import GeneratedChoice
from gateway.backends.openvino.worker.output.reply import JobReply
from gateway.backends.openvino.worker.tokenizing import tokenize
from gateway.errors import GatewayError


class OpenJobs:
    def __init__(self, channel: Channel, model: LoadedModel, label: str) -> None:
        self._channel = channel
        self._model = model
        self._label = label
        self._replies: dict[int, JobReply] = {}
        self._waiting: deque[GeneratedChoice] = deque()
        self._ended: dict[int, JobFailure | None] = {}  # These jobs have ended since the last report.
        self._chunks: dict[int, list[bytes]] = {}  # The next report holds these.

    def receive(self, *, idle: bool) -> None:
        """Takes the messages that have arrived. An idle engine with nothing queued waits for one."""
        if idle and not self._waiting:
            self._take_message()
        while self._channel.has_message():
            self._take_message()

    def next_choice(self, admits: Callable[[GeneratedChoice], bool] = lambda _: True) -> GeneratedChoice | None:
        """Takes the first choice from the queue, if the engine admits it."""
        while self._waiting and not self._waiting[0].wanted:
            self._waiting.popleft()
        if self._waiting and admits(self._waiting[0]):
            return self._waiting.popleft()
        return None

    @contextlib.contextmanager
    def isolated(self, job: WorkerJob) -> Iterator[None]:
        """Whatever goes wrong inside fails this job and no other."""
        try:
            yield
        except Exception as error:
            self._drop(job.id)
            self._ended[job.id] = JobFailure.of(self._explain(error, job))

    def report(self, running: int, cache_usage: float | None = None) -> None:
        """Sends the gateway what is new since the last report."""
        for job_id, reply in list(self._replies.items()):
            if reply.complete:
                reply.write_usage()
                self._ended[job_id] = None
                del self._replies[job_id]
            if chunks := reply.take_chunks():
                self._chunks[job_id] = chunks
        self._channel.send(StepReport(self._chunks, self._ended, running, cache_usage))
        self._chunks = {}
        self._ended = {}

    def _take_message(self) -> None:
        match self._channel.receive():
            case GenerationJob() as job:
                self._open(job)
            case TokenizeJob() as job:
                self._tokenize(job)
            case CancelJob(job_id):
                self._drop(job_id)

    def _open(self, job: GenerationJob) -> None:
        with self.isolated(job):
            reply = JobReply(job, self._model, self._label)
            self._replies[job.id] = reply
            self._waiting.extend(reply.choices)

    def _tokenize(self, job: TokenizeJob) -> None:
        model = self._model
        with self.isolated(job):
            self._chunks[job.id] = [tokenize(job, model.vocabulary.encode, model.context, model.template)]
            self._ended[job.id] = None

    def _drop(self, job_id: int) -> None:
        if reply := self._replies.pop(job_id, None):
            reply.drop()

    def _explain(self, error: Exception, job: WorkerJob) -> GatewayError:
        if (
            isinstance(job, GenerationJob)
            and type(error) is RuntimeError
            and "'max_length' must be greater" in str(error)
        ):
            return context_exceeded(job, self._model.context, "too many with its images and videos")
        return job_error(error)
