"""llama.cpp's llama-server."""

from dataclasses import replace
from typing import Any

from msgspec import Struct

from gateway.backends.base import Call, Probe, ServedModel
from gateway.backends.http.dialects.openai import NPU2, OPENVINO_IR, Card, Dialect, positive, with_inputs
from gateway.errors import ClientError
from gateway.wire.gauges import LLAMACPP, GaugeReader
from gateway.wire.request import Input

_GAUGES = GaugeReader(LLAMACPP)
_MODALITIES: dict[str, Input] = {"vision": "image", "video": "video", "audio": "audio"}


class _Props(Struct):
    role: str | None = None
    total_slots: int = 0
    modalities: dict[str, bool] = {}


class LlamaCpp(Dialect):
    streams_only = True  # a busy server does not notice that a plain request's client has left
    health_path = "health"
    cannot_load = (OPENVINO_IR, NPU2)
    unsupported_fields = ("echo", "suffix", "best_of")
    answers_any_name = True

    async def prepare(self, call: Call) -> None:
        await super().prepare(call)
        translate(call.body)

    async def describe(self) -> Probe:
        description = await super().describe()
        props = await self.transport.get_json(self.root / "props", _Props)
        if props is None or props.role == "router":
            return description
        if props.modalities:
            inputs = {kind for key, kind in _MODALITIES.items() if props.modalities.get(key)}
            description = with_inputs(description, {"text", *inputs})
        return replace(description, slots=positive(props.total_slots))

    def describe_model(self, card: Card) -> ServedModel:
        match card:
            case {"meta": {"n_ctx": context}}:  # of one slot
                return ServedModel(positive(context))
        return super().describe_model(card)

    async def observe(self, description: Probe) -> Probe:
        """/slots would tell without `--metrics`, but asking it keeps an idle server from sleeping."""
        return replace(description, load=await self.scrape_load(_GAUGES))


def translate(body: dict[str, Any]) -> None:
    """Says again, in the server's own terms, what it would otherwise pass over in silence."""
    if "repetition_penalty" in body:
        body.setdefault("repeat_penalty", body["repetition_penalty"])
    if body.get("response_format") == {"type": "json_object"}:
        body["response_format"] = {"type": "json_object", "schema": {"type": "object"}}
    name = _function_name(body.get("tool_choice"))
    if name and isinstance(body.get("tools"), list):
        body.update(tools=[tool for tool in body["tools"] if _function_name(tool) == name], tool_choice="required")
        if not body["tools"]:
            raise ClientError("`tool_choice` names a function that is not in `tools`.", param="tool_choice")


def _function_name(tool: Any) -> Any:
    match tool:
        case {"function": {"name": name}}:
            return name
    return None
