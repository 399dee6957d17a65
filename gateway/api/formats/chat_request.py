"""Builds a chat request from another API's."""

import re
from collections.abc import Collection, Iterable
from typing import Any, TypeVar

import msgspec

from gateway.errors import ClientError

Part = dict[str, Any]
_Shape = TypeVar("_Shape", bound=msgspec.Struct)
_SET_BY_TRANSLATION = ("messages", "n", "stream_options")


def validate(body: dict[str, Any], shape: type[_Shape]) -> _Shape:
    try:
        return msgspec.convert(body, shape)
    except msgspec.ValidationError as error:
        problem, found, path = str(error).rpartition(" - at `$.")
        if not found:
            raise ClientError(f"The request is not valid: {error}.") from None
        path = path.removesuffix("`")
        problem = re.sub(r"^Invalid (enum )?value (.*)", r"\2 is not supported", problem[:200])
        raise ClientError(f"`{path}`: {problem}.", param=path) from None


def chat_body(
    body: dict[str, Any], request: msgspec.Struct, ignored: Collection[str], fields: dict[str, Any]
) -> dict[str, Any]:
    """`fields` that are set, over whatever the client's API does not define: an engine's own options pass through."""
    known = {*request.__struct_fields__, *ignored, *_SET_BY_TRANSLATION}
    chat = {name: value for name, value in body.items() if name not in known} | without_nulls(**fields)
    if chat.get("stream"):
        chat["stream_options"] = {"include_usage": True}
    if not chat.get("tools"):  # engines refuse a choice among no tools
        for name in ("tools", "tool_choice", "parallel_tool_calls"):
            chat.pop(name, None)
    return chat


def without_nulls(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def text_part(text: str) -> Part:
    return {"type": "text", "text": text}


def function(name: str, **definition: Any) -> dict[str, Any]:
    """A tool, the choice of one, or a call of one."""
    return {"type": "function", "function": without_nulls(name=name, **definition)}


def json_schema_format(name: str, schema: dict[str, Any], **options: Any) -> dict[str, Any]:
    return {"type": "json_schema", "json_schema": without_nulls(name=name, schema=schema, **options)}


class Conversation:
    """Messages in the order that chat templates demand: one system message, first; no two turns of one role in a row;
    and tool results straight after their calls, as text."""

    def __init__(self) -> None:
        self._messages: list[dict[str, Any]] = []

    def say(self, role: str, parts: Iterable[Part]) -> None:
        """A late system message stays in place as the user's. Moving it to the top would void the prefix cache."""
        if role == "system" and self._messages and self._messages[-1]["role"] != "system":
            role = "user"
        for part in parts:
            self._turn(role)["content"].append(part)

    def think(self, text: str) -> None:
        if text:
            self._turn("assistant").setdefault("reasoning", []).append(text)

    def call(self, call_id: str, name: str, arguments: str) -> None:
        call = {"id": call_id, **function(name, arguments=arguments)}
        self._turn("assistant").setdefault("tool_calls", []).append(call)

    def result(self, call_id: str, parts: list[Part]) -> None:
        """Its images follow in a user message."""
        at = len(self._messages)
        match self._messages[-2:]:
            case [{"role": "tool"} | {"tool_calls": _}, {"role": "user"}]:
                at -= 1
        text = [part for part in parts if part["type"] == "text"]
        self._messages.insert(at, {"role": "tool", "tool_call_id": call_id, "content": text})
        self.say("user", (part for part in parts if part["type"] != "text"))

    def messages(self) -> list[dict[str, Any]]:
        return [_settled(message) for message in self._messages]

    def _turn(self, role: str) -> dict[str, Any]:
        if not self._messages or self._messages[-1]["role"] != role:
            self._messages.append({"role": role, "content": []})
        return self._messages[-1]


def _settled(message: dict[str, Any]) -> dict[str, Any]:
    """Text alone becomes a string, which every engine takes."""
    settled = dict(message)
    if all(part["type"] == "text" for part in message["content"]):
        text = "\n\n".join(part["text"] for part in message["content"])
        settled["content"] = text or (None if "tool_calls" in message else "")
    if "reasoning" in message:
        settled["reasoning"] = "\n\n".join(message["reasoning"])
    return settled
