"""Runs a pooling model's jobs in turns of one batch each, so that a large job holds up a small one only briefly."""

from collections.abc import Generator
from typing import Any, NoReturn

from gateway.backends.openvino.messages import (
    CancelJob,
    JobFailure,
    Loaded,
    LoadPlan,
    StepReport,
    TokenizeJob,
    WorkerJob,
)
from gateway.backends.openvino.preflight.assignment import DeviceAssignment
from gateway.backends.openvino.worker.channel import Channel
from gateway.backends.openvino.worker.engines.startup import device_properties
from gateway.backends.openvino.worker.faults import job_error
from gateway.backends.openvino.worker.pooling.models import Embedder, PoolingModel, Reranker
from gateway.backends.openvino.worker.tokenizing import tokenize
from gateway.config.openvino import OpenVinoBackendConfig

_BATCH_TOKENS = 2048  # This counts the padding too. Only a single text may make a batch larger.

_Steps = Generator[None, None, bytes]  # It pauses before each batch, and returns the job's reply.


class PoolingEngine:
    def __init__(self, assignment: DeviceAssignment, config: OpenVinoBackendConfig) -> None:
        checkpoint = assignment.checkpoint
        assert checkpoint.pooling_task
        self._checkpoint = checkpoint
        self._context = assignment.cache.context
        self._endpoint = checkpoint.pooling_task.endpoint
        model_type = Embedder if self._endpoint == "embeddings" else Reranker
        properties = device_properties(assignment.device, config)
        self._model: PoolingModel[Any, Any] = model_type(checkpoint, self._context, assignment.device.name, properties)

    def warm_up(self) -> None:
        self._model.warm_up()

    def describe(self, plan: LoadPlan) -> Loaded:
        return Loaded(plan=plan, path=str(self._checkpoint.path), pooling_endpoint=self._endpoint)

    def serve(self, channel: Channel, label: str) -> NoReturn:
        jobs: dict[int, _Steps] = {}  # They are in the order of their next turns.
        while True:
            while not jobs or channel.has_message():
                match channel.receive():
                    case WorkerJob() as job:
                        jobs[job.id] = self._steps(job, label)
                    case CancelJob(job_id):
                        jobs.pop(job_id, None)
            channel.send(_take_turn(jobs))

    def _steps(self, job: WorkerJob, label: str) -> _Steps:
        if isinstance(job, TokenizeJob):
            return tokenize(job, self._model.encode, self._context)
        lengths = self._model.count_tokens(job)
        results: dict[int, Any] = {}
        for batch in batches(lengths):
            yield
            results.update(zip(batch, self._model.run(job, batch), strict=True))
        return self._model.reply(job, [results[index] for index in range(len(lengths))], sum(lengths), label)


def batches(lengths: list[int]) -> list[list[int]]:
    """Groups the texts' indices. A batch is padded to its longest text, so texts of like length go together."""
    groups: list[list[int]] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        if groups and (len(groups[-1]) + 1) * lengths[index] <= _BATCH_TOKENS:
            groups[-1].append(index)
        else:
            groups.append([index])
    return groups


def _take_turn(jobs: dict[int, _Steps]) -> StepReport:
    """Advances the first job. Whatever goes wrong fails that job and no other."""
    job_id = next(iter(jobs))
    steps = jobs.pop(job_id)
    try:
        next(steps)
    except StopIteration as end:
        return StepReport({job_id: [end.value]}, ended={job_id: None}, running=len(jobs))
    except Exception as error:
        return StepReport(ended={job_id: JobFailure.of(job_error(error))}, running=len(jobs))
    jobs[job_id] = steps
    return StepReport(running=len(jobs))
