"""llama.cpp's llama-server."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from msgspec import Struct

from gateway.backends.base import Call
from gateway.backends.http.dialects.openai import Dialect, positive, with_inputs
from gateway.backends.http.dialects.weights import NPU2, OPENVINO_IR
from gateway.backends.http.listing import Card
from gateway.errors import ClientError
from gateway.wire.gauges import LLAMACPP, GaugeReader
from gateway.wire.probe import Probe, ServedModel
from gateway.wire.request import Input

_MODALITIES: dict[str, Input] = {"vision": "image", "video": "video", "audio": "audio"}


class _Props(Struct):
    role: str | None = None
    total_slots: int = 0
    modalities: dict[str, bool] = {}


class LlamaCpp(Dialect):
    kind = "llamacpp"
    owner = "llamacpp"
    streams_only = True  # A busy server does not notice that a plain request's client has left.
    health_path = "health"
    gauges = GaugeReader(LLAMACPP)  # /slots needs no `--metrics`, but asking it keeps an idle server from sleeping.
    cannot_load = (OPENVINO_IR, NPU2)
    unsupported_fields = ("echo", "suffix", "best_of")
    answers_any_name = True

    async def prepare(self, call: Call) -> None:
        await super().prepare(call)
        restate_for_llama_server(call.body)

    async def describe(self, listed: Sequence[Card] | None) -> Probe:
        description = await super().describe(listed)
        props = await self.transport.get_json(self.root / "props", _Props)
        if props is None or props.role == "router":  # A router's figures are not those of its models.
            return description
        if props.modalities:
            media = [kind for name, kind in _MODALITIES.items() if props.modalities.get(name)]
            description = with_inputs(description, ["text", *media])
        return replace(description, slots=positive(props.total_slots))

    def describe_model(self, card: Card) -> ServedModel:
        match card:
            case {"meta": {"n_ctx": context_per_slot}}:
                return ServedModel(positive(context_per_slot))
        return super().describe_model(card)


def restate_for_llama_server(body: dict[str, Any]) -> None:
    """Says again, in the server's own terms, what it would otherwise pass over in silence."""
    if "repetition_penalty" in body:
        body.setdefault("repeat_penalty", body["repetition_penalty"])
    if body.get("response_format") == {"type": "json_object"}:
        body["response_format"] = {"type": "json_object", "schema": {"type": "object"}}
    _restate_named_tool_choice(body)


def _restate_named_tool_choice(body: dict[str, Any]) -> None:
    """The choice of one function becomes a required call with only that function on offer."""
    name = _function_name(body.get("tool_choice"))
    if not name or not isinstance(body.get("tools"), list):
        return
    chosen = [tool for tool in body["tools"] if _function_name(tool) == name]
    if not chosen:
        raise ClientError("`tool_choice` names a function that is not in `tools`.", param="tool_choice")
    body["tools"] = chosen
    body["tool_choice"] = "required"


def _function_name(tool: Any) -> Any:
    match tool:
        case {"function": {"name": name}}:
            return name
    return None
