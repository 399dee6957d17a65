"""A client's request, with the few facts that routing needs. Everything else passes through unread."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any, Literal

import msgspec

from gateway.errors import ClientError
from gateway.wire.endpoints import ENDPOINTS, Endpoint
from gateway.wire.json_text import MALFORMED, json_text
from gateway.wire.reasoning import mirror_reasoning, normalize_thinking_switch
from gateway.wire.rerank import read_rerank_request
from gateway.wire.token_floor import TokenFloor
from gateway.wire.tokenize import check_tokenize_request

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
# An engine that lacks these fields goes without them. No request is refused because of them.
LENGTH_HINTS = ("ignore_eos", "min_tokens")

_MAX_COUNT = 2**31 - 1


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
    text: str  # The prompt's text is joined in the order in which an engine would read it.
    media: list[Input]  # Each media part has one entry.
    batched: bool  # A batched prompt is a list, so `text` is not one prompt.
    # Each earlier reply in a chat has an entry, which is the length of the `text` that it answered.
    turn_ends: Sequence[int]

    @property
    def generates(self) -> bool:
        """Whether the engine decodes tokens for it. An embedding, for one, is all prefill."""
        return ENDPOINTS[self.endpoint].generates

    @property
    def runs_model(self) -> bool:
        return ENDPOINTS[self.endpoint].runs_model

    @property
    def is_chat(self) -> bool:
        return ENDPOINTS[self.endpoint].is_chat

    @cached_property
    def token_floor(self) -> TokenFloor:
        return TokenFloor(self.text)

    @property
    def fewest_tokens(self) -> int:
        """It reads the whole prompt. To compare it with a limit, `token_floor.exceeds` is much cheaper."""
        return self.token_floor.total()


@dataclass(slots=True)
class _PromptContent:
    text: str
    media: list[Input]
    batched: bool
    turn_ends: Sequence[int] = ()


def decode_object(raw: bytes) -> dict[str, Any]:
    try:
        body = msgspec.json.decode(raw.removeprefix(codecs.BOM_UTF8))
    except MALFORMED as error:
        raise ClientError(f"The request body is not valid JSON: {error}") from None
    if not isinstance(body, dict):
        raise ClientError("The request body must be a JSON object.")
    return body


def parse_request(endpoint: Endpoint, body: dict[str, Any], size_bytes: int) -> Request:
    """Checks the fields that the gateway reads. In a chat, it adds to `body` the spellings that backends read."""
    spec = ENDPOINTS[endpoint]
    model = body.get("model")
    if not isinstance(model, str) or not model:
        raise ClientError("`model` is required: GET /v1/models lists the names.", param="model")
    stream = _optional(body, "stream", bool, "true or false")
    stream_options = _optional(body, "stream_options", dict, "an object") or {}
    max_tokens = _length_limit(body)
    prompt = _read_prompt(endpoint, body)
    if spec.is_chat:
        _optional(body, "chat_template_kwargs", dict, "an object")
        _optional(body, "enable_thinking", bool, "true or false")
        normalize_thinking_switch(body)
    return Request(
        endpoint=endpoint,
        body=body,
        size_bytes=size_bytes,
        model=model,
        stream=bool(stream) and spec.generates,
        wants_usage=bool(stream_options.get("include_usage")),
        max_tokens=max_tokens,
        choices=_count(body, "n") or 1,
        text=prompt.text,
        media=prompt.media,
        batched=prompt.batched,
        turn_ends=prompt.turn_ends,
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
    is_whole = type(value) in (int, float) and value == int(value)
    if not is_whole or not 0 <= value <= _MAX_COUNT:
        raise ClientError(f"`{name}` must be a whole number from 0 to {_MAX_COUNT}.", param=name)
    return int(value)


def _length_limit(body: dict[str, Any]) -> int | None:
    """Both names are checked, and the newer one wins."""
    newer = _count(body, "max_completion_tokens")
    older = _count(body, "max_tokens")
    return older if newer is None else newer


def _read_prompt(endpoint: Endpoint, body: dict[str, Any]) -> _PromptContent:
    match endpoint:
        case "chat/completions":
            return _read_messages(body)
        case "completions":
            return _read_plain_prompt(body, "prompt")
        case "embeddings" if "messages" in body and body.get("input") is None:  # This is how vLLM embeds pictures.
            return replace(_read_messages(body), turn_ends=())
        case "embeddings":
            return _read_plain_prompt(body, "input")
        case "rerank":
            return _PromptContent("\n".join(read_rerank_request(body)), media=[], batched=True)
        case "tokenize":
            check_tokenize_request(body)
            if "messages" in body:
                _read_messages(body)
            return _PromptContent("", media=[], batched=False)  # The model reads none of it, so no context limits it.


def _read_messages(body: dict[str, Any]) -> _PromptContent:
    messages = body.get("messages")
    if not isinstance(messages, list) or not messages:
        raise ClientError("`messages` must be a list of at least one message.", param="messages")
    texts: list[str] = []
    media: list[Input] = []
    texts_before_replies = []
    if body.get("tools"):
        texts.append(json_text(body["tools"]))
    for index, message in enumerate(messages):
        if not isinstance(message, dict) or not isinstance(message.get("role"), str):
            raise ClientError(f"`messages[{index}]` must be an object with a `role`.", param="messages")
        if message["role"] == "assistant" and texts:
            texts_before_replies.append(len(texts))
        content = message.get("content")
        if isinstance(content, str):
            texts.append(content)
        elif isinstance(content, list):
            _collect_parts(content, index, texts, media)
        elif content is not None:
            raise ClientError(f"`messages[{index}].content` must be a string or a list of parts.", param="messages")
        if message.get("tool_calls"):
            texts.append(json_text(message["tool_calls"]))
        mirror_reasoning(message)
    lengths_so_far = list(accumulate(map(len, texts)))
    turn_ends = [lengths_so_far[count - 1] + count - 1 for count in texts_before_replies]  # The newlines count too.
    return _PromptContent("\n".join(texts), media, batched=False, turn_ends=turn_ends)


def _collect_parts(parts: list[Any], message_index: int, texts: list[str], media: list[Input]) -> None:
    """Adds each part to `texts` or to `media`. A part of an unknown type is left for the engine to judge."""
    for part in parts:
        if not isinstance(part, dict):
            raise ClientError(f"Each part of `messages[{message_index}].content` must be an object.", param="messages")
        kind = MEDIA_PARTS.get(str(part.get("type")))
        if kind:
            media.append(kind)
        elif isinstance(part.get("text"), str):
            texts.append(part["text"])


def _read_plain_prompt(body: dict[str, Any], name: str) -> _PromptContent:
    value = body.get(name)
    if isinstance(value, str):
        return _PromptContent(value, media=[], batched=False)
    if isinstance(value, list) and value:
        return _PromptContent(json_text(value), media=[], batched=True)
    raise ClientError(f"`{name}` must be a string, or a list of strings or token ids.", param=name)
