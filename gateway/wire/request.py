"""A client's request, with the few facts that routing needs. Everything else passes through unread."""

import codecs
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Any, Literal

import msgspec

from gateway.errors import ClientError
from gateway.wire.adjustments import Adjustment
from gateway.wire.endpoints import ENDPOINTS, Endpoint
from gateway.wire.history import Part, mend_tool_arguments, newest_user_parts, parts_of
from gateway.wire.json_text import MALFORMED, json_text
from gateway.wire.reasoning import HostedThinking, mirror_reasoning, normalize_thinking_switch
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
NO_LIMIT = _MAX_COUNT
_UNLIMITED = (-1, -2)  # llama-server, LM Studio and Ollama take these for "no limit" and "until the context is full".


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
    adjusted: set[Adjustment] = field(default_factory=set)  # These changes hold for every target.
    # The parts that the user has just added. A translation sets them, because it merges turns that tell them apart.
    new_parts: Sequence[Part] | None = None
    thinking: HostedThinking | None = None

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
    def old_parts(self) -> list[Part]:
        """The parts of a chat that are history or came from a tool. A target may go without those it cannot take."""
        if not self.is_chat:
            return []
        new = set(map(id, self._new_parts()))
        return [part for part in parts_of(self.body["messages"]) if id(part) not in new]

    @cached_property
    def new_media(self) -> set[Input]:
        """The kinds of media that a target must take."""
        if not self.is_chat:
            return set(self.media)
        return {kind for part in self._new_parts() if (kind := MEDIA_PARTS.get(str(part.get("type"))))}

    @cached_property
    def earlier_call_ids(self) -> set[str]:
        messages = self.body["messages"] if self.is_chat else ()
        return {str(message["tool_call_id"]) for message in messages if "tool_call_id" in message}

    def _new_parts(self) -> Sequence[Part]:
        return newest_user_parts(self.body["messages"]) if self.new_parts is None else self.new_parts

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
    has_mended_calls: bool = False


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
    max_tokens = length_limit(body)
    prompt = _read_prompt(endpoint, body)
    if spec.is_chat or (endpoint == "tokenize" and "messages" in body):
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
        max_tokens=None if max_tokens == NO_LIMIT else max_tokens,
        choices=_count(body, "n") or 1,
        text=prompt.text,
        media=prompt.media,
        batched=prompt.batched,
        turn_ends=prompt.turn_ends,
        adjusted={"tool_arguments"} if prompt.has_mended_calls else set(),
    )


def _optional(body: dict[str, Any], name: str, kind: type, description: str) -> Any:
    value = body.get(name)
    if value is not None and type(value) is not kind:
        raise ClientError(f"`{name}` must be {description}.", param=name)
    return value


def _count(body: Mapping[str, Any], name: str) -> int | None:
    value = body.get(name)
    if value is None:
        return None
    is_whole = type(value) in (int, float) and value == int(value)
    if not is_whole or not 0 <= value <= _MAX_COUNT:
        raise ClientError(f"`{name}` must be a whole number from 0 to {_MAX_COUNT}.", param=name)
    return int(value)


def length_limit(body: Mapping[str, Any]) -> int | None:
    """Both names are checked, and the newer one wins. Each way to ask for no limit gives NO_LIMIT."""
    newer = _limit(body, "max_completion_tokens")
    older = _limit(body, "max_tokens")
    return older if newer is None else newer


def _limit(body: Mapping[str, Any], name: str) -> int | None:
    value = body.get(name)
    if type(value) in (int, float) and (value in _UNLIMITED or body[name] >= NO_LIMIT):
        return NO_LIMIT
    return _count(body, name)


def drop_empty_tools(body: dict[str, Any]) -> None:
    """Engines refuse a choice among no tools."""
    if not body.get("tools"):
        for name in ("tools", "tool_choice", "parallel_tool_calls"):
            body.pop(name, None)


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
    has_mended_calls = False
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
            has_mended_calls |= mend_tool_arguments(message["tool_calls"])
            texts.append(json_text(message["tool_calls"]))
        mirror_reasoning(message)
    lengths_so_far = list(accumulate(map(len, texts)))
    turn_ends = [lengths_so_far[count - 1] + count - 1 for count in texts_before_replies]  # The newlines count too.
    return _PromptContent(
        "\n".join(texts), media, batched=False, turn_ends=turn_ends, has_mended_calls=has_mended_calls
    )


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
