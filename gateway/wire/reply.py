"""Reads an engine's reply, counts it, and gives it the one shape that clients see.

Each document is skimmed into a few typed fields. Only one that must change is decoded whole and written again.
"""

import json
import uuid
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import msgspec

from gateway.errors import BackendError, EngineError
from gateway.wire.chunks import BROKEN_OFF, NOT_OPENAI, Choice, SkimmedMessage, Usage, skim
from gateway.wire.content_parts import flatten_content
from gateway.wire.emptiness import lacks_results, should_have_text
from gateway.wire.json_text import MALFORMED
from gateway.wire.reasoning import mirror_reasoning
from gateway.wire.request import Request
from gateway.wire.rerank import rerank_reply
from gateway.wire.tokenize import tokenize_reply
from gateway.wire.tool_calls import ToolCalls

_NO_MESSAGE = SkimmedMessage()
_RESHAPERS = {"rerank": rerank_reply, "tokenize": tokenize_reply}  # OpenAI's API has no shape for these replies.


class ReplyReader:
    """One attempt's reply: a stream's chunks, or a single plain document."""

    def __init__(self, request: Request, *, streamed: bool) -> None:
        self.usage: Usage | None = None if request.runs_model else Usage(prompt_tokens=0)
        self.outputs = 0  # The count rises each time a choice holds generated text, reasoning or a tool call.
        self.size_bytes = 0
        self._may_be_empty = False  # If so, it is in order for the reply to have no output.
        self._request = request
        self._streamed = streamed
        self._reshape = _RESHAPERS.get(request.endpoint)
        self._finished: dict[int, bool] = {}  # Each choice that has begun has an entry.
        self._tool_calls: dict[int, ToolCalls] = {}  # Each choice that has called a tool has an entry.
        self._usage_document: bytes | None = None
        self._holds_usage_back = streamed and not _wants_usage_on_each_chunk(request)

    @property
    def complete(self) -> bool:
        """Whether every choice that the request asked for has finished."""
        return len(self._finished) >= self._request.choices and all(self._finished.values())

    @property
    def is_empty(self) -> bool:
        """Whether the whole reply lacks what the request asked for."""
        return not self.outputs and not self._may_be_empty

    def feed(self, documents: Sequence[bytes]) -> list[bytes]:
        """Returns the documents to pass on. A stream's usage is held back for `end`."""
        if self._reshape:
            documents = [self._reshape(raw, self._request.body) for raw in documents]
        passed = []
        for raw in documents:
            self.size_bytes += len(raw)
            try:
                document = skim(raw)
            except BackendError:
                raw = _without_usage(raw)
                document = skim(raw)
            must_rewrite = not document.id
            if document.usage is not None:
                self.usage = document.usage
                self._usage_document = raw
                must_rewrite |= self._holds_usage_back
            if not document.choices:
                if not self._streamed:
                    self._may_be_empty = not lacks_results(self._request, raw)
                    passed.append(raw)
                continue
            opening = []
            for choice in document.choices:
                is_opening = choice.index not in self._finished
                if is_opening:
                    opening.append(choice.index)
                    passed += self._open_earlier_choices(choice, raw)
                    self._finished[choice.index] = False
                must_rewrite |= self._read_choice(choice, is_opening)
            passed.append(self._rewrite(raw, opening) if must_rewrite else raw)
        return passed

    def end(self) -> list[bytes]:
        """Checks that the reply is whole, and returns a stream's usage chunk if the client is to get one."""
        if not self._streamed:
            if not self._finished and self._request.generates:
                raise BackendError("The backend's reply has no choices.")
            return []
        if not self._finished or not all(self._finished.values()):
            raise BackendError("The backend's stream ended before the reply was finished.")
        # A plain reply that is assembled from a stream always has its usage.
        client_gets_usage = self._request.wants_usage or not self._request.stream
        if self._usage_document is None or not client_gets_usage:
            return []
        return [msgspec.json.encode(self._decode(self._usage_document) | {"choices": []})]

    def _read_choice(self, choice: Choice[SkimmedMessage], is_opening: bool) -> bool:
        """Counts the choice's output and notes its end. Returns whether it must be rewritten."""
        message = choice.delta or choice.message or _NO_MESSAGE
        reasoning = message.reasoning or message.reasoning_content
        if message.content or choice.text or reasoning or message.tool_calls or message.refusal:
            self.outputs += 1
        if choice.finish_reason:
            if choice.finish_reason in BROKEN_OFF:
                raise EngineError("The backend broke off the generation.")
            self._finished[choice.index] = True
            self._may_be_empty = not should_have_text(self._request, choice.finish_reason)
            if choice.index in self._tool_calls:
                return True
        if message.tool_calls or type(message.content) is list:
            return True
        if reasoning and message.reasoning != message.reasoning_content:
            return True
        # Clients join a stream's deltas field by field, so the role must come first, and only once.
        return choice.delta is not None and bool(message.role) != is_opening

    def _open_earlier_choices(self, choice: Choice[SkimmedMessage], raw: bytes) -> list[bytes]:
        """llama-server begins several choices in any order, and OpenAI's SDK can only join them in index order."""
        if choice.delta is None:
            return []
        chunks = []
        for index in range(min(choice.index, self._request.choices)):
            if index not in self._finished:
                self._finished[index] = False
                opening = {"index": index, "delta": {"role": "assistant"}, "finish_reason": None}
                chunks.append(msgspec.json.encode(self._decode(raw) | {"choices": [opening], "usage": None}))
        return chunks

    def _rewrite(self, raw: bytes, opening: list[int]) -> bytes:
        """`opening` lists the choices that begin in this document."""
        document = self._decode(raw)
        if self._holds_usage_back:
            document.pop("usage", None)
        for choice in document["choices"]:
            index = choice.get("index", 0)
            message = _message_of(choice)
            flatten_content(message)
            mirror_reasoning(message)
            if index in opening:
                message["role"] = "assistant"
            else:
                message.pop("role", None)
            if message.get("tool_calls"):
                self._tidy_tool_calls(index, message["tool_calls"])
            if choice.get("finish_reason") == "stop" and index in self._tool_calls:
                choice["finish_reason"] = "tool_calls"
        return msgspec.json.encode(document)

    def _tidy_tool_calls(self, choice_index: int, calls: list[dict[str, Any]]) -> None:
        if choice_index not in self._tool_calls:
            self._tool_calls[choice_index] = ToolCalls(self._request.earlier_call_ids)
        tool_calls = self._tool_calls[choice_index]
        tidy = tool_calls.tidy_delta if self._streamed else tool_calls.tidy_whole
        for call in calls:
            tidy(call)

    def _decode(self, raw: bytes) -> dict[str, Any]:
        try:
            document: dict[str, Any] = msgspec.json.decode(raw)
        except MALFORMED:  # The fault is in a field that the skim passed over.
            raise BackendError(NOT_OPENAI) from None
        if not document.get("id"):
            document["id"] = self._own_id
        return document

    @cached_property
    def _own_id(self) -> str:
        """OpenVINO Model Server gives its replies no id."""
        return f"chatcmpl-{uuid.uuid4().hex}"


def _without_usage(raw: bytes) -> bytes:
    """Counts that are no counts must not cost the client its reply. Only `json` can read a NaN among them."""
    try:
        return json.dumps(json.loads(raw) | {"usage": None}, allow_nan=False).encode()
    except (ValueError, TypeError, RecursionError):
        return raw


def _wants_usage_on_each_chunk(request: Request) -> bool:
    return request.wants_usage and bool(request.body["stream_options"].get("continuous_usage_stats"))


def _message_of(choice: dict[str, Any]) -> dict[str, Any]:
    """A text completion has neither a delta nor a message, so it gets an empty one that is never sent."""
    message: dict[str, Any] | None = choice.get("delta")
    if message is None:
        message = choice.get("message")
    return {} if message is None else message
