"""FastFlowLM, on AMD's NPU. It passes over what it cannot do without a word, so the dialect must know."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from gateway.backends.base import Call, Load, Probe, ServedModel
from gateway.backends.dialects.openai import OPENVINO_IR, Dialect
from gateway.errors import BackendError, Unfit
from gateway.wire.request import Request

# Settings stay in force for later requests, so each request sets them all. These are Qwen's for no thinking.
_SAMPLING = {
    "temperature": 0.7,
    "top_p": 0.8,
    "top_k": 20,
    "min_p": 0,
    "repetition_penalty": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
}
# Fields that it does not read, with the values that ask for nothing.
_UNREAD: dict[str, tuple[Any, ...]] = {
    "stop": ([], ""),
    "seed": (),
    "n": (1,),
    "tool_choice": ("auto",),
    "response_format": ({"type": "text"},),
    "logprobs": (False,),
    "logit_bias": ({},),
}
_INLINE_IMAGE = re.compile(r"data:image/(png|jpe?g);base64,")


class FastFlowLm(Dialect):
    streams_only = True  # plain replies never finish with `length`
    health_path = "api/version"
    cannot_load = (OPENVINO_IR,)

    def objection(self, request: Request) -> str | None:
        if request.endpoint == "completions":
            return "has no safe /v1/completions"
        for kind in request.media:
            if kind != "image":
                return f"does not take {kind}"
        if request.media and not all(map(_is_inline, _image_parts(request.body))):
            return "takes images only as PNG or JPEG data URLs"
        return _unread_field(request.body)

    async def prepare(self, call: Call) -> None:
        await super().prepare(call)
        body = call.body
        if reason := _unread_field(body):  # from the config's defaults
            raise Unfit(f"The backend {reason}.")
        if call.endpoint == "chat/completions":
            body.update({name: value for name, value in _SAMPLING.items() if body.get(name) is None})
            think = (body.pop("chat_template_kwargs", None) or {}).get("enable_thinking", body.get("think"))
            body["think"] = bool(think)
            if not think:
                body.pop("reasoning_effort", None)

    async def describe(self) -> Probe:
        """An unknown tag makes it drop the loaded model and download another, so no tag goes unchecked."""
        cards = await self.model_cards()
        if not cards:
            raise BackendError(f"{self.api / 'models'} lists no tags, so none can be sent safely.")
        return Probe({name: self.describe_model(name, cards) for name in self.served_names}, slots=1)

    def undescribed(self) -> Probe:
        raise BackendError(f"{self.root} does not describe itself as FastFlowLM does.")

    def describe_model(self, name: str, cards: Mapping[str, dict[str, Any]]) -> ServedModel:
        if name not in cards:
            return ServedModel(problem=f"`{name}` is not a FastFlowLM tag: set `served_name` to one from `flm list`.")
        return ServedModel()

    async def observe(self, description: Probe) -> Probe:
        _, running = await self.transport.get_json(self.root / "api/ps")
        _, npu = await self.transport.get_json(self.root / "api/npu/status")
        if running:
            loaded = {model.get("name") for model in running.get("models") or ()}
            models = {name: replace(model, cold=name not in loaded) for name, model in description.models.items()}
            description = replace(description, models=models)
        return replace(description, load=Load(int(npu.get("active_requests") or 0)) if npu else None)


def _unread_field(body: Mapping[str, Any]) -> str | None:
    for name, neutral in _UNREAD.items():
        if body.get(name) is not None and body[name] not in neutral:
            return f"does not support `{name}`"
    return None


def _image_parts(body: Mapping[str, Any]) -> list[dict[str, Any]]:
    contents = (message["content"] for message in body["messages"] if isinstance(message.get("content"), list))
    return [part for content in contents for part in content if "image" in str(part.get("type"))]


def _is_inline(part: dict[str, Any]) -> bool:
    match part:
        case {"image_url": {"url": str(url)}}:
            return bool(_INLINE_IMAGE.match(url))
    return False
