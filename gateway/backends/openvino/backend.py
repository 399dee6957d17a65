"""The embedded engine as a Backend."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import Any

from gateway.backends.base import Call, GeneratorBackend
from gateway.backends.openvino.media.loader import MediaLoader
from gateway.backends.openvino.messages import EmbeddingJob, GenerationJob, RerankJob, TokenizeJob, WorkerJob
from gateway.backends.openvino.process.runner import WorkerRunner
from gateway.backends.openvino.request.conversation import read_conversation
from gateway.backends.openvino.request.fields import parse_fields
from gateway.backends.openvino.request.grammar import build_grammar
from gateway.backends.openvino.request.pooling import parse_embedding_fields, parse_rerank_fields
from gateway.backends.openvino.request.support import objection
from gateway.config.openvino import OpenVinoBackendConfig
from gateway.errors import Unfit
from gateway.wire.endpoints import ENDPOINTS
from gateway.wire.gauges import Load
from gateway.wire.probe import Probe, ServedModel
from gateway.wire.request import Request


class OpenVinoBackend(GeneratorBackend):
    streams_only = True

    def __init__(self, name: str, config: OpenVinoBackendConfig, checkpoints: Mapping[str, str]) -> None:
        """`checkpoints` maps served names to checkpoints. Names that share a checkpoint share its worker."""
        preflight_lock = asyncio.Lock()
        by_checkpoint = {
            checkpoint: WorkerRunner(name, config, checkpoint, preflight_lock) for checkpoint in checkpoints.values()
        }
        self._config = config
        self._runners = list(by_checkpoint.values())
        self._by_served_name = {served: by_checkpoint[checkpoint] for served, checkpoint in checkpoints.items()}
        self.supervisors = [runner.supervisor for runner in self._runners]
        self._media = MediaLoader(config.media)
        self._job_ids = itertools.count()

    def objection(self, request: Request) -> str | None:
        return objection(request.endpoint, request.body, batches=self._config.batches)

    async def probe(self) -> Probe:
        return self._report({runner: runner.status for runner in self._runners})

    async def check(self) -> Probe:
        return self._report({runner: await runner.check() for runner in self._runners})

    async def generate(self, call: Call) -> AsyncGenerator[Sequence[bytes], None]:
        # Routing asked about the client's own fields. The call also holds the config's defaults.
        if reason := objection(call.endpoint, call.body, batches=self._config.batches):
            raise Unfit(f"The backend {reason}.")
        runner = self._by_served_name[call.body["model"]]
        job = await self._prepare_job(call, runner)
        # The worker is asked for again, since it may have been replaced while media were fetched.
        async with contextlib.aclosing(runner.worker().generate(job)) as stream:
            async for chunks in stream:
                yield chunks
        runner.supervisor.reply_served()

    async def stop(self) -> None:
        await super().stop()
        for runner in self._runners:
            await runner.grammar_screen.close()

    async def close(self) -> None:
        await self.stop()
        for runner in self._runners:
            runner.release_memory()  # A check leaves its claim standing.
        self._media.close()

    def _report(self, statuses: Mapping[WorkerRunner, ServedModel]) -> Probe:
        return Probe(
            models={name: statuses[runner] for name, runner in self._by_served_name.items()},
            slots=self._config.slots,
            load=_combined([runner.engine_load for runner in self._runners]),
            warnings=[f"{runner.label}: {warning}" for runner in self._runners for warning in runner.warnings],
        )

    async def _prepare_job(self, call: Call, runner: WorkerRunner) -> WorkerJob:
        if call.endpoint == "tokenize":
            return _tokenize_job(next(self._job_ids), call.body)
        offered = runner.worker().loaded.pooling_endpoint
        if offered is None and ENDPOINTS[call.endpoint].generates:
            return await self._prepare_generation(call, runner)
        if offered != call.endpoint:
            offered_path = ENDPOINTS[offered or "chat/completions"].path
            raise Unfit(f"{runner.label} does not support {call.endpoint}: it is a model for {offered_path}.")
        if offered == "embeddings":
            return EmbeddingJob(next(self._job_ids), parse_embedding_fields(call.body))
        return RerankJob(next(self._job_ids), parse_rerank_fields(call.body))

    async def _prepare_generation(self, call: Call, runner: WorkerRunner) -> GenerationJob:
        loaded = runner.worker().loaded
        is_chat = ENDPOINTS[call.endpoint].is_chat
        fields = parse_fields(call.body, is_chat=is_chat)
        grammar = build_grammar(fields, loaded.tool_form)
        if grammar:
            await runner.grammar_screen.require_valid(grammar, loaded.path)
        if not is_chat:
            return GenerationJob(next(self._job_ids), fields, grammar=grammar)

        conversation = read_conversation(call.body["messages"])
        unsupported = {part.kind for part in conversation.media} - loaded.plan.inputs
        if unsupported:
            kinds = " or ".join(sorted(unsupported))
            raise Unfit(f"{runner.label} does not take {kinds} input.", param="messages")
        images, videos = await self._media.load(conversation.media, loaded)
        return GenerationJob(
            id=next(self._job_ids),
            fields=fields,
            messages=conversation.messages,
            grammar=grammar,
            images=images,
            videos=videos,
        )


def _tokenize_job(job_id: int, body: dict[str, Any]) -> TokenizeJob:
    if "messages" not in body:
        return TokenizeJob(job_id, body["prompt"], body["add_special_tokens"])
    conversation = read_conversation(body["messages"])
    if conversation.media:
        raise Unfit("The engine tokenizes text only, without images or videos.", param="messages")
    return TokenizeJob(job_id, conversation.messages, body["add_special_tokens"], parse_fields(body, is_chat=True))


def _combined(loads: list[Load]) -> Load:
    """Each checkpoint has a cache of its own, so the fullest one stands for the backend."""
    cache_usages = [load.cache_usage for load in loads if load.cache_usage is not None]
    return Load(
        running=sum(load.running for load in loads),
        waiting=sum(load.waiting or 0 for load in loads),
        cache_usage=max(cache_usages, default=None),
    )
