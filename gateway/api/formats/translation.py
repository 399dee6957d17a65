"""Reads a chat reply as a row of blocks (reasoning, text, tool calls), which is how the other APIs see one."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

from gateway.api.formats.base import Format
from gateway.wire.assemble import check_reply_size
from gateway.wire.chunks import ToolCallDelta, Usage, decode_chat

Event = dict[str, Any]


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"


@dataclass(slots=True)
class Block:
    kind: Literal["reasoning", "text", "call"]
    index: int
    pieces: list[str] = field(default_factory=list)  # of the text, or of a call's arguments
    sent: int = 0  # pieces
    name: str = ""
    call_id: str = ""

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    @property
    def arguments(self) -> dict[str, Any] | None:
        """None unless they are a whole JSON object."""
        try:
            return msgspec.json.decode(self.text, type=dict[str, Any])
        except (msgspec.DecodeError, RecursionError):
            return None


class Translation(Format, ABC):
    """Blocks are streamed one at a time. Where an engine interleaves tool calls, the later ones wait their turn."""

    def __init__(self) -> None:
        self.model = ""
        self.blocks: list[Block] = []
        self.finish_reason: str | None = None
        self.stop_string: Any = None
        self.usage = Usage()
        self._calls: dict[int, Block] = {}
        self._begun = False
        self._closed = 0  # blocks
        self._size = 0

    @abstractmethod
    def whole(self) -> dict[str, Any]:
        """The finished reply."""

    @abstractmethod
    def on_begin(self) -> Iterable[Event]: ...

    @abstractmethod
    def on_open(self, block: Block) -> Iterable[Event]: ...

    @abstractmethod
    def on_text(self, block: Block, text: str) -> Iterable[Event]: ...

    @abstractmethod
    def on_close(self, block: Block) -> Iterable[Event]: ...

    @abstractmethod
    def on_end(self) -> Iterable[Event]: ...

    def encode(self, events: Iterable[Event]) -> bytes:
        return b"".join(b"event: %b\ndata: %b\n\n" % (one["type"].encode(), msgspec.json.encode(one)) for one in events)

    def reply(self, document: bytes) -> bytes:
        self._read(document)
        self._settle()
        return msgspec.json.encode(self.whole())

    def events(self, chunks: Sequence[bytes]) -> bytes:
        self._size += sum(map(len, chunks))
        check_reply_size(self._size)
        for chunk in chunks:
            self._read(chunk)
        return self.encode(self._advance(final=False))

    def end(self) -> bytes:
        self._settle()
        return self.encode([*self._advance(final=True), *self.on_end()])

    def _read(self, raw: bytes) -> None:
        document = decode_chat(raw)
        self.model = document.model or self.model
        self.usage = document.usage or self.usage
        if not document.choices:
            return
        choice = document.choices[0]
        if choice.finish_reason:
            self.finish_reason, self.stop_string = choice.finish_reason, choice.stop_reason or choice.matched_stop
        if message := choice.delta or choice.message:
            if message.reasoning:
                self._add_text("reasoning", message.reasoning)
            if text := message.content or message.refusal:
                self._add_text("text", text)
            for position, call in enumerate(message.tool_calls or ()):
                self._add_call(position if choice.message or call.index is None else call.index, call)

    def _add_text(self, kind: Literal["reasoning", "text"], text: str) -> None:
        if not self.blocks or self.blocks[-1].kind != kind:
            self.blocks.append(Block(kind, len(self.blocks)))
        self.blocks[-1].pieces.append(text)

    def _add_call(self, index: int, call: ToolCallDelta) -> None:
        block = self._calls.get(index)
        if block is None:
            block = self._calls[index] = Block("call", len(self.blocks), call_id=call.id or new_id("call"))
            self.blocks.append(block)
        if call.function and block.index >= self._closed:
            block.name = block.name or call.function.name or ""
            if arguments := call.function.arguments:
                block.pieces.append(
                    arguments if isinstance(arguments, str) else msgspec.json.encode(arguments).decode()
                )

    def _settle(self) -> None:
        for block in self._calls.values():
            block.pieces = block.pieces or ["{}"]

    def _advance(self, final: bool) -> Iterator[Event]:
        if not self._begun:
            self._begun = True
            yield from self.on_begin()
        for block in self.blocks[self._closed :]:
            is_call = block.kind == "call"
            if is_call and not final and not (block.name and block.pieces):
                return
            if not block.sent:
                yield from self.on_open(block)
            if unsent := block.pieces[block.sent :]:
                block.sent += len(unsent)
                yield from self.on_text(block, "".join(unsent))
            if not final and (block is self.blocks[-1] or (is_call and not _looks_whole(block))):
                return
            self._closed += 1
            yield from self.on_close(block)


def _looks_whole(call: Block) -> bool:
    """Its last characters are checked first, so that long arguments are not parsed again at every chunk."""
    return call.pieces[-1].rstrip()[-1:] in ("}", "") and call.arguments is not None
