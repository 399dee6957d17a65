"""Puts the replies of Ollama's own API in OpenAI's terms."""

import base64
import struct
import time
import uuid
from typing import Any, TypeVar

import msgspec
from msgspec import Struct, field

from gateway.errors import BackendError, ReplyTooLarge
from gateway.wire.json_text import MALFORMED, json_text
from gateway.wire.sse import DONE_DATA, MAX_EVENT_BYTES

_Shape = TypeVar("_Shape")


class _Function(Struct):
    name: str
    arguments: dict[str, Any] | None = None


class _ToolCall(Struct):
    function: _Function
    id: str | None = None


class _Message(Struct):
    content: str = ""
    thinking: str = ""
    tool_calls: list[_ToolCall] = []


class _Line(Struct):
    """A line of a stream, or a whole reply."""

    message: _Message = field(default_factory=_Message)  # A chat fills this field.
    response: str = ""  # A completion fills this field.
    logprobs: list[dict[str, Any]] = []
    done: bool = False
    done_reason: str = "stop"
    prompt_eval_count: int = 0
    eval_count: int = 0
    error: Any = None


class _Embeddings(Struct):
    embeddings: list[list[float]]
    prompt_eval_count: int = 0


class _LineSplitter:
    """Finds the lines of a stream, however the bytes were divided."""

    def __init__(self) -> None:
        self._unfinished = bytearray()

    def feed(self, received: bytes) -> list[bytes]:
        """Returns the lines that these bytes complete, without the blank ones."""
        ended, newline, rest = received.rpartition(b"\n")
        lines = []
        if newline:
            lines = (bytes(self._unfinished) + ended).split(b"\n")
            self._unfinished.clear()
        self._unfinished += rest
        if len(self._unfinished) > MAX_EVENT_BYTES:
            raise ReplyTooLarge(f"The backend sent a line of more than {MAX_EVENT_BYTES // 2**20} MiB.")
        return [line for line in lines if line.strip()]


class ReplyTranslator:
    """One reply. As a stream, it comes as lines of JSON."""

    def __init__(self, model: str, *, is_chat: bool) -> None:
        self._is_chat = is_chat
        self._header = {
            "id": f"{'chatcmpl' if is_chat else 'cmpl'}-{uuid.uuid4().hex}",
            "object": "chat.completion.chunk" if is_chat else "text_completion",
            "created": int(time.time()),
            "model": model,
        }
        self._lines = _LineSplitter()
        self._has_begun = False
        self._tool_calls = 0

    def feed(self, received: bytes) -> list[bytes]:
        return [chunk for line in self._lines.feed(received) for chunk in self._chunks(line)]

    def flush(self) -> list[bytes]:
        return self.feed(b"\n")

    def whole(self, raw: bytes) -> bytes:
        document = self._document(_decode(raw, _Line), "message")
        if self._is_chat:
            document["object"] = "chat.completion"
        return msgspec.json.encode(document)

    def _chunks(self, raw: bytes) -> list[bytes]:
        line = _decode(raw, _Line)
        if line.error:
            return [raw]
        chunk = msgspec.json.encode(self._document(line, "delta"))
        return [chunk, DONE_DATA] if line.done else [chunk]

    def _document(self, line: _Line, message_field: str) -> dict[str, Any]:
        choice: dict[str, Any] = {"index": 0, "finish_reason": None}
        if self._is_chat:
            choice[message_field] = self._message(line.message)
        else:
            choice["text"] = line.response
        if line.logprobs:
            choice["logprobs"] = {"content": [{"top_logprobs": [], "bytes": None} | token for token in line.logprobs]}
        document: dict[str, Any] = self._header | {"choices": [choice]}
        if line.done:
            choice["finish_reason"] = "length" if line.done_reason == "length" else "stop"
            document["usage"] = {
                "prompt_tokens": line.prompt_eval_count,
                "completion_tokens": line.eval_count,
                "total_tokens": line.prompt_eval_count + line.eval_count,
            }
        return document

    def _message(self, message: _Message) -> dict[str, Any]:
        restated: dict[str, Any] = {"content": message.content}
        if not self._has_begun:
            self._has_begun = True
            restated["role"] = "assistant"
        if message.thinking:
            restated["reasoning"] = restated["reasoning_content"] = message.thinking
        if message.tool_calls:
            restated["tool_calls"] = [self._tool_call(call) for call in message.tool_calls]
        return restated

    def _tool_call(self, call: _ToolCall) -> dict[str, Any]:
        self._tool_calls += 1
        return {
            "index": self._tool_calls - 1,
            "id": call.id or f"call_{uuid.uuid4().hex}",
            "type": "function",
            "function": {"name": call.function.name, "arguments": json_text(call.function.arguments or {})},
        }


def embeddings_reply(raw: bytes, model: str, *, as_base64: bool) -> bytes:
    reply = _decode(raw, _Embeddings)
    data = [
        {"object": "embedding", "index": index, "embedding": _base64(vector) if as_base64 else vector}
        for index, vector in enumerate(reply.embeddings)
    ]
    usage = {"prompt_tokens": reply.prompt_eval_count, "total_tokens": reply.prompt_eval_count}
    return msgspec.json.encode({"object": "list", "model": model, "data": data, "usage": usage})


def _base64(vector: list[float]) -> str:
    return base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()


def _decode(raw: bytes, shape: type[_Shape]) -> _Shape:
    try:
        return msgspec.json.decode(raw, type=shape)
    except MALFORMED:
        raise BackendError("The backend's reply is not in Ollama's format.") from None
