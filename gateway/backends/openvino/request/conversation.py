"""Turns OpenAI's chat messages into the strict form that chat templates take."""

import json
from typing import Any, Literal, NamedTuple

from gateway.errors import ClientError, Unfit

_MEDIA_KINDS: dict[str, Literal["image", "video"]] = {"image_url": "image", "video_url": "video"}


class MediaPart(NamedTuple):
    kind: Literal["image", "video"]
    url: str


def media_tag(kind: str, index: int) -> str:
    return f"<ov_genai_{kind}_{index}>"


def read_conversation(messages: list[dict[str, Any]]) -> tuple[list[dict[str, Any]], list[MediaPart]]:
    """Each content becomes one string, with OpenVINO's tags where media belong. All instructions come first, as one."""
    instructions, turns = [], []
    media: list[MediaPart] = []
    for message in messages:
        role = message["role"]
        if role in ("system", "developer"):
            instructions.append(_content(message.get("content"), None))
        elif role in ("user", "assistant", "tool"):
            turn = {key: message[key] for key in ("role", "name", "tool_call_id") if message.get(key)}
            turn["content"] = _content(message.get("content"), media)
            if reasoning := message.get("reasoning_content") or message.get("reasoning"):
                turn["reasoning_content"] = str(reasoning)
            if message.get("tool_calls"):
                turn["tool_calls"] = _tool_calls(message["tool_calls"])
            turns.append(turn)
        else:
            raise ClientError("A `role` must be system, developer, user, assistant or tool.", param="messages")
    system = [{"role": "system", "content": "\n\n".join(instructions)}] if instructions else []
    return system + turns, media


def _content(content: str | list[dict[str, Any]] | None, media: list[MediaPart] | None) -> str:
    if not isinstance(content, list):
        return content or ""
    text, after_text = "", False
    for part in content:
        name = str(part.get("type"))
        value = part.get(name)
        if name in ("text", "refusal"):
            if not isinstance(value, str):
                raise ClientError(f"A `{name}` part needs a string in `{name}`.", param="messages")
            text += "\n" * after_text + value
        elif kind := _MEDIA_KINDS.get(name):
            url = value.get("url") if isinstance(value, dict) else value
            if not isinstance(url, str):
                raise ClientError(f"An `{name}` part needs a string in `{name}.url`.", param="messages")
            if media is None:
                raise ClientError("A system message can hold only text.", param="messages")
            text += media_tag(kind, sum(earlier.kind == kind for earlier in media))
            media.append(MediaPart(kind, url))
        else:
            raise Unfit(
                f"The engine takes `text`, `image_url` and `video_url` parts, not `{name[:40]}`.", param="messages"
            )
        after_text = name not in _MEDIA_KINDS
    return text


def _tool_calls(calls: Any) -> list[dict[str, Any]]:
    try:
        return [
            {
                "id": call.get("id", ""),
                "type": "function",
                "function": {"name": call["function"]["name"], "arguments": _arguments(call["function"])},
            }
            for call in calls
        ]
    except (AttributeError, KeyError, TypeError, ValueError, RecursionError):
        message = "Each of `tool_calls` needs a `function` with a `name`, and `arguments` that are a JSON object."
        raise ClientError(message, param="messages") from None


def _arguments(function: dict[str, Any]) -> dict[str, Any]:
    arguments = function.get("arguments") or {}
    return {**(json.loads(arguments) if isinstance(arguments, str) else arguments)}
