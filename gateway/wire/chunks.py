"""The documents that an engine sends: a stream's chunks, a plain reply, or an error.

A chunk and a plain reply have one shape, which has two decoders. `skim` accepts any value as a message's text, because
the relay passes on what it does not understand. `decode_chat` is for callers that use the text, and requires strings.
"""

import re
from dataclasses import dataclass
from typing import Annotated, Any, Generic, TypeVar

import msgspec
from msgspec import Struct

from gateway.errors import BackendError
from gateway.wire.json_text import MALFORMED

NOT_OPENAI = "The backend's reply is not in OpenAI's format."
BROKEN_OFF = frozenset({"abort", "cancel", "error"})  # These finish reasons mean that a generation did not finish.

_IDENTIFIER = re.compile(r"[A-Za-z][\w.-]{0,63}")
_TokenCount = Annotated[int, msgspec.Meta(ge=0, lt=2**40)]


class PromptDetails(Struct, gc=False):
    cached_tokens: _TokenCount | None = None


class Usage(Struct, gc=False):
    prompt_tokens: _TokenCount | None = None
    completion_tokens: _TokenCount | None = None
    prompt_tokens_details: PromptDetails | None = None
    completion_tokens_details: Any = None  # Routing does not use this field, so no shape of it fails a reply.

    @property
    def cached_tokens(self) -> int | None:
        return self.prompt_tokens_details.cached_tokens if self.prompt_tokens_details else None

    @property
    def reasoning_tokens(self) -> int | None:
        match self.completion_tokens_details:
            case {"reasoning_tokens": int(count)}:
                return count
        return None


class CalledFunction(Struct, gc=False):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class ToolCallDelta(Struct, gc=False):
    """A piece of a tool call in a chunk, or all of one in a plain reply."""

    index: int | None = None
    id: str | None = None
    function: CalledFunction | None = None


class Signature(Struct, gc=False):
    """An entry of LiteLLM's `thinking_blocks`: a provider's signature on its thinking, or thinking that it hid."""

    thinking: str | None = None
    signature: str | None = None
    data: str | None = None


class DecodedMessage(Struct, gc=False):
    """A chunk's delta or a plain reply's message, as `decode_chat` reads it."""

    content: str | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    thinking_blocks: list[Signature] | None = None
    tool_calls: list[ToolCallDelta] | None = None

    @property
    def reasoning_text(self) -> str | None:
        """The reasoning, under whichever of its two names the engine used."""
        return self.reasoning or self.reasoning_content


class SkimmedMessage(Struct, gc=False):
    """A chunk's delta or a plain reply's message, as `skim` reads it."""

    role: Any = None
    content: Any = None
    refusal: Any = None
    reasoning: Any = None
    reasoning_content: Any = None
    tool_calls: list[dict[str, Any]] | None = None


_MessageT = TypeVar("_MessageT", DecodedMessage, SkimmedMessage)


class Choice(Struct, Generic[_MessageT], gc=False):
    index: int = 0
    delta: _MessageT | None = None  # A chat chunk fills this field.
    message: _MessageT | None = None  # A plain chat reply fills this field.
    text: Any = None  # A text completion fills this field.
    finish_reason: str | None = None
    stop_reason: Any = None  # vLLM puts the stop string that matched here.
    matched_stop: Any = None  # SGLang puts that string here.


class ReplyDocument(Struct, Generic[_MessageT], gc=False):
    id: Any = None
    choices: list[Choice[_MessageT]] | None = None
    usage: Usage | None = None


class ChatDocument(ReplyDocument[DecodedMessage], gc=False):
    model: str | None = None


_skim = msgspec.json.Decoder(ReplyDocument[SkimmedMessage], strict=False).decode
_decode_chat = msgspec.json.Decoder(ChatDocument, strict=False).decode


def skim(raw: bytes) -> ReplyDocument[SkimmedMessage]:
    """Reads only what the relay needs of a chunk or a reply. Raises BackendError if it is neither."""
    try:
        return _skim(raw)
    except MALFORMED:
        raise BackendError(NOT_OPENAI) from None


def decode_chat(raw: bytes) -> ChatDocument:
    """Reads a chat chunk or a chat reply. Raises BackendError if it is neither, or if its text is not a string."""
    try:
        return _decode_chat(raw)
    except MALFORMED:
        raise BackendError(NOT_OPENAI) from None


@dataclass(frozen=True, slots=True)
class ErrorDocument:
    """An error in a server's own words. The message may quote the prompt, a key or a file path."""

    message: str
    code: Any  # The code is a name in OpenAI's API, but an HTTP status in most engines.
    type: Any
    param: str | None

    @property
    def identifier(self) -> str | None:
        """The code, or else the type, if it is a short name that is safe to store in place of the message."""
        for name in (self.code, self.type):
            if isinstance(name, str) and _IDENTIFIER.fullmatch(name):
                return name
        return None


def is_error(raw: bytes) -> bool:
    """Whether a document that came under HTTP 200 is an error. Nearly all are cleared without decoding."""
    if raw.find(b'"error"') < 0:  # `find` takes half the time of `in`.
        return False
    fields = _fields_of(raw)
    return bool(fields.get("error")) or fields.get("object") == "error"


def read_error(raw: bytes) -> ErrorDocument:
    """Reads an error in any engine's shape. A body in no known shape, such as a web page, is its own message."""
    fields = _fields_of(raw)
    if isinstance(fields.get("error"), dict):
        fields = fields["error"]
    param = fields.get("param")
    return ErrorDocument(
        message=_error_message(fields, raw),
        code=fields.get("code"),
        type=fields.get("type"),
        param=param if isinstance(param, str) else None,
    )


def _error_message(fields: dict[str, Any], raw: bytes) -> str:
    for name in ("message", "error", "detail"):
        if fields.get(name):
            return str(fields[name])
    return raw.decode(errors="replace")


def _fields_of(raw: bytes) -> dict[str, Any]:
    """The fields of a JSON object. Anything else has none."""
    try:
        return msgspec.json.decode(raw, type=dict[str, Any])
    except MALFORMED:
        return {}
