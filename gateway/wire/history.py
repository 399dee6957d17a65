"""Mends a chat's history, which an agent sends again on every turn: what an engine refuses once would end the session.

A function here changes a message only by replacing it or its fields, and keeps the messages in their places.
"""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from gateway.wire.json_text import MALFORMED, json_text

Message = dict[str, Any]
Part = dict[str, Any]  # A part is one entry in a message's list of content.


class _AnyObject(msgspec.Struct, gc=False):
    """Decoding into this checks the JSON, and builds none of its values."""


_check_object = msgspec.json.Decoder(_AnyObject).decode


def is_json_object(text: str) -> bool:
    try:
        _check_object(text)
    except MALFORMED:
        return False
    return True


def mend_tool_arguments(tool_calls: Any) -> bool:
    """Engines parse earlier calls' arguments, and refuse those that were cut off. Returns whether it changed any."""
    has_changed = False
    for call in tool_calls if isinstance(tool_calls, list) else ():
        function = call.get("function") if isinstance(call, dict) else None
        arguments = function.get("arguments") if isinstance(function, dict) else None
        if isinstance(arguments, str) and not is_json_object(arguments):
            call["function"]["arguments"] = json_text({"unparsed_arguments": arguments}) if arguments.strip() else "{}"
            has_changed = True
    return has_changed


def newest_user_parts(messages: Sequence[Message]) -> Sequence[Part]:
    """The parts of what the user has just said. All other parts are history, or came from a tool.

    A chat's tool results hold only text, so clients put a tool's pictures in a user message straight after them.
    """
    for index in reversed(range(len(messages))):
        message = messages[index]
        if message["role"] == "user":
            follows_a_tool = index > 0 and messages[index - 1]["role"] == "tool"
            content = message.get("content")
            return content if isinstance(content, list) and not follows_a_tool else ()
        if message["role"] == "tool":
            break
    return ()


def parts_of(messages: Sequence[Message]) -> list[Part]:
    return [part for message in messages if isinstance(message.get("content"), list) for part in message["content"]]


def note_for(kind: str) -> str:
    return f"[The {kind} that was here is left out: this model cannot take it.]"


def with_notes(messages: Sequence[Message], parts: Sequence[Part], name_of: Callable[[Part], str]) -> list[Message]:
    """A copy in which each of these parts is a note, so that the model knows what it was not shown."""
    left_out = set(map(id, parts))

    def shown(part: Part) -> Part:
        if id(part) not in left_out:
            return part
        return {"type": "text", "text": note_for(name_of(part))}

    return [
        message | {"content": [shown(part) for part in message["content"]]}
        if isinstance(message.get("content"), list)
        else message
        for message in messages
    ]
