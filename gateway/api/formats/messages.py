"""Anthropic's Messages API."""

from collections.abc import Iterator
from typing import Any

import msgspec

from gateway.api.formats.blocks import Block, new_id
from gateway.api.formats.chat_request import Translated
from gateway.api.formats.messages_request import UNSIGNED, to_chat
from gateway.api.formats.translation import Event, Translation
from gateway.errors import ContextExceeded, GatewayError
from gateway.wire.overflow import read_overflow

_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
}


class Messages(Translation):
    keep_alive = b'event: ping\ndata: {"type":"ping"}\n\n'

    def __init__(self) -> None:
        super().__init__()
        self._id = new_id("msg")
        self._stop_strings: list[str] = []

    def translate(self, body: dict[str, Any]) -> Translated:
        chat = to_chat(body)
        self._stop_strings = body.get("stop_sequences") or []
        return chat

    def whole_reply(self) -> dict[str, Any]:
        content = [_content_block(block) for block in self.reader.blocks]
        return self._message(content) | self._stop_fields()

    def on_begin(self) -> Iterator[Event]:
        yield {"type": "message_start", "message": self._message([])}

    def on_open(self, block: Block) -> Iterator[Event]:
        empty = Block(block.kind, block.index, name=block.name, call_id=block.call_id, signature=block.signature)
        yield {"type": "content_block_start", "index": block.index, "content_block": _content_block(empty)}

    def on_text(self, block: Block, text: str) -> Iterator[Event]:
        if block.kind == "text":
            yield _delta_event(block, {"type": "text_delta", "text": text})
        elif block.kind == "call":
            yield _delta_event(block, {"type": "input_json_delta", "partial_json": text})
        elif text:
            yield _delta_event(block, {"type": "thinking_delta", "thinking": text})

    def on_close(self, block: Block) -> Iterator[Event]:
        if block.kind == "reasoning" and not block.hidden_reasoning:
            yield _delta_event(block, {"type": "signature_delta", "signature": _signature(block)})
        yield {"type": "content_block_stop", "index": block.index}

    def on_end(self) -> Iterator[Event]:
        yield {"type": "message_delta", "delta": self._stop_fields(), "usage": self._usage()}
        yield {"type": "message_stop"}

    def break_off(self, error: GatewayError) -> bytes:
        return self.encode([_error_document(error)])

    def error(self, error: GatewayError) -> bytes:
        return msgspec.json.encode(_error_document(error))

    def _message(self, content: list[dict[str, Any]]) -> dict[str, Any]:
        return {
            "id": self._id,
            "type": "message",
            "role": "assistant",
            "model": self.model,
            "content": content,
            "stop_reason": None,
            "stop_sequence": None,
            "usage": self._usage(),
        }

    def _stop_fields(self) -> dict[str, str | None]:
        reason = self._stop_reason()
        sequence = self.reader.stop_string if reason == "stop_sequence" else None
        return {"stop_reason": reason, "stop_sequence": sequence}

    def _stop_reason(self) -> str:
        if self.reader.finish_reason == "length":
            return "max_tokens"
        if self.reader.finish_reason == "content_filter":
            return "refusal"
        if any(block.kind == "call" for block in self.reader.blocks):
            return "tool_use"
        if self.reader.stop_string in self._stop_strings:
            return "stop_sequence"
        return "end_turn"

    def _usage(self) -> dict[str, int]:
        """Here, unlike in chat, the input does not include what was cached."""
        usage = self.reader.usage
        prompt_tokens = usage.prompt_tokens or 0
        cached_tokens = usage.cached_tokens or 0
        return {
            "input_tokens": max(0, prompt_tokens - cached_tokens),
            "cache_creation_input_tokens": 0,
            "cache_read_input_tokens": cached_tokens,
            "output_tokens": usage.completion_tokens or 0,
        }


def _content_block(block: Block) -> dict[str, Any]:
    if block.kind == "call":
        return {"type": "tool_use", "id": block.call_id, "name": block.name, "input": block.arguments or {}}
    if block.hidden_reasoning:
        return {"type": "redacted_thinking", "data": block.hidden_reasoning}
    if block.kind == "reasoning":
        return {"type": "thinking", "thinking": block.text, "signature": _signature(block) if block.pieces else ""}
    return {"type": "text", "text": block.text}


def _signature(block: Block) -> str:
    return (block.signature and block.signature.signature) or UNSIGNED


def _delta_event(block: Block, delta: dict[str, str]) -> Event:
    return {"type": "content_block_delta", "index": block.index, "delta": delta}


def _error_document(error: GatewayError) -> Event:
    general_type = "invalid_request_error" if error.status < 500 else "api_error"
    message = _overflow_message(error) if isinstance(error, ContextExceeded) else error.message
    return {"type": "error", "error": {"type": _ERROR_TYPES.get(error.status, general_type), "message": message}}


def _overflow_message(error: ContextExceeded) -> str:
    """Agents know by Anthropic's words that they must shorten the conversation, and by its figures how much."""
    overflow = read_overflow(error.message)
    if overflow.is_exact and overflow.prompt_fills_context:
        return f"prompt is too long: {overflow.prompt_tokens} tokens > {overflow.context} maximum"
    return f"prompt is too long: {error.message}"
