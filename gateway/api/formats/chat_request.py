"""Builds a chat request from another API's."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import msgspec

from gateway.errors import MAX_QUOTED_CHARS, ClientError
from gateway.wire.adjustments import Adjustment
from gateway.wire.history import Part
from gateway.wire.reasoning import HostedThinking, SignedBlock
from gateway.wire.request import drop_empty_tools

_Shape = TypeVar("_Shape", bound=msgspec.Struct)
_MAX_PROBLEM_CHARS = 200
_SET_BY_TRANSLATION = ("messages", "n", "stream_options")
_PARAGRAPH_BREAK = "\n\n"


class Translated(NamedTuple):
    """A chat request, and what its body cannot say. `Request` describes the fields."""

    body: dict[str, Any]
    adjusted: set[Adjustment]
    new_parts: list[Part]
    thinking: HostedThinking


def forced_tool_is_missing(kind: str) -> ClientError:
    message = f"`tool_choice` demands `{kind[:MAX_QUOTED_CHARS]}`, but the gateway has no hosted or built-in tools."
    return ClientError(message, param="tool_choice", code="unsupported_value")


def validate(body: dict[str, Any], shape: type[_Shape]) -> _Shape:
    try:
        return msgspec.convert(body, shape)
    except msgspec.ValidationError as error:
        raise _naming_the_field(error) from None


def _naming_the_field(error: msgspec.ValidationError) -> ClientError:
    """msgspec's message reads "PROBLEM - at `$.PATH`", and has no path for a problem at the top level."""
    problem, has_path, path = str(error).rpartition(" - at `$.")
    if not has_path:
        return ClientError(f"The request is not valid: {error}.")
    path = path.removesuffix("`")
    problem = re.sub(r"^Invalid (enum )?value (.*)", r"\2 is not supported", problem[:_MAX_PROBLEM_CHARS])
    return ClientError(f"`{path}`: {problem}.", param=path)


def chat_body(
    body: dict[str, Any], request: msgspec.Struct, ignored: Collection[str], translated: dict[str, Any]
) -> dict[str, Any]:
    """Joins the translated fields to those that the client's API does not define, which are an engine's own options."""
    defined = {*request.__struct_fields__, *ignored, *_SET_BY_TRANSLATION}
    chat = {name: value for name, value in body.items() if name not in defined}
    chat |= without_nulls(**translated)
    if chat.get("stream"):
        chat["stream_options"] = {"include_usage": True}
    drop_empty_tools(chat)
    return chat


def without_nulls(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def text_part(text: str) -> Part:
    return {"type": "text", "text": text}


def function(name: str, **definition: Any) -> dict[str, Any]:
    """Chat gives this one shape to a tool, to the choice of one, and to a call of one."""
    return {"type": "function", "function": without_nulls(name=name, **definition)}


def json_schema_format(name: str, schema: dict[str, Any], **options: Any) -> dict[str, Any]:
    return {"type": "json_schema", "json_schema": without_nulls(name=name, schema=schema, **options)}


@dataclass(slots=True)
class _DraftMessage:
    """A chat message that may still grow."""

    role: str
    parts: list[Part] = field(default_factory=list)
    reasoning: list[str] = field(default_factory=list)
    signed: list[SignedBlock] = field(default_factory=list)
    tool_calls: list[dict[str, Any]] = field(default_factory=list)
    tool_call_id: str | None = None

    def to_chat(self) -> dict[str, Any]:
        message: dict[str, Any] = {"role": self.role, "content": self._content()}
        if self.reasoning:
            message["reasoning"] = _PARAGRAPH_BREAK.join(self.reasoning)
        if self.tool_calls:
            message["tool_calls"] = self.tool_calls
        if self.tool_call_id is not None:
            message["tool_call_id"] = self.tool_call_id
        return message

    def _content(self) -> str | list[Part] | None:
        """Text alone becomes a string, which every engine takes."""
        if any(part["type"] != "text" for part in self.parts):
            return self.parts
        text = _PARAGRAPH_BREAK.join(part["text"] for part in self.parts)
        if self.tool_calls and not text:
            return None
        return text


class ChatBuilder:
    """Collects messages in the order that chat templates demand.

    There is at most one system message, and it is first. No two turns in a row have the same role. Tool results come
    straight after their calls, and hold only text.
    """

    def __init__(self) -> None:
        self.new_parts: list[Part] = []  # The user's last turn has these, unless tools have run since.
        self._drafts: list[_DraftMessage] = []

    def begin_user_turn(self) -> None:
        self.new_parts = []

    def add_content(self, role: str, parts: list[Part]) -> None:
        """A late system message stays in place as the user's. Moving it to the top would void the prefix cache."""
        if role == "user":
            self.new_parts += parts
        elif role == "system" and self._drafts and self._drafts[-1].role != "system":
            role = "user"
        for part in parts:
            self._turn_of(role).parts.append(part)

    def add_reasoning(self, text: str) -> None:
        if text:
            self._turn_of("assistant").reasoning.append(text)

    def add_signed_reasoning(self, block: SignedBlock) -> None:
        self._turn_of("assistant").signed.append(block)

    def add_tool_call(self, call_id: str, name: str, arguments: str) -> None:
        call = {"id": call_id, **function(name, arguments=arguments)}
        self._turn_of("assistant").tool_calls.append(call)
        self.new_parts = []

    def add_tool_result(self, call_id: str, parts: list[Part]) -> None:
        """The result's images and files follow in a user message."""
        text_parts = [part for part in parts if part["type"] == "text"]
        other_parts = [part for part in parts if part["type"] != "text"]
        result = _DraftMessage("tool", text_parts, tool_call_id=call_id)
        if self._user_has_interrupted_tools():
            self._drafts.insert(-1, result)
        else:
            self._drafts.append(result)
        if other_parts:
            self._turn_of("user").parts += other_parts

    def messages(self) -> list[dict[str, Any]]:
        return [draft.to_chat() for draft in self._drafts]

    def signed_reasoning(self) -> dict[int, list[SignedBlock]]:
        return {index: draft.signed for index, draft in enumerate(self._drafts) if draft.signed}

    def _turn_of(self, role: str) -> _DraftMessage:
        """The last message if it has this role, and otherwise a new one."""
        if not self._drafts or self._drafts[-1].role != role:
            self._drafts.append(_DraftMessage(role))
        return self._drafts[-1]

    def _user_has_interrupted_tools(self) -> bool:
        """Whether the last message is the user's, and comes straight after tool calls or their results."""
        if len(self._drafts) < 2:
            return False
        previous, last = self._drafts[-2:]
        return last.role == "user" and (previous.role == "tool" or bool(previous.tool_calls))
