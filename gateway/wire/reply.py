"""Reads an engine's reply, counts it, and gives it the one shape that clients see.

Each document is skimmed into a few typed fields. Only one that must change is decoded whole and written again.
"""

from collections.abc import Sequence
from typing import Annotated, Any

import msgspec

from gateway.errors import BackendError, EngineError
from gateway.wire.request import Request, mirror_reasoning

_BROKEN_OFF = {"abort", "cancel", "error"}


_Tokens = Annotated[int, msgspec.Meta(ge=0, lt=2**40)]


class _PromptDetails(msgspec.Struct, gc=False):
    cached_tokens: _Tokens | None = None


class Usage(msgspec.Struct, gc=False):
    prompt_tokens: _Tokens | None = None
    completion_tokens: _Tokens | None = None
    prompt_tokens_details: _PromptDetails | None = None

    @property
    def cached_tokens(self) -> int | None:
        return self.prompt_tokens_details.cached_tokens if self.prompt_tokens_details else None


class _Message(msgspec.Struct, gc=False):
    content: Any = None
    reasoning: Any = None
    reasoning_content: Any = None
    refusal: Any = None
    tool_calls: list[dict[str, Any]] | None = None


class _Choice(msgspec.Struct, gc=False):
    index: int = 0
    delta: _Message | None = None
    message: _Message | None = None
    text: Any = None
    finish_reason: str | None = None


class _Document(msgspec.Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: Usage | None = None


_skim = msgspec.json.Decoder(_Document, strict=False).decode
_NO_MESSAGE = _Message()


class ReplyReader:
    """One attempt's reply: a stream's chunks, or a single plain document."""

    def __init__(self, request: Request, *, streamed: bool) -> None:
        self.usage: Usage | None = None
        self.outputs = 0  # documents' choices that held generated text, reasoning or a tool call
        self._request = request
        self._streamed = streamed
        self._finished: dict[int, bool] = {}
        self._tool_indexes: dict[int, dict[Any, int]] = {}
        self._with_usage: bytes | None = None
        self._running_usage = request.wants_usage and request.body["stream_options"].get("continuous_usage_stats")

    @property
    def complete(self) -> bool:
        return len(self._finished) >= self._request.choices and all(self._finished.values())

    def feed(self, documents: Sequence[bytes]) -> list[bytes]:
        """The documents to pass on. A stream's usage is held back for `end`."""
        passed = []
        for raw in documents:
            try:
                document = _skim(raw)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                raise BackendError("The backend's reply is not in OpenAI's format.") from None
            rewrite = False
            if document.usage is not None:
                self.usage, self._with_usage = document.usage, raw
                rewrite = self._streamed and not self._running_usage
            if document.choices:
                for choice in document.choices:
                    rewrite |= self._note(choice)
            elif self._streamed:
                continue
            passed.append(self._rewrite(raw) if rewrite else raw)
        return passed

    def end(self) -> list[bytes]:
        """Checks that the reply is whole, and returns a stream's usage chunk if the client is to get one."""
        if not self._streamed:
            if not self._finished and self._request.endpoint != "embeddings":
                raise BackendError("The backend's reply has no choices.")
            return []
        if not self._finished or not all(self._finished.values()):
            raise BackendError("The backend's stream ended before the reply was finished.")
        if self._with_usage is None or (self._request.stream and not self._request.wants_usage):
            return []
        return [msgspec.json.encode(msgspec.json.decode(self._with_usage) | {"choices": []})]

    def _note(self, choice: _Choice) -> bool:
        """Returns whether the choice must be rewritten."""
        message = choice.delta or choice.message or _NO_MESSAGE
        reasoning = message.reasoning or message.reasoning_content
        if message.content or choice.text or reasoning or message.tool_calls or message.refusal:
            self.outputs += 1
        if choice.finish_reason:
            if choice.finish_reason in _BROKEN_OFF:
                raise EngineError("The backend broke off the generation.")
            self._finished[choice.index] = True
            if choice.index in self._tool_indexes:
                return True
        else:
            self._finished.setdefault(choice.index, False)
        return bool(reasoning or message.tool_calls)

    def _rewrite(self, raw: bytes) -> bytes:
        document = msgspec.json.decode(raw)
        if self._streamed and not self._running_usage:
            document.pop("usage", None)
        for choice in document["choices"]:
            message = choice.get("delta") or choice.get("message") or {}
            mirror_reasoning(message)
            index = choice.get("index", 0)
            for position, call in enumerate(message.get("tool_calls") or ()):
                indexes = self._tool_indexes.setdefault(index, {})
                if self._streamed:
                    call["index"] = indexes.setdefault(str(call.get("index", position)), len(indexes))
            if choice.get("finish_reason") == "stop" and index in self._tool_indexes:
                choice["finish_reason"] = "tool_calls"
        return msgspec.json.encode(document)
