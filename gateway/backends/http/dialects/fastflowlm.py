"""FastFlowLM, on AMD's NPU. It passes over what it cannot do without a word, so the dialect must know."""

import asyncio
import contextlib
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec
from msgspec import Struct

from gateway.backends.base import Call, Sink
from gateway.backends.http.dialects.openai import Dialect, RemoteEngine, RoundTrip
from gateway.backends.http.dialects.weights import OPENVINO_IR
from gateway.backends.http.listing import Card
from gateway.errors import BackendError, Unfit
from gateway.tasks import BackgroundTasks
from gateway.wire.endpoints import ENDPOINTS
from gateway.wire.gauges import Load
from gateway.wire.probe import Probe, ServedModel
from gateway.wire.request import Request

# Settings stay in force for later requests, so each request sets them all. The first three are Qwen's for no thinking.
_SAMPLING_DEFAULTS = {
    "temperature": 0.7,
    "top_p": 0.8,
    "top_k": 20,
    "min_p": 0,
    "repetition_penalty": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
}
_CANCEL_EVERY_S = 1  # A request that is still in the engine's queue cannot be cancelled yet.
_MAX_WIND_DOWN_S = 600
_EMBEDDER = "embed-gemma"  # `--embed 1` loads this model beside the chat model, and the model list leaves it out.
_INLINE_IMAGES = ("data:image/png;base64,", "data:image/jpeg;base64,", "data:image/jpg;base64,")


class _LoadedModels(Struct):
    models: list[Card]


class _NpuStatus(Struct):
    active_requests: int


class _Inbox:
    """A sink that another task reads. It need not push back, because the engine writes a few tokens a second."""

    def __init__(self) -> None:
        self.batches: asyncio.Queue[Sequence[bytes] | None] = asyncio.Queue()  # None marks the end.

    def take(self, documents: Sequence[bytes]) -> bool:
        self.batches.put_nowait(documents)
        return True

    async def drain(self) -> None:
        pass


class FastFlowLm(Dialect):
    kind = "fastflowlm"
    owner = "FastFlowLM"
    streams_only = True  # The engine's plain replies never finish with `length`.
    health_path = "api/version"
    cannot_load = (OPENVINO_IR,)
    unsupported_fields = ("stop", "seed", "n", "tool_choice", "response_format", "logprobs", "logit_bias")
    lacks_endpoints = ("rerank", "tokenize")
    embeds_messages = False

    def __init__(self, engine: RemoteEngine) -> None:
        super().__init__(engine)
        self._abandoned = BackgroundTasks()

    def close(self) -> None:
        self._abandoned.cancel()

    def objection(self, request: Request) -> str | None:
        if request.endpoint == "completions":
            return "has no safe /v1/completions"
        if request.is_chat and not all(map(_can_read_message, request.body["messages"])):
            return "takes only text, and images as PNG or JPEG data URLs: no video, audio or links"
        return super().objection(request)

    async def prepare(self, call: Call) -> None:
        await super().prepare(call)
        body = call.body
        generates = ENDPOINTS[call.endpoint].generates
        can_generate = not body["model"].startswith(_EMBEDDER)
        if generates != can_generate:
            raise Unfit(f"The backend serves embeddings, and nothing else, from `{_EMBEDDER}:300m`.")
        _drop_nulls(body)
        if generates:
            _restate_thinking_switch(body)
            for name, default in _SAMPLING_DEFAULTS.items():
                body.setdefault(name, default)

    async def carry(self, call: Call, sink: Sink, round_trip: RoundTrip) -> None:
        """A stream that is closed early costs the engine one of its ten connections for good, so none is."""
        if not call.stream:
            return await round_trip(self, call, sink)
        request_id = call.body["request_id"] = uuid.uuid4().hex
        inbox = _Inbox()
        reading = asyncio.ensure_future(round_trip(self, call, inbox))
        reading.add_done_callback(lambda _: inbox.batches.put_nowait(None))
        try:
            while (documents := await inbox.batches.get()) is not None:
                if not sink.take(documents):
                    await sink.drain()
        except BaseException:
            self._abandoned.start(self._wind_down(request_id, reading))
            raise
        return await reading

    async def _wind_down(self, request_id: str, reading: asyncio.Future[None]) -> None:
        """Cancels a request that nobody waits for, and reads its stream to the end."""
        body = msgspec.json.encode({"request_id": request_id})
        try:
            with contextlib.suppress(BackendError, TimeoutError):
                async with asyncio.timeout(_MAX_WIND_DOWN_S):
                    while not reading.done():
                        # Under a JSON type, the engine would file this request under the same id, and cancel that.
                        await self.transport.ask(self.root / "api/cancel", body, {"content-type": "text/plain"})
                        await asyncio.wait([reading], timeout=_CANCEL_EVERY_S)
        finally:
            reading.cancel()
            await asyncio.gather(reading, return_exceptions=True)

    async def describe(self, listed: Sequence[Card] | None) -> Probe:
        """Its list is a catalogue of all that it could download, so only what it has loaded is on offer."""
        description = await super().describe(listed)
        loaded_names = await self._loaded_names()
        offered = None
        if description.listed is not None and loaded_names is not None:
            offered = [name for name in description.listed if name in loaded_names]
        return replace(description, slots=1, listed=offered)

    async def _loaded_names(self) -> list[str] | None:
        loaded = await self.transport.get_json(self.root / "api/ps", _LoadedModels)
        return None if loaded is None else [str(model.get("name")) for model in loaded.models]

    async def observe(self, description: Probe) -> Probe:
        loaded_names = await self._loaded_names()
        if loaded_names is not None:
            warm_prefixes = (_EMBEDDER, *loaded_names)
            cold_names = [name for name in description.models if not name.startswith(warm_prefixes)]
            description = description.with_cold(cold_names)
        npu = await self.transport.get_json(self.root / "api/npu/status", _NpuStatus)
        if npu is None:
            return description
        return replace(description, load=Load(running=npu.active_requests))

    def describe_unlisted(self, name: str, cards: Mapping[str, Card] | None) -> ServedModel:
        """An unknown tag makes it drop the loaded model and download another, so none may be sent."""
        may_be_a_tag = not cards and "/" not in name  # Even without a model list, a hub id is plainly not a tag.
        if may_be_a_tag or name.startswith(_EMBEDDER):
            return ServedModel()
        return ServedModel(problem=f"`{name}` is not a FastFlowLM tag: set `served_name` to one from `flm list`.")


def _can_read_message(message: dict[str, Any]) -> bool:
    content = message.get("content")
    return not isinstance(content, list) or all(map(_can_read_part, content))


def _can_read_part(part: dict[str, Any]) -> bool:
    match part:
        case {"type": "image_url", "image_url": {"url": str(url)}}:
            return url.startswith(_INLINE_IMAGES)
    return part.get("type") == "text"


def _drop_nulls(body: dict[str, Any]) -> None:
    """Its parser throws on a null."""
    for name, value in list(body.items()):
        if value is None:
            del body[name]


def _restate_thinking_switch(body: dict[str, Any]) -> None:
    """Its switch is `think`. A `reasoning_effort` overrules that, so one is kept only if both say on."""
    arguments = body.pop("chat_template_kwargs", {})
    think = bool(arguments.get("enable_thinking", body.get("think")))
    body["think"] = think
    if not think or body.get("reasoning_effort") == "none":
        body.pop("reasoning_effort", None)
