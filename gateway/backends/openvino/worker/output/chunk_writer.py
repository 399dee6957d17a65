"""Encodes one reply's chunks, and holds them until they are sent."""

import secrets
import time
from typing import Any

import msgspec


class ChunkWriter:
    def __init__(self, model_label: str, *, is_chat: bool) -> None:
        id_prefix = "chatcmpl" if is_chat else "cmpl"
        self._shared_fields = {
            "id": f"{id_prefix}-{secrets.token_hex(12)}",
            "object": "chat.completion.chunk" if is_chat else "text_completion",
            "created": int(time.time()),
            "model": model_label,
        }
        self._unsent: list[bytes] = []

    def write_choice(self, index: int, output: dict[str, Any], finish_reason: str | None = None) -> None:
        choice = {"index": index, "logprobs": None, "finish_reason": finish_reason} | output
        self._write({"choices": [choice]})

    def write_usage(self, usage: dict[str, Any]) -> None:
        self._write({"choices": [], "usage": usage})

    def take(self) -> list[bytes]:
        chunks = self._unsent
        self._unsent = []
        return chunks

    def _write(self, fields: dict[str, Any]) -> None:
        self._unsent.append(msgspec.json.encode(self._shared_fields | fields))
