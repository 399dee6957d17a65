"""llama.cpp's llama-server."""

from dataclasses import replace
from typing import Any

from gateway.backends.base import Call, Probe
from gateway.backends.dialects.gauges import LoadGauges
from gateway.backends.dialects.openai import NPU2, OPENVINO_IR, Dialect, positive, with_inputs
from gateway.wire.request import Input, Request

GAUGES = LoadGauges("llamacpp:requests_processing", "llamacpp:requests_deferred", "llamacpp:kv_cache_usage_ratio")
_MODALITIES: dict[str, Input] = {"vision": "image", "video": "video", "audio": "audio"}


class LlamaCpp(Dialect):
    streams_only = True  # a busy server does not notice that a plain request's client has left
    health_path = "health"
    cannot_load = (OPENVINO_IR, NPU2)
    answers_any_name = True

    def objection(self, request: Request) -> str | None:
        return "does not support `echo`" if request.body.get("echo") else None

    async def prepare(self, call: Call) -> None:
        await super().prepare(call)
        translate(call.body)

    async def describe(self) -> Probe:
        description = await super().describe()
        _, props = await self.transport.get_json(self.root / "props")
        if not props or props.get("role") == "router":
            return description
        description = replace(description, slots=positive(props.get("total_slots")))
        if modalities := props.get("modalities"):
            return with_inputs(description, {"text", *(_MODALITIES[key] for key in _MODALITIES if modalities.get(key))})
        return description

    async def observe(self, description: Probe) -> Probe:
        return replace(description, load=await GAUGES.scrape(self.transport, self.root))


def translate(body: dict[str, Any]) -> None:
    """Says again, in the server's own terms, what it would otherwise pass over in silence."""
    if "repetition_penalty" in body:
        body.setdefault("repeat_penalty", body["repetition_penalty"])
    if body.get("response_format") == {"type": "json_object"}:
        body["response_format"] = {"type": "json_object", "schema": {"type": "object"}}
    match body.get("tool_choice"), body.get("tools"):
        case {"function": {"name": name}}, list(tools):
            if named := [tool for tool in tools if _tool_name(tool) == name]:
                body.update(tools=named, tool_choice="required")


def _tool_name(tool: Any) -> Any:
    match tool:
        case {"function": {"name": name}}:
            return name
    return None
