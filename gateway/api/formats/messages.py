"""Anthropic's Messages API."""

from collections.abc import Iterator
from typing import Any

import msgspec

from gateway.api.formats.messages_request import to_chat
from gateway.api.formats.translation import Block, Event, Translation, new_id
from gateway.errors import ContextExceeded, GatewayError

_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
}
_DELTAS = {
    "reasoning": ("thinking_delta", "thinking"),
    "text": ("text_delta", "text"),
    "call": ("input_json_delta", "partial_json"),
}
_SIGNATURE = "unsigned"  # clients drop thinking that has no signature, and engines want it back


class Messages(Translation):
    keep_alive = b'event: ping\ndata: {"type":"ping"}\n\n'

    def __init__(self) -> None:
        super().__init__()
        self._id = new_id("msg")
        self._stop_strings: list[str] = []

    def request(self, body: dict[str, Any]) -> dict[str, Any]:
        chat = to_chat(body)
        self.model, self._stop_strings = chat["model"], body.get("stop_sequences") or []
        return chat

    def whole(self) -> dict[str, Any]:
        return self._message([_content(block) for block in self.blocks]) | self._stop()

    def on_begin(self) -> Iterator[Event]:
        yield {"type": "message_start", "message": self._message([])}

    def on_open(self, block: Block) -> Iterator[Event]:
        empty = Block(block.kind, block.index, name=block.name, call_id=block.call_id)
        yield {"type": "content_block_start", "index": block.index, "content_block": _content(empty)}

    def on_text(self, block: Block, text: str) -> Iterator[Event]:
        yield _delta(block, *_DELTAS[block.kind], text)

    def on_close(self, block: Block) -> Iterator[Event]:
        if block.kind == "reasoning":
            yield _delta(block, "signature_delta", "signature", _SIGNATURE)
        yield {"type": "content_block_stop", "index": block.index}

    def on_end(self) -> Iterator[Event]:
        yield {"type": "message_delta", "delta": self._stop(), "usage": self._usage()}
        yield {"type": "message_stop"}

    def break_off(self, error: GatewayError) -> bytes:
        return self.encode([_error(error)])

    def error(self, error: GatewayError) -> bytes:
        return msgspec.json.encode(_error(error))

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

    def _stop(self) -> dict[str, str | None]:
        if self.finish_reason == "length":
            reason = "max_tokens"
        elif self.finish_reason == "content_filter":
            reason = "refusal"
        elif any(block.kind == "call" for block in self.blocks):
            reason = "tool_use"
        else:
            reason = "stop_sequence" if self.stop_string in self._stop_strings else "end_turn"
        return {"stop_reason": reason, "stop_sequence": self.stop_string if reason == "stop_sequence" else None}

    def _usage(self) -> dict[str, int]:
        """Here, unlike in chat, the input does not include what was cached."""
        cached = self.usage.cached_tokens or 0
        return {
            "input_tokens": max(0, (self.usage.prompt_tokens or 0) - cached),
            "cache_creation_input_tokens": 0,
            "cache_read_input_tokens": cached,
            "output_tokens": self.usage.completion_tokens or 0,
        }


def _content(block: Block) -> dict[str, Any]:
    if block.kind == "call":
        return {"type": "tool_use", "id": block.call_id, "name": block.name, "input": block.arguments or {}}
    if block.kind == "reasoning":
        return {"type": "thinking", "thinking": block.text, "signature": _SIGNATURE if block.pieces else ""}
    return {"type": "text", "text": block.text}


def _delta(block: Block, kind: str, field: str, text: str) -> Event:
    return {"type": "content_block_delta", "index": block.index, "delta": {"type": kind, field: text}}


def _error(error: GatewayError) -> Event:
    kind = _ERROR_TYPES.get(error.status, "invalid_request_error" if error.status < 500 else "api_error")
    # Agents know by these words that they must shorten the conversation.
    message = f"prompt is too long: {error.message}" if isinstance(error, ContextExceeded) else error.message
    return {"type": "error", "error": {"type": kind, "message": message}}
