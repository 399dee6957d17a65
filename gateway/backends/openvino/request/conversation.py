"""Turns OpenAI's chat messages into the strict form that chat templates take."""

import json
from dataclasses import dataclass
from typing import Any, Literal

from gateway.errors import ClientError, Unfit

MediaKind = Literal["image", "video"]
TemplateMessage = dict[str, Any]  # A chat template reads messages in this form.

_MEDIA_KINDS: dict[str, MediaKind] = {"image_url": "image", "video_url": "video"}
_TEXT_PARTS = ("text", "refusal")


@dataclass(frozen=True)
class MediaPart:
    kind: MediaKind
    url: str


@dataclass(frozen=True)
class TemplateInput:
    messages: list[TemplateMessage]
    media: list[MediaPart]  # The parts are in the order of their tags in `messages`.


def media_tag(kind: MediaKind, index: int) -> str:
    """The text that OpenVINO replaces with an image or a video. Each kind is numbered from 0."""
    return f"<ov_genai_{kind}_{index}>"


def read_conversation(messages: list[dict[str, Any]]) -> TemplateInput:
    """Each content becomes one string, with tags where media belong. All instructions come first, as one message."""
    instructions = []
    turns = []
    media: list[MediaPart] = []
    for message in messages:
        role = message["role"]
        if role in ("system", "developer"):
            instructions.append(_content(message.get("content"), media=None))
        elif role in ("user", "assistant", "tool"):
            turns.append(_turn(message, media))
        else:
            raise ClientError("A `role` must be system, developer, user, assistant or tool.", param="messages")
    if instructions:
        turns.insert(0, {"role": "system", "content": "\n\n".join(instructions)})
    return TemplateInput(turns, media)


def _turn(message: dict[str, Any], media: list[MediaPart]) -> TemplateMessage:
    turn = {key: message[key] for key in ("role", "name", "tool_call_id") if message.get(key)}
    turn["content"] = _content(message.get("content"), media)
    reasoning = message.get("reasoning_content") or message.get("reasoning")
    if reasoning:
        turn["reasoning_content"] = str(reasoning)
    if message.get("tool_calls"):
        turn["tool_calls"] = _tool_calls(message["tool_calls"])
    return turn


def _content(content: str | list[dict[str, Any]] | None, media: list[MediaPart] | None) -> str:
    """Appends the content's images and videos to `media`, which is None for a message that may have none."""
    if not isinstance(content, list):
        return content or ""
    pieces = []
    follows_text = False
    for part in content:
        part_type = str(part.get("type"))
        if part_type in _TEXT_PARTS:
            if follows_text:
                pieces.append("\n")
            pieces.append(_text_of(part, part_type))
            follows_text = True
        else:
            item = _media_of(part, part_type)
            if media is None:
                raise ClientError("A system message can hold only text.", param="messages")
            index = sum(earlier.kind == item.kind for earlier in media)
            pieces.append(media_tag(item.kind, index))
            media.append(item)
            follows_text = False
    return "".join(pieces)


def _text_of(part: dict[str, Any], part_type: str) -> str:
    text = part.get(part_type)
    if not isinstance(text, str):
        raise ClientError(f"A `{part_type}` part needs a string in `{part_type}`.", param="messages")
    return text


def _media_of(part: dict[str, Any], part_type: str) -> MediaPart:
    if part_type not in _MEDIA_KINDS:
        message = f"The engine takes `text`, `image_url` and `video_url` parts, not `{part_type[:40]}`."
        raise Unfit(message, param="messages")
    match part.get(part_type):
        case str(url) | {"url": str(url)}:
            return MediaPart(_MEDIA_KINDS[part_type], url)
    raise ClientError(f"An `{part_type}` part needs a string in `{part_type}.url`.", param="messages")


def _tool_calls(calls: Any) -> list[dict[str, Any]]:
    try:
        return [_tool_call(call) for call in calls]
    except (AttributeError, KeyError, TypeError, ValueError, RecursionError):
        message = "Each of `tool_calls` needs a `function` with a `name`, and `arguments` that are a JSON object."
        raise ClientError(message, param="messages") from None


def _tool_call(call: Any) -> dict[str, Any]:
    """Clients send the arguments as JSON text, but templates iterate over them."""
    function = call["function"]
    arguments = function.get("arguments") or {}
    if isinstance(arguments, str):
        arguments = json.loads(arguments)
    if not isinstance(arguments, dict):
        raise TypeError("the arguments are not an object")
    return {
        "id": call.get("id", ""),
        "type": "function",
        "function": {"name": function["name"], "arguments": arguments},
    }
