"""Converts between a stream's chunks and a plain reply, for engines that give only one of the two."""

from collections.abc import Sequence
from typing import Any

import msgspec

from gateway.errors import BackendError, ReplyTooLarge
from gateway.wire.chunks import NOT_OPENAI
from gateway.wire.json_text import MALFORMED

MAX_REPLY_BYTES = 128 * 2**20

# Each chunk adds to the text of these fields.
_TEXT_FIELDS = {"content", "text", "reasoning", "reasoning_content", "refusal", "arguments", "name", "thinking"}
_INDEXED_FIELDS = {"choices", "tool_calls", "thinking_blocks"}  # Their items name their place by an `index`.


def check_reply_size(size_bytes: int, limit_bytes: int = MAX_REPLY_BYTES) -> None:
    if size_bytes > limit_bytes:
        raise ReplyTooLarge(f"The backend sent a reply of more than {limit_bytes // 2**20} MiB.")


class _GrowingText(list[str]):
    """The pieces of a text, which are joined only once, at the end."""


class Assembler:
    """Builds a plain reply from the chunks of a stream."""

    def __init__(self) -> None:
        self._merged: dict[str, Any] = {}
        self._size_bytes = 0

    def add(self, chunks: Sequence[bytes]) -> None:
        self._size_bytes += sum(map(len, chunks))
        check_reply_size(self._size_bytes)
        for chunk in chunks:
            _merge(self._merged, msgspec.json.decode(chunk))

    def reply(self) -> bytes:
        reply = _finish(self._merged)
        for choice in reply["choices"]:
            if "delta" in choice:
                reply["object"] = "chat.completion"
                choice["message"] = _as_message(choice.pop("delta") or {})
        return msgspec.json.encode(reply)


def as_chunk(reply: bytes) -> bytes:
    """A whole reply as the only chunk of a stream, for a server that does not stream when asked to."""
    try:
        document = msgspec.json.decode(reply)
        for choice in document["choices"]:
            if "message" in choice:
                document["object"] = "chat.completion.chunk"
                choice["delta"] = choice.pop("message")
    except (*MALFORMED, LookupError, TypeError, AttributeError):
        raise BackendError(NOT_OPENAI) from None
    return msgspec.json.encode(document)


def _merge(merged: dict[str, Any], addition: dict[str, Any]) -> None:
    """Texts and lists grow, objects merge field by field, and any other value replaces the one before it.

    Until `_finish`, an indexed list is kept as a dict by index, and a text as a `_GrowingText`.
    """
    for key, value in addition.items():
        known = merged.get(key)
        if value is None or (value == "" and known):
            merged.setdefault(key, None)
        elif isinstance(value, dict):
            if not isinstance(known, dict):
                merged[key] = {}
            _merge(merged[key], value)
        elif isinstance(value, list):
            _merge_list(merged, key, value)
        elif key in _TEXT_FIELDS and isinstance(value, str):
            if not isinstance(known, list):
                merged[key] = _GrowingText()
            merged[key].append(value)
        else:
            merged[key] = value


def _merge_list(merged: dict[str, Any], key: str, items: list[Any]) -> None:
    if key in _INDEXED_FIELDS:
        if not merged.get(key):
            merged[key] = {}
        for item in items:
            _merge(merged[key].setdefault(item.get("index", 0), {}), item)
    elif isinstance(merged.get(key), list):
        merged[key].extend(items)
    else:
        merged[key] = items


def _finish(merged: dict[str, Any]) -> dict[str, Any]:
    """Joins the texts and restores the indexed lists, in place."""
    for key, value in merged.items():
        if isinstance(value, _GrowingText):
            merged[key] = "".join(value)
        elif isinstance(value, dict) and key in _INDEXED_FIELDS:
            merged[key] = [_finish(value[index]) for index in sorted(value)]
        elif isinstance(value, dict):
            _finish(value)
    return merged


def _as_message(delta: dict[str, Any]) -> dict[str, Any]:
    message: dict[str, Any] = delta | {"role": "assistant"}
    tool_calls = message.get("tool_calls") or []
    for call in tool_calls:
        call.pop("index", None)
    if not message.get("content"):
        message["content"] = None if tool_calls else ""
    return message
