"""The embedded engine as a Backend."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import Any

from gateway.backends.base import Call, GeneratorBackend
from gateway.backends.openvino.media.loader import MediaLoader
from gateway.backends.openvino.messages import EmbeddingJob, GenerationJob, RerankJob, TokenizeJob, WorkerJob
from gateway.backends.openvino.process.grammar_screen import GrammarScreen
from gateway.backends.openvino.process.supervisor import Supervisor
from gateway.backends.openvino.request.conversation import read_conversation
from gateway.backends.openvino.request.fields import parse_fields
from gateway.backends.openvino.request.grammar import build_grammar
from gateway.backends.openvino.request.pooling import parse_embedding_fields, parse_rerank_fields
from gateway.backends.openvino.request.support import objection
from gateway.config.openvino import OpenVinoBackendConfig
from gateway.errors import Unfit
from gateway.wire.endpoints import ENDPOINTS
from gateway.wire.gauges import Load
from gateway.wire.probe import Probe
from gateway.wire.request import Request


class OpenVinoBackend(GeneratorBackend):
    streams_only = True

    def __init__(self, name: str, config: OpenVinoBackendConfig, checkpoints: Mapping[str, str]) -> None:
        """`checkpoints` maps served names to checkpoints. Names that share a checkpoint share its worker."""
        preflight_lock = asyncio.Lock()
        by_checkpoint = {
            checkpoint: Supervisor(name, config, checkpoint, preflight_lock) for checkpoint in checkpoints.values()
        }
        self._config = config
        self._supervisors = list(by_checkpoint.values())
        self._by_served_name = {served: by_checkpoint[checkpoint] for served, checkpoint in checkpoints.items()}
        self._grammar_screens = {supervisor: GrammarScreen() for supervisor in self._supervisors}
        self._media = MediaLoader(config.media)
        self._job_ids = itertools.count()

    def objection(self, request: Request) -> str | None:
        return objection(request.endpoint, request.body, batches=self._config.batches)

    async def start(self) -> None:
        for supervisor in self._supervisors:
            supervisor.start()
        for supervisor in self._supervisors:
            await supervisor.wait_for_first_load()

    async def probe(self) -> Probe:
        warnings = []
        for supervisor in self._supervisors:
            warnings += [f"{supervisor.label}: {warning}" for warning in supervisor.warnings]
        return Probe(
            models={name: supervisor.status for name, supervisor in self._by_served_name.items()},
            slots=self._config.slots,
            load=_combined([supervisor.load for supervisor in self._supervisors]),
            warnings=warnings,
        )

    async def check(self) -> Probe:
        for supervisor in self._supervisors:
            await supervisor.check()
        return await self.probe()

    async def generate(self, call: Call) -> AsyncGenerator[Sequence[bytes], None]:
        # Routing asked about the client's own fields. The call also holds the config's defaults.
        if reason := objection(call.endpoint, call.body, batches=self._config.batches):
            raise Unfit(f"The backend {reason}.")
        supervisor = self._by_served_name[call.body["model"]]
        job = await self._prepare_job(call, supervisor)
        # The worker is asked for again, since it may have been replaced while media were fetched.
        async with contextlib.aclosing(supervisor.worker().generate(job)) as stream:
            async for chunks in stream:
                yield chunks

    async def close(self) -> None:
        await asyncio.gather(*(supervisor.close() for supervisor in self._supervisors))
        for screen in self._grammar_screens.values():
            await screen.close()
        self._media.close()

    async def _prepare_job(self, call: Call, supervisor: Supervisor) -> WorkerJob:
        if call.endpoint == "tokenize":
            return _tokenize_job(next(self._job_ids), call.body)
        offered = supervisor.worker().loaded.pooling_endpoint
        if offered is None and ENDPOINTS[call.endpoint].generates:
            return await self._prepare_generation(call, supervisor)
        if offered != call.endpoint:
            offered_path = ENDPOINTS[offered or "chat/completions"].path
            raise Unfit(f"{supervisor.label} does not support {call.endpoint}: it is a model for {offered_path}.")
        if offered == "embeddings":
            return EmbeddingJob(next(self._job_ids), parse_embedding_fields(call.body))
        return RerankJob(next(self._job_ids), parse_rerank_fields(call.body))

    async def _prepare_generation(self, call: Call, supervisor: Supervisor) -> GenerationJob:
        loaded = supervisor.worker().loaded
        is_chat = ENDPOINTS[call.endpoint].is_chat
        fields = parse_fields(call.body, is_chat=is_chat)
        grammar = build_grammar(fields, loaded.tool_form)
        if grammar:
            await self._grammar_screens[supervisor].require_valid(grammar, loaded.path)
        if not is_chat:
            return GenerationJob(next(self._job_ids), fields, grammar=grammar)

        conversation = read_conversation(call.body["messages"])
        unsupported = {part.kind for part in conversation.media} - loaded.plan.inputs
        if unsupported:
            kinds = " or ".join(sorted(unsupported))
            raise Unfit(f"{supervisor.label} does not take {kinds} input.", param="messages")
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
