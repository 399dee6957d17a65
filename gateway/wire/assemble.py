"""Builds a plain reply from a stream's chunks, for engines that are only ever asked to stream, and the reverse."""

from collections.abc import Sequence
from typing import Any

import msgspec

from gateway.errors import BackendError
from gateway.wire.chunks import NOT_OPENAI
from gateway.wire.json_text import MALFORMED

MAX_REPLY_BYTES = 128 * 2**20
_GROWING_TEXT = {"content", "text", "reasoning", "reasoning_content", "refusal", "arguments"}
_INDEXED = {"choices", "tool_calls"}


def check_reply_size(size_bytes: int, limit_bytes: int = MAX_REPLY_BYTES) -> None:
    if size_bytes > limit_bytes:
        raise BackendError(f"The backend sent a reply of more than {limit_bytes >> 20} MiB.")


class _Pieces(list[str]):
    """Text that is still growing."""


class Assembler:
    def __init__(self) -> None:
        self._reply: dict[str, Any] = {}
        self._size = 0

    def add(self, chunks: Sequence[bytes]) -> None:
        self._size += sum(map(len, chunks))
        check_reply_size(self._size)
        for chunk in chunks:
            _merge(self._reply, msgspec.json.decode(chunk))

    def reply(self) -> bytes:
        reply = _settle(self._reply)
        for choice in reply["choices"]:
            if "delta" in choice:
                reply["object"] = "chat.completion"
                choice["message"] = (choice.pop("delta") or {}) | {"role": "assistant"}
                message = choice["message"]
                for call in message.get("tool_calls") or ():
                    call.pop("index", None)
                message["content"] = message.get("content") or (None if message.get("tool_calls") else "")
        return msgspec.json.encode(reply)


def as_chunk(reply: bytes) -> bytes:
    """A whole reply as the only chunk of a stream, for a server that does not stream when asked to."""
    try:
        document = msgspec.json.decode(reply)
        for choice in document["choices"]:
            if "message" in choice:
                document["object"], choice["delta"] = "chat.completion.chunk", choice.pop("message")
    except (*MALFORMED, LookupError, TypeError, AttributeError):
        raise BackendError(NOT_OPENAI) from None
    return msgspec.json.encode(document)


def _merge(whole: dict[str, Any], part: dict[str, Any]) -> None:
    for key, value in part.items():
        known = whole.get(key)
        if value is None or (value == "" and known):
            whole.setdefault(key, None)
        elif key in _INDEXED and isinstance(value, list):
            by_index = whole[key] = known or {}
            for item in value:
                _merge(by_index.setdefault(item.get("index", 0), {}), item)
        elif isinstance(value, dict):
            whole[key] = known if isinstance(known, dict) else {}
            _merge(whole[key], value)
        elif isinstance(value, list) or (key in _GROWING_TEXT and isinstance(value, str)):
            if not isinstance(known, list):
                known = whole[key] = [] if isinstance(value, list) else _Pieces()
            known.extend(value if isinstance(value, list) else [value])
        else:
            whole[key] = value


def _settle(whole: dict[str, Any]) -> dict[str, Any]:
    for key, value in whole.items():
        if isinstance(value, _Pieces):
            whole[key] = "".join(value)
        elif isinstance(value, dict):
            whole[key] = [_settle(value[index]) for index in sorted(value)] if key in _INDEXED else _settle(value)
    return whole
