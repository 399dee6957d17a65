"""FastFlowLM, on AMD's NPU. It passes over what it cannot do without a word, so the dialect must know."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from msgspec import Struct

from gateway.backends.base import Call, Probe, ServedModel
from gateway.backends.http.dialects.openai import OPENVINO_IR, Card, Dialect, with_cold
from gateway.errors import Unfit
from gateway.wire.endpoints import ENDPOINTS
from gateway.wire.gauges import Load
from gateway.wire.request import Request

# Settings stay in force for later requests, so each request sets them all. The first three are Qwen's for no thinking.
_SAMPLING = {
    "temperature": 0.7,
    "top_p": 0.8,
    "top_k": 20,
    "min_p": 0,
    "repetition_penalty": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
}
_EMBEDDER = "embed-gemma"  # loaded beside the chat model by `--embed 1`, and left out of the model list
_INLINE_IMAGES = ("data:image/png;base64,", "data:image/jpeg;base64,", "data:image/jpg;base64,")


class _Loaded(Struct):
    models: list[Card]


class _Npu(Struct):
    active_requests: int


class FastFlowLm(Dialect):
    streams_only = True  # plain replies never finish with `length`
    health_path = "api/version"
    cannot_load = (OPENVINO_IR,)
    unsupported_fields = ("stop", "seed", "n", "tool_choice", "response_format", "logprobs", "logit_bias")

    def objection(self, request: Request) -> str | None:
        if request.endpoint == "completions":
            return "has no safe /v1/completions"
        if request.endpoint == "chat/completions":
            for message in request.body["messages"]:
                if isinstance(message.get("content"), list) and not all(map(_is_read, message["content"])):
                    return "takes only text, and images as PNG or JPEG data URLs: no video, audio or links"
        return super().objection(request)

    async def prepare(self, call: Call) -> None:
        await super().prepare(call)
        body, embeds = call.body, not ENDPOINTS[call.endpoint].generates
        if body["model"].startswith(_EMBEDDER) != embeds:
            raise Unfit(f"The backend serves embeddings, and nothing else, from `{_EMBEDDER}:300m`.")
        for name in [name for name, value in body.items() if value is None]:  # its parser throws on null
            del body[name]
        if embeds:
            return
        think = body.pop("chat_template_kwargs", {}).get("enable_thinking", body.get("think"))
        if not think or body.get("reasoning_effort") == "none":  # it would overrule `think`
            body.pop("reasoning_effort", None)
        body.update(_SAMPLING | body, think=bool(think))

    async def describe(self) -> Probe:
        return replace(await super().describe(), slots=1)

    def describe_unlisted(self, name: str, cards: Mapping[str, Card] | None) -> ServedModel:
        """An unknown tag makes it drop the loaded model and download another. Without a list, a hub id still shows."""
        if name.startswith(_EMBEDDER) or (not cards and "/" not in name):
            return ServedModel()
        return ServedModel(problem=f"`{name}` is not a FastFlowLM tag: set `served_name` to one from `flm list`.")

    async def observe(self, description: Probe) -> Probe:
        if loaded := await self.transport.get_json(self.root / "api/ps", _Loaded):
            warm = (_EMBEDDER, *(str(model.get("name")) for model in loaded.models))
            description = with_cold(description, {name for name in self.served_names if not name.startswith(warm)})
        npu = await self.transport.get_json(self.root / "api/npu/status", _Npu)
        return replace(description, load=Load(npu.active_requests) if npu else None)


def _is_read(part: dict[str, Any]) -> bool:
    match part:
        case {"type": "image_url", "image_url": {"url": str(url)}}:
            return url.startswith(_INLINE_IMAGES)
    return part.get("type") == "text"
