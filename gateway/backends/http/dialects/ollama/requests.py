"""Puts OpenAI's requests in the terms of Ollama's /api/chat, /api/generate and /api/embed."""

from typing import Any

import msgspec
from msgspec import Struct

from gateway.errors import ClientError, Unfit
from gateway.wire.json_text import MALFORMED
from gateway.wire.reasoning import thinking_switch

JsonObject = dict[str, Any]

# Each of these request fields sets the option beside it.
_OPTIONS = {
    "max_tokens": "num_predict",
    "temperature": "temperature",
    "top_p": "top_p",
    "top_k": "top_k",
    "min_p": "min_p",
    "typical_p": "typical_p",
    "seed": "seed",
    "presence_penalty": "presence_penalty",
    "frequency_penalty": "frequency_penalty",
    "repetition_penalty": "repeat_penalty",
    "repeat_penalty": "repeat_penalty",
    "stop": "stop",
}
_THINKING_LEVELS = {"minimal": "low", "low": "low", "medium": "medium", "high": "high", "xhigh": "high"}


class _Function(Struct):
    name: str
    arguments: str | JsonObject | None = None


class _ToolCall(Struct):
    function: _Function
    id: str | None = None


class _Message(Struct):
    role: str
    content: str | list[JsonObject] | None = None
    reasoning: str | None = None
    tool_calls: list[_ToolCall] | None = None
    tool_call_id: str | None = None
    name: str | None = None


def chat_request(body: JsonObject, *, can_think: bool, has_thinking_levels: bool) -> JsonObject:
    request = _generation(body) | {"messages": _messages(body["messages"])}
    request |= _given(body, "tools", "logprobs", "top_logprobs")
    thinking = thinking_switch(body)
    if can_think and thinking is not None:
        level = _THINKING_LEVELS.get(str(body.get("reasoning_effort"))) if has_thinking_levels else None
        request["think"] = level if thinking and level else bool(thinking)
    return request


def completion_request(body: JsonObject) -> JsonObject:
    """`raw` keeps the chat template off the prompt. Only a `suffix` needs the template, which places it."""
    if not isinstance(body["prompt"], str):
        raise Unfit("The backend takes one prompt, as a string.", param="prompt")
    if body.get("logprobs") is not None:
        raise Unfit("The backend supports `logprobs` only in chats.", param="logprobs")
    return _generation(body) | {"raw": not body.get("suffix")} | _given(body, "prompt", "suffix")


def embedding_request(body: JsonObject) -> JsonObject:
    texts = [body["input"]] if isinstance(body["input"], str) else body["input"]
    if not all(isinstance(text, str) for text in texts):
        raise Unfit("The backend embeds only strings.", param="input")
    return _given(body, "model", "dimensions", "keep_alive", "options") | {"input": texts, "truncate": False}


def _generation(body: JsonObject) -> JsonObject:
    """Without `truncate`, a long prompt is refused. Without `shift`, a reply ends where the context is full."""
    request = _given(body, "model", "keep_alive") | {"options": _options(body), "stream": bool(body.get("stream"))}
    match body.get("response_format"):
        case {"type": "json_schema", "json_schema": {"schema": schema}}:
            request["format"] = schema
        case {"type": "json_object" | "json_schema"}:
            request["format"] = "json"
        case None | {"type": "text"}:
            pass
        case _:
            raise Unfit("The backend does not support this `response_format`.", param="response_format")
    return request | {"truncate": False, "shift": False}


def _options(body: JsonObject) -> JsonObject:
    """Ollama's own `options`, such as `num_ctx`, pass through."""
    own = body.get("options") or {}
    if not isinstance(own, dict):
        raise ClientError("`options` must be an object.", param="options")
    options = own | {option: body[name] for name, option in _OPTIONS.items() if body.get(name) is not None}
    if isinstance(options.get("stop"), str):
        options["stop"] = [options["stop"]]
    if options.get("num_predict") == 0:  # Ollama would read that as no limit.
        raise Unfit("The backend needs a `max_tokens` of at least 1.", param="max_tokens")
    return options


def _messages(given: list[JsonObject]) -> list[JsonObject]:
    try:
        messages = msgspec.convert(given, list[_Message])
    except msgspec.ValidationError as error:
        raise ClientError(f"`messages` is not valid: {error}", param="messages") from None
    called = {call.id: call.function.name for message in messages for call in message.tool_calls or ()}
    restated = []
    for message in messages:
        fields = {
            "role": "system" if message.role == "developer" else message.role,
            **_content(message.content),
            "thinking": message.reasoning,
            "tool_calls": [_tool_call(call) for call in message.tool_calls or ()],
        }
        if message.role == "tool":
            fields |= {
                "tool_call_id": message.tool_call_id,
                "tool_name": called.get(message.tool_call_id, message.name),
            }
        restated.append({name: value for name, value in fields.items() if value or name == "content"})
    return restated


def _content(content: str | list[JsonObject] | None) -> JsonObject:
    if not isinstance(content, list):
        return {"content": content or ""}
    texts = []
    images = []
    for part in content:
        match part:
            case {"type": "text", "text": str(text)} | {"type": "refusal", "refusal": str(text)}:
                texts.append(text)
            case {"type": "image_url", "image_url": {"url": str(url)} | str(url)} if _is_inline(url):
                images.append(url.partition(",")[2])
            case _:
                raise Unfit("The backend takes only text, and images as base64 data URLs.", param="messages")
    return {"content": "\n".join(texts), "images": images}


def _is_inline(url: str) -> bool:
    return url.startswith("data:") and url[: url.find(",")].endswith(";base64")


def _tool_call(call: _ToolCall) -> JsonObject:
    arguments = call.function.arguments or {}
    if isinstance(arguments, str):
        try:
            arguments = msgspec.json.decode(arguments, type=JsonObject)
        except MALFORMED:
            raise Unfit(
                "The backend needs each tool call's `arguments` to be a JSON object.", param="messages"
            ) from None
    return {"id": call.id, "function": {"name": call.function.name, "arguments": arguments}}


def _given(body: JsonObject, *names: str) -> JsonObject:
    return {name: body[name] for name in names if body.get(name) is not None}
