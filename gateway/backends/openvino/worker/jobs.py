"""A worker's open jobs: it takes them from the gateway, queues their choices for the engine, and reports back."""

from collections import deque

from gateway.backends.openvino.messages import Cancel, Failure, Job, Report
from gateway.backends.openvino.worker.channel import Channel
from gateway.backends.openvino.worker.faults import plain_reason
from gateway.backends.openvino.worker.model import Model
from gateway.backends.openvino.worker.reply import Choice, Reply
from gateway.errors import EngineError, GatewayError


class Jobs:
    def __init__(self, channel: Channel, model: Model, label: str) -> None:
        self._channel, self._model, self._label = channel, model, label
        self._replies: dict[int, Reply] = {}
        self._waiting: deque[Choice] = deque()
        self._ended: dict[int, Failure | None] = {}

    def receive(self, idle: bool) -> None:
        """Takes what has arrived. An idle engine with nothing queued waits for it."""
        wait = idle and not self._waiting
        while wait or self._channel.has_message():
            wait = False
            match self._channel.receive():
                case Job() as job:
                    self._open(job)
                case Cancel(job_id):
                    self._drop(job_id)

    def next_choice(self) -> Choice | None:
        while self._waiting:
            if (choice := self._waiting.popleft()).wanted:
                return choice
        return None

    def fail(self, job: Job, error: GatewayError) -> None:
        self._drop(job.id)
        self._ended[job.id] = Failure.of(error)

    def report(self, running: int, cache_usage: float | None = None) -> None:
        chunks = {}
        for job_id, reply in list(self._replies.items()):
            if reply.complete:
                reply.write_usage()
                self._ended[job_id] = None
                del self._replies[job_id]
            if reply.chunks:
                chunks[job_id], reply.chunks = reply.chunks, []
        self._channel.send(Report(chunks, self._ended, running, cache_usage))
        self._ended = {}

    def _open(self, job: Job) -> None:
        try:
            reply = self._replies[job.id] = Reply(job, self._model, self._label)
            self._waiting += reply.choices
        except GatewayError as error:
            self.fail(job, error)
        except Exception as error:  # whatever one request sets off must not reach the others
            self.fail(job, EngineError(f"The engine could not read the request: {plain_reason(error)}."))

    def _drop(self, job_id: int) -> None:
        if reply := self._replies.pop(job_id, None):
            reply.dropped = True
