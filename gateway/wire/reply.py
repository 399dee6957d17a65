"""Reads an engine's reply, counts it, and gives it the one shape that clients see.

Each document is skimmed into a few typed fields. Only one that must change is decoded whole and written again.
"""

import uuid
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import msgspec

from gateway.errors import BackendError, EngineError
from gateway.wire.chunks import BROKEN_OFF, NOT_OPENAI, Choice, SkimmedMessage, Usage, skim
from gateway.wire.json_text import MALFORMED
from gateway.wire.request import Request, mirror_reasoning

_NO_MESSAGE = SkimmedMessage()


class ReplyReader:
    """One attempt's reply: a stream's chunks, or a single plain document."""

    def __init__(self, request: Request, *, streamed: bool) -> None:
        self.usage: Usage | None = None
        self.outputs = 0  # documents' choices that held generated text, reasoning or a tool call
        self._request = request
        self._streamed = streamed
        self._finished: dict[int, bool] = {}
        self._tool_indexes: dict[int, dict[str, int]] = {}  # for each choice, from the engine's index to ours
        self._with_usage: bytes | None = None
        self._running_usage = request.wants_usage and request.body["stream_options"].get("continuous_usage_stats")

    @property
    def complete(self) -> bool:
        return len(self._finished) >= self._request.choices and all(self._finished.values())

    def feed(self, documents: Sequence[bytes]) -> list[bytes]:
        """The documents to pass on. A stream's usage is held back for `end`."""
        passed = []
        for raw in documents:
            document = skim(raw)
            rewrite = False
            if document.usage is not None:
                self.usage, self._with_usage = document.usage, raw
                rewrite = self._streamed and not self._running_usage
            if document.choices:
                rewrite |= not document.id
                opening = []
                for choice in document.choices:
                    if choice.index not in self._finished:
                        opening.append(choice.index)
                        passed += self._open_choices_before(choice, raw)
                    rewrite |= self._note(choice)
                passed.append(self._rewrite(raw, opening) if rewrite else raw)
            elif not self._streamed:
                passed.append(raw)
        return passed

    def end(self) -> list[bytes]:
        """Checks that the reply is whole, and returns a stream's usage chunk if the client is to get one."""
        if not self._streamed:
            if not self._finished and self._request.generates:
                raise BackendError("The backend's reply has no choices.")
            return []
        if not self._finished or not all(self._finished.values()):
            raise BackendError("The backend's stream ended before the reply was finished.")
        if self._with_usage is None or (self._request.stream and not self._request.wants_usage):
            return []
        return [msgspec.json.encode(self._decode(self._with_usage) | {"choices": []})]

    def _note(self, choice: Choice[SkimmedMessage]) -> bool:
        """Returns whether the choice must be rewritten."""
        message = choice.delta or choice.message or _NO_MESSAGE
        reasoning = message.reasoning or message.reasoning_content
        if message.content or choice.text or reasoning or message.tool_calls or message.refusal:
            self.outputs += 1
        # Clients join a stream's deltas field by field, so the role must come first, and only once.
        misplaced_role = choice.delta is not None and bool(message.role) == (choice.index in self._finished)
        if choice.finish_reason:
            if choice.finish_reason in BROKEN_OFF:
                raise EngineError("The backend broke off the generation.")
            self._finished[choice.index] = True
            if choice.index in self._tool_indexes:
                return True
        else:
            self._finished.setdefault(choice.index, False)
        return misplaced_role or bool(
            message.tool_calls or (reasoning and message.reasoning != message.reasoning_content)
        )

    def _open_choices_before(self, choice: Choice[SkimmedMessage], raw: bytes) -> list[bytes]:
        """llama-server begins several choices in any order, and OpenAI's SDK can only join them in index order."""
        chunks = []
        for index in range(min(choice.index, self._request.choices) if choice.delta else 0):
            if index not in self._finished:
                self._finished[index] = False
                opening = {"index": index, "delta": {"role": "assistant"}, "finish_reason": None}
                chunks.append(msgspec.json.encode(self._decode(raw) | {"choices": [opening], "usage": None}))
        return chunks

    def _rewrite(self, raw: bytes, opening: list[int]) -> bytes:
        """`opening` lists the choices that begin in this document."""
        document = self._decode(raw)
        if self._streamed and not self._running_usage:
            document.pop("usage", None)
        for choice in document["choices"]:
            message: dict[str, Any] = next(
                (choice[key] for key in ("delta", "message") if choice.get(key) is not None), {}
            )
            mirror_reasoning(message)
            index = choice.get("index", 0)
            if index in opening:
                message["role"] = "assistant"
            else:
                message.pop("role", None)
            for call in message.get("tool_calls") or ():
                indexes = self._tool_indexes.setdefault(index, {})
                if self._streamed:
                    call["index"] = _renumber(call, indexes)
            if choice.get("finish_reason") == "stop" and index in self._tool_indexes:
                choice["finish_reason"] = "tool_calls"
        return msgspec.json.encode(document)

    def _decode(self, raw: bytes) -> dict[str, Any]:
        try:
            document: dict[str, Any] = msgspec.json.decode(raw)
        except MALFORMED:  # in a field that the skim passed over
            raise BackendError(NOT_OPENAI) from None
        document["id"] = document.get("id") or self._own_id
        return document

    @cached_property
    def _own_id(self) -> str:
        """OpenVINO Model Server gives its replies none."""
        return f"chatcmpl-{uuid.uuid4().hex}"


def _renumber(call: dict[str, Any], indexes: dict[str, int]) -> int:
    """Where an engine gives no index, an id opens a call, and a delta without one continues the last."""
    if call.get("index") is None and not call.get("id") and indexes:
        return len(indexes) - 1
    return indexes.setdefault(str(call.get("id") if call.get("index") is None else call["index"]), len(indexes))
