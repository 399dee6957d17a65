"""What the translated APIs share: each streams a reply's blocks one at a time, in events of its own."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec

from gateway.api.formats.base import Format
from gateway.api.formats.blocks import Block, BlockReader
from gateway.api.formats.chat_request import Translated
from gateway.wire.assemble import check_reply_size
from gateway.wire.endpoints import Endpoint
from gateway.wire.request import Request, parse_request

Event = dict[str, Any]


class Translation(Format, ABC):
    """This class decides when a block opens, grows and closes. A subclass words the events that say so.

    Where an engine interleaves tool calls, the later ones wait their turn.
    """

    def __init__(self) -> None:
        self.requested_model = ""
        self.begin_reply()

    def read(self, endpoint: Endpoint, body: dict[str, Any], size_bytes: int) -> Request:
        chat = self.translate(body)
        request = parse_request(endpoint, chat.body, size_bytes)
        request.adjusted |= chat.adjusted
        request.new_parts = chat.new_parts
        request.thinking = chat.thinking
        self.requested_model = request.model
        return request

    def begin_reply(self) -> None:
        self.reader = BlockReader()
        self._size_bytes = 0
        self._has_begun = False
        self._current_block = 0  # The blocks before this one are closed.
        self._pieces_sent = 0  # The count covers only the current block.

    @property
    def model(self) -> str:
        """The engine's name for the model, or the client's until the engine has given one."""
        return self.reader.model or self.requested_model

    @abstractmethod
    def translate(self, body: dict[str, Any]) -> Translated: ...

    @abstractmethod
    def whole_reply(self) -> dict[str, Any]: ...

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
        return b"".join(map(_encode_event, events))

    def reply(self, document: bytes) -> bytes:
        self.reader.read(document)
        self.reader.finish()
        return msgspec.json.encode(self.whole_reply())

    def events(self, chunks: Sequence[bytes]) -> bytes:
        self._size_bytes += sum(map(len, chunks))
        check_reply_size(self._size_bytes)  # The blocks keep all of the text, so even a stream needs the limit.
        for chunk in chunks:
            self.reader.read(chunk)
        return self.encode(self._new_events(has_ended=False))

    def end(self) -> bytes:
        self.reader.finish()
        return self.encode([*self._new_events(has_ended=True), *self.on_end()])

    def _new_events(self, has_ended: bool) -> Iterator[Event]:
        if not self._has_begun:
            self._has_begun = True
            yield from self.on_begin()
        for block in self.reader.blocks[self._current_block :]:
            if not has_ended and not _can_open(block):
                return
            if self._pieces_sent == 0:
                yield from self.on_open(block)
            if unsent := block.pieces[self._pieces_sent :]:
                self._pieces_sent += len(unsent)
                yield from self.on_text(block, "".join(unsent))
            if not has_ended and self._may_grow(block):
                return
            block.close()
            self._current_block += 1
            self._pieces_sent = 0
            yield from self.on_close(block)

    def _may_grow(self, block: Block) -> bool:
        if block is self.reader.blocks[-1]:
            return True
        return block.kind == "call" and not block.has_whole_arguments()


def _can_open(block: Block) -> bool:
    """A call opens once its name is known and its arguments have begun."""
    return block.kind != "call" or bool(block.name and block.pieces)


def _encode_event(event: Event) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (event["type"].encode(), msgspec.json.encode(event))
