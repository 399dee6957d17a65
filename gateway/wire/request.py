"""A client's request, with the few facts that routing needs. Everything else passes through unread."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import msgspec

from gateway.errors import ClientError
from gateway.wire.endpoints import ENDPOINTS, Endpoint
from gateway.wire.json_text import MALFORMED, json_text

Input = Literal["text", "image", "video", "audio"]

MEDIA_PARTS: dict[str, Input] = {
    "image_url": "image",
    "input_image": "image",
    "image": "image",
    "video_url": "video",
    "input_video": "video",
    "video": "video",
    "audio_url": "audio",
    "input_audio": "audio",
}
LENGTH_FIELDS = ("max_completion_tokens", "max_tokens")
LENGTH_HINTS = ("ignore_eos", "min_tokens")  # an engine that lacks them goes without; no request is refused for them
_SLICE_CHARS = 2**16  # a list of all of a long prompt's words would take twenty times its size
_COUNTED_CHARS = 2**24  # enough to overrun any context
_COUNT_LIMIT = 2**31


@dataclass
class Request:
    endpoint: Endpoint
    body: dict[str, Any]
    size_bytes: int
    model: str
    stream: bool
    wants_usage: bool
    max_tokens: int | None
    choices: int
    text: str  # the prompt's text, in the order an engine would read it
    media: list[Input]  # one entry for each media part
    batched: bool  # the prompt is a list, so `text` is not one prompt

    @property
    def generates(self) -> bool:
        """Whether the engine decodes tokens for it. An embedding, for one, is all prefill."""
        return ENDPOINTS[self.endpoint].generates

    @property
    def is_chat(self) -> bool:
        return ENDPOINTS[self.endpoint].is_chat

    @cached_property
    def fewest_tokens(self) -> int:
        """A floor under the prompt's length: tokenisers split at spaces, and average far under 16 letters a token."""
        words, letters = 1, 0
        for start in range(0, min(len(self.text), _COUNTED_CHARS), _SLICE_CHARS):
            pieces = self.text[start : start + _SLICE_CHARS].split()
            words += max(0, len(pieces) - 1)  # a word may straddle two slices
            letters += sum(map(len, pieces))
        return max(words, letters // 16)


def merge_fields(defaults: Mapping[str, Any], fields: Mapping[str, Any]) -> dict[str, Any]:
    """`fields` win. Template arguments merge key by key, and the names of one setting count as one field."""
    if not defaults:
        return dict(fields)
    overruled: tuple[str, ...] = LENGTH_FIELDS if any(fields.get(name) is not None for name in LENGTH_FIELDS) else ()
    if _thinking(fields) not in (None, _thinking(defaults)):
        overruled += ("enable_thinking", "reasoning_effort")
    merged = _with_one_switch(dict(fields))
    for name, default in _with_one_switch(dict(defaults)).items():
        value = merged.get(name)
        if value is None and name not in overruled:
            merged[name] = default
        elif name == "chat_template_kwargs" and isinstance(value, dict) and isinstance(default, dict):
            merged[name] = default | value
    return merged


def mirror_reasoning(message: dict[str, Any]) -> None:
    """Engines and clients each know one of the two names, so a message or delta carries both."""
    if reasoning := message.get("reasoning") or message.get("reasoning_content"):
        message["reasoning"] = message["reasoning_content"] = reasoning


def decode_object(raw: bytes) -> dict[str, Any]:
    try:
        body = msgspec.json.decode(raw.removeprefix(b"\xef\xbb\xbf"))
    except MALFORMED as error:
        raise ClientError(f"The request body is not valid JSON: {error}") from None
    if not isinstance(body, dict):
        raise ClientError("The request body must be a JSON object.")
    return body


def parse_request(endpoint: Endpoint, body: dict[str, Any], size_bytes: int) -> Request:
    model = body.get("model")
    if not isinstance(model, str) or not model:
        raise ClientError("`model` is required: GET /v1/models lists the names.", param="model")
    stream = _optional(body, "stream", bool, "true or false") or False
    options = _optional(body, "stream_options", dict, "an object") or {}
    limits = [_count(body, name) for name in LENGTH_FIELDS]
    media: list[Input] = []
    spec = ENDPOINTS[endpoint]
    if spec.is_chat:
        prompt: str | list[Any] = _chat_text(body, media)
        _optional(body, "chat_template_kwargs", dict, "an object")
        _optional(body, "enable_thinking", bool, "true or false")
        _with_one_switch(body)
    else:
        prompt = _plain_prompt(body, spec.prompt_field)
    return Request(
        endpoint=endpoint,
        body=body,
        size_bytes=size_bytes,
        model=model,
        stream=stream and spec.generates,
        wants_usage=bool(options.get("include_usage")),
        max_tokens=limits[0] if limits[0] is not None else limits[1],
        choices=_count(body, "n") or 1,
        text=prompt if isinstance(prompt, str) else json_text(prompt),
        media=media,
        batched=isinstance(prompt, list),
    )


def _optional(body: dict[str, Any], name: str, kind: type, description: str) -> Any:
    value = body.get(name)
    if value is not None and type(value) is not kind:
        raise ClientError(f"`{name}` must be {description}.", param=name)
    return value


def _count(body: dict[str, Any], name: str) -> int | None:
    value = body.get(name)
    if value is None:
        return None
    if type(value) not in (int, float) or value != int(value) or not 0 <= value < _COUNT_LIMIT:
        raise ClientError(f"`{name}` must be a whole number from 0 to {_COUNT_LIMIT - 1}.", param=name)
    return int(value)


def _chat_text(body: dict[str, Any], media: list[Input]) -> str:
    messages = body.get("messages")
    if not isinstance(messages, list) or not messages:
        raise ClientError("`messages` must be a list of at least one message.", param="messages")
    pieces = [json_text(body["tools"])] if body.get("tools") else []
    for index, message in enumerate(messages):
        if not isinstance(message, dict) or not isinstance(message.get("role"), str):
            raise ClientError(f"`messages[{index}]` must be an object with a `role`.", param="messages")
        content = message.get("content")
        if isinstance(content, str):
            pieces.append(content)
        elif isinstance(content, list):
            for part in content:
                if not isinstance(part, dict):
                    raise ClientError(f"Each part of `messages[{index}].content` must be an object.", param="messages")
                if kind := MEDIA_PARTS.get(str(part.get("type"))):
                    media.append(kind)
                elif isinstance(part.get("text"), str):
                    pieces.append(part["text"])
        elif content is not None:
            raise ClientError(f"`messages[{index}].content` must be a string or a list of parts.", param="messages")
        if message.get("tool_calls"):
            pieces.append(json_text(message["tool_calls"]))
        mirror_reasoning(message)
    return "\n".join(pieces)


def _plain_prompt(body: dict[str, Any], name: str) -> str | list[Any]:
    value = body.get(name)
    if isinstance(value, str) or (isinstance(value, list) and value):
        return value
    raise ClientError(f"`{name}` must be a string, or a list of strings or token ids.", param=name)


def _thinking(body: Mapping[str, Any]) -> Any:
    """Clients spell the switch three ways. None if it is not set."""
    arguments, effort = body.get("chat_template_kwargs"), body.get("reasoning_effort")
    if isinstance(arguments, dict) and "enable_thinking" in arguments:
        return arguments["enable_thinking"]
    if body.get("enable_thinking") is not None:
        return body["enable_thinking"]
    return None if effort is None else effort != "none"


def _with_one_switch(body: dict[str, Any]) -> dict[str, Any]:
    """Sets the spelling that backends read: `chat_template_kwargs.enable_thinking`."""
    thinking, arguments = _thinking(body), body.get("chat_template_kwargs") or {}
    if thinking is not None and isinstance(arguments, dict):
        body["chat_template_kwargs"] = arguments | {"enable_thinking": thinking}
    return body
