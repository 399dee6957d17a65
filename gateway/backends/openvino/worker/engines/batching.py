"""Continuous batching: choices join and leave between the steps of one pipeline."""

import itertools
from typing import Any, NoReturn

import openvino_genai as genai

from gateway.backends.openvino.messages import Loaded, LoadPlan
from gateway.backends.openvino.preflight.assignment import DeviceAssignment
from gateway.backends.openvino.preflight.cache_size import CacheSize
from gateway.backends.openvino.worker.channel import Channel
from gateway.backends.openvino.worker.engines.admission import BatchAdmission
from gateway.backends.openvino.worker.engines.startup import device_properties, warm_up_choice
from gateway.backends.openvino.worker.jobs import OpenJobs
from gateway.backends.openvino.worker.model.loaded_model import LoadedModel
from gateway.backends.openvino.worker.model.tensors import media_arguments, token_tensor
from gateway.backends.openvino.worker.output.choice import GeneratedChoice
from gateway.config.openvino import OpenVinoBackendConfig
from gateway.errors import EngineError


class BatchingEngine:
    def __init__(self, assignment: DeviceAssignment, config: OpenVinoBackendConfig) -> None:
        cache = assignment.cache
        self._pipeline = genai.ContinuousBatchingPipeline(
            assignment.checkpoint.path,
            _scheduler_config(cache, config.slots),
            assignment.device.name,
            device_properties(assignment.device, config),
        )
        tokenizer = self._pipeline.get_tokenizer()
        self.model = LoadedModel(assignment.checkpoint, cache.context, tokenizer, self._pipeline.get_config)
        self._admission = BatchAdmission(config.slots, capacity_tokens=cache.tokens if cache.state_blocks else None)
        self._request_ids = itertools.count()  # An id that is used twice fails the step.
        self._batch: dict[GeneratedChoice, Any] = {}  # Each choice maps to its `openvino_genai.GenerationHandle`.

    def warm_up(self) -> None:
        handle = self._add_request(warm_up_choice(self.model))
        while self._pipeline.has_non_finished_requests():
            self._pipeline.step()
        handle.read_all()

    def describe(self, plan: LoadPlan) -> Loaded:
        return self.model.describe(plan)

    def serve(self, channel: Channel, label: str) -> NoReturn:
        """An error in a step leaves the pipeline unusable, so it ends the process, and the gateway starts another."""
        jobs = OpenJobs(channel, self.model, label)
        while True:
            self._report(jobs)
            jobs.receive(idle=not self._batch)
            self._fill_batch(jobs)
            if self._batch:
                self._step(jobs)

    def _fill_batch(self, jobs: OpenJobs) -> None:
        while choice := jobs.next_choice(self._admits):
            with jobs.isolated(choice.job):
                self._batch[choice] = self._add_request(choice)

    def _admits(self, choice: GeneratedChoice) -> bool:
        return self._admission.admits(choice, self._batch)

    def _add_request(self, choice: GeneratedChoice) -> Any:
        request_id = next(self._request_ids)
        if self.model.vision:
            media = media_arguments(choice.job)
            return self._pipeline.add_request(request_id, choice.prompt.text, generation_config=choice.config, **media)
        return self._pipeline.add_request(request_id, token_tensor(choice.prompt.ids), choice.config)

    def _step(self, jobs: OpenJobs) -> None:
        if longest := self._admission.to_cut_short(self._batch):
            with jobs.isolated(longest.job):
                longest.end_at_limit()
        for choice, handle in self._batch.items():
            if not choice.wanted:
                handle.cancel()

        self._pipeline.step()

        for choice, handle in list(self._batch.items()):
            status = handle.get_status()
            if status != genai.GenerationStatus.RUNNING:
                del self._batch[choice]
            with jobs.isolated(choice.job):
                _read_tokens(choice, handle)
                if status != genai.GenerationStatus.RUNNING:
                    _conclude(choice, handle, status)

    def _report(self, jobs: OpenJobs) -> None:
        active = sum(choice.wanted for choice in self._batch)
        if not active:
            jobs.report(running=0, cache_usage=0)  # The pipeline's figures go stale when it is idle.
            return
        metrics = self._pipeline.get_metrics()
        jobs.report(running=min(active, metrics.scheduled_requests), cache_usage=metrics.cache_usage / 100)


def _scheduler_config(cache: CacheSize, slots: int) -> Any:
    scheduler = genai.SchedulerConfig()
    scheduler.enable_prefix_caching = True
    scheduler.max_num_seqs = slots
    # A step has room for a token of every sequence, and for at least as many tokens of a new prompt.
    scheduler.max_num_batched_tokens = max(scheduler.max_num_batched_tokens, 2 * slots)
    scheduler.num_kv_blocks = cache.kv_blocks
    if cache.state_blocks:
        scheduler.num_linear_attention_blocks = cache.state_blocks
        scheduler.cache_interval_multiplier = cache.blocks_per_state
    return scheduler


def _read_tokens(choice: GeneratedChoice, handle: Any) -> None:
    while choice.wanted and handle.can_read():  # With nothing to read, `read` would block for ever.
        for output in handle.read().values():
            for token, logprob in zip(output.generated_ids, output.generated_log_probs, strict=True):
                choice.add_token(token, logprob)


def _conclude(choice: GeneratedChoice, handle: Any, status: Any) -> None:
    """For a choice that has left the pipeline."""
    # IGNORED means that it did not fit in the cache. A cancelled request can be marked so too.
    if status == genai.GenerationStatus.IGNORED and choice.wanted:
        raise EngineError("The engine's cache ran out: raise `cache_tokens`.")
    if choice.dropped:
        return
    choice.end_at_limit()
    if choice.prompt.tokens is None:
        choice.prompt.note_counted(handle.get_perf_metrics().get_num_input_tokens())
