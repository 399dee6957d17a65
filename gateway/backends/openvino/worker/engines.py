"""The two ways to run a checkpoint: continuous batching, and one request at a time."""

import itertools
from collections.abc import Callable
from typing import Any

import openvino_genai as genai

from gateway.backends.openvino.checkpoints.checkpoint import Checkpoint
from gateway.backends.openvino.messages import WorkerJob
from gateway.backends.openvino.preflight.cache_size import CacheSize
from gateway.backends.openvino.preflight.devices import Device
from gateway.backends.openvino.request.fields import RequestFields
from gateway.backends.openvino.worker.admission import BatchAdmission
from gateway.backends.openvino.worker.jobs import OpenJobs
from gateway.backends.openvino.worker.model import LoadedModel, media_arguments, token_tensor
from gateway.backends.openvino.worker.reply import Choice, JobReply
from gateway.config.openvino import OpenVinoBackendConfig
from gateway.errors import EngineError

Status = genai.GenerationStatus


class BatchingEngine:
    def __init__(self, checkpoint: Checkpoint, device: Device, cache: CacheSize, config: OpenVinoBackendConfig) -> None:
        scheduler = genai.SchedulerConfig()
        scheduler.enable_prefix_caching = True
        scheduler.max_num_seqs = config.slots
        scheduler.max_num_batched_tokens = max(scheduler.max_num_batched_tokens, 2 * config.slots)
        scheduler.num_kv_blocks = cache.kv_blocks
        if cache.state_blocks:
            scheduler.num_linear_attention_blocks = cache.state_blocks
            scheduler.cache_interval_multiplier = cache.blocks_per_state
        pipeline = genai.ContinuousBatchingPipeline(
            checkpoint.path, scheduler, device.name, _properties(device, config)
        )
        self.model = LoadedModel(checkpoint, cache.context, pipeline.get_tokenizer(), pipeline.get_config)
        self._pipeline = pipeline
        self._admission = BatchAdmission(config.slots, cache.tokens if cache.state_blocks else None)
        self._request_ids = itertools.count()
        self._handles: dict[Choice, Any] = {}

    def warm_up(self) -> None:
        handle = self._add(_warm_up_choice(self.model))
        while self._pipeline.has_non_finished_requests():
            self._pipeline.step()
        handle.read_all()

    def serve(self, jobs: OpenJobs) -> None:
        """An error in a step leaves the pipeline unusable, so it ends the process, and the gateway starts another."""
        jobs.report(0, 0)
        while True:
            jobs.receive(idle=not self._handles)
            while choice := jobs.next_choice(lambda choice: self._admission.admits(choice, self._handles)):
                with jobs.isolated(choice.reply.job):
                    self._handles[choice] = self._add(choice)
            if self._handles:
                self._step(jobs)
            if active := sum(choice.wanted for choice in self._handles):
                metrics = self._pipeline.get_metrics()
                jobs.report(min(active, metrics.scheduled_requests), metrics.cache_usage / 100)
            else:
                jobs.report(0, 0)  # the pipeline's figures go stale when it is idle

    def _add(self, choice: Choice) -> Any:
        request_id, prompt = next(self._request_ids), choice.prompt
        if not self.model.vision:
            return self._pipeline.add_request(request_id, token_tensor(prompt.ids), choice.config)
        media = media_arguments(choice.reply.job)
        return self._pipeline.add_request(request_id, prompt.text, generation_config=choice.config, **media)

    def _step(self, jobs: OpenJobs) -> None:
        if longest := self._admission.to_cut_short(self._handles):
            with jobs.isolated(longest.reply.job):
                longest.run_out()
        for choice, handle in self._handles.items():
            if not choice.wanted:
                handle.cancel()
        self._pipeline.step()
        for choice, handle in list(self._handles.items()):
            status = handle.get_status()
            if status != Status.RUNNING:
                del self._handles[choice]
            with jobs.isolated(choice.reply.job):
                _collect(choice, handle, status)


def _collect(choice: Choice, handle: Any, status: Any) -> None:
    while choice.wanted and handle.can_read():  # `read` would block for ever
        for output in handle.read().values():
            for token, logprob in zip(output.generated_ids, output.generated_log_probs, strict=True):
                choice.add(token, logprob)
    if status == Status.IGNORED and choice.wanted:  # a cancelled request can end up so marked too
        raise EngineError("The engine's cache ran out: raise `cache_tokens`.")
    if status != Status.RUNNING and not choice.reply.dropped:
        choice.run_out()
        choice.prompt.tokens = choice.prompt.tokens or handle.get_perf_metrics().get_num_input_tokens()


class SerialEngine:
    def __init__(self, checkpoint: Checkpoint, device: Device, cache: CacheSize, config: OpenVinoBackendConfig) -> None:
        properties = _properties(device, config)
        if not device.name.startswith("NPU"):
            properties["ATTENTION_BACKEND"] = "SDPA"
        else:
            properties["MAX_PROMPT_LEN"] = cache.context
            if checkpoint.vision:  # its encoders run on the CPU, which would refuse the NPU's properties
                properties = {"DEVICE_PROPERTIES": {"NPU": properties}}
        pipeline = (genai.VLMPipeline if checkpoint.vision else genai.LLMPipeline)(
            checkpoint.path, device.name, **properties
        )
        self.model = LoadedModel(checkpoint, cache.context, pipeline.get_tokenizer(), pipeline.get_generation_config)
        self._pipeline = pipeline

    def warm_up(self) -> None:
        self._generate(_warm_up_choice(self.model), lambda: None)

    def serve(self, jobs: OpenJobs) -> None:
        def between_tokens() -> None:
            jobs.report(1)
            jobs.receive(idle=False)

        while True:
            jobs.receive(idle=True)
            if choice := jobs.next_choice():
                jobs.report(1)
                with jobs.isolated(choice.reply.job):
                    self._generate(choice, between_tokens)
            jobs.report(0)

    def _generate(self, choice: Choice, between_tokens: Callable[[], None]) -> None:
        streamer, prompt = _Streamer(choice, between_tokens), choice.prompt
        if self.model.vision:
            media = media_arguments(choice.reply.job)
            result = self._pipeline.generate(prompt.text, generation_config=choice.config, streamer=streamer, **media)
            prompt.tokens = prompt.tokens or result.perf_metrics.get_num_input_tokens()
        else:
            self._pipeline.generate(token_tensor(prompt.ids), choice.config, streamer)
        choice.run_out()


class _Streamer(genai.StreamerBase):  # type: ignore[misc]
    def __init__(self, choice: Choice, between_tokens: Callable[[], None]) -> None:
        super().__init__()
        self._choice, self._between_tokens = choice, between_tokens

    def write(self, tokens: int | list[int]) -> Any:
        for token in [tokens] if isinstance(tokens, int) else tokens:
            self._choice.add(token)
        self._between_tokens()
        return genai.StreamingStatus.RUNNING if self._choice.wanted else genai.StreamingStatus.STOP

    def end(self) -> None:
        pass


def _properties(device: Device, config: OpenVinoBackendConfig) -> dict[str, Any]:
    # Pinned, the threads of every worker would crowd onto the same first cores.
    return ({"ENABLE_CPU_PINNING": False} if device.name == "CPU" else {}) | config.properties


def _warm_up_choice(model: LoadedModel) -> Choice:
    """The first request touches the weights and compiles kernels."""
    return JobReply(WorkerJob(0, RequestFields(prompt=["Hello"], max_tokens=2, ignore_eos=True)), model, "").choices[0]
