"""Reads a chat reply as a row of blocks (reasoning, text, tool calls), which is how the other APIs see one."""

import secrets
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

from gateway.wire.chunks import DecodedMessage, Signature, ToolCallDelta, Usage, decode_chat
from gateway.wire.json_text import MALFORMED, json_text

BlockKind = Literal["reasoning", "text", "call"]


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"


@dataclass(slots=True)
class Block:
    kind: BlockKind
    index: int  # The index is the block's place in the reply.
    name: str = ""  # A block that calls a tool has that tool's name.
    call_id: str = ""
    pieces: list[str] = field(default_factory=list)  # The pieces make up the text, or a call's arguments.
    signature: Signature | None = None  # A hosted provider signs its reasoning, and wants that back.
    _closed: bool = False

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    @property
    def hidden_reasoning(self) -> str | None:
        return self.signature.data if self.signature else None

    @property
    def arguments(self) -> dict[str, Any] | None:
        """None unless they are a whole JSON object."""
        try:
            return msgspec.json.decode(self.text, type=dict[str, Any])
        except MALFORMED:
            return None

    def has_whole_arguments(self) -> bool:
        """The last characters are checked first, so that long arguments are not parsed again at every chunk."""
        last_piece = self.pieces[-1].rstrip()
        if last_piece and not last_piece.endswith("}"):
            return False
        return self.arguments is not None

    def extend_call(self, delta: ToolCallDelta) -> None:
        if self._closed or delta.function is None:
            return
        self.name += delta.function.name or ""
        arguments = delta.function.arguments
        if arguments:
            self.pieces.append(arguments if isinstance(arguments, str) else json_text(arguments))

    def close(self) -> None:
        """The client has been told that the block is whole, so later pieces of it are passed over."""
        self._closed = True


class BlockReader:
    """Reads the first choice of a reply, from its chunks or from one plain document."""

    def __init__(self) -> None:
        self.model: str | None = None
        self.blocks: list[Block] = []
        self.finish_reason: str | None = None
        self.stop_string: Any = None  # Some engines name the stop string that ended the reply.
        self.usage = Usage()
        self._calls: dict[int, Block] = {}  # The key is the call's index in the chat reply.

    def read(self, raw: bytes) -> None:
        """Raises BackendError if the document is not a chat's."""
        document = decode_chat(raw)
        if document.model:
            self.model = document.model
        if document.usage is not None:
            self.usage = document.usage
        if not document.choices:
            return
        choice = document.choices[0]
        if choice.finish_reason:
            self.finish_reason = choice.finish_reason
            self.stop_string = choice.stop_reason or choice.matched_stop
        message = choice.delta or choice.message
        if message is not None:
            self._read_message(message, is_whole=choice.message is not None)

    def finish(self) -> None:
        """Gives an empty object to each call that never got arguments."""
        for call in self._calls.values():
            if not call.pieces:
                call.pieces.append("{}")

    def _read_message(self, message: DecodedMessage, is_whole: bool) -> None:
        signatures = [one for one in message.thinking_blocks or () if one.signature or one.data]
        if message.reasoning and not (is_whole and signatures):
            self._add_text("reasoning", message.reasoning)
        for signature in signatures:
            self._sign(signature)
        if text := message.content or message.refusal:
            self._add_text("text", text)
        for position, delta in enumerate(message.tool_calls or ()):
            index = position if is_whole or delta.index is None else delta.index
            self._add_call(index, delta)

    def _add_text(self, kind: BlockKind, text: str) -> None:
        if not self._is_open(kind):
            self.blocks.append(Block(kind, len(self.blocks)))
        self.blocks[-1].pieces.append(text)

    def _sign(self, signature: Signature) -> None:
        """In a stream, a signature follows the reasoning that it covers. Hidden reasoning is a block with no text."""
        if signature.data or not self._is_open("reasoning"):
            self.blocks.append(Block("reasoning", len(self.blocks), pieces=[signature.thinking or ""]))
        self.blocks[-1].signature = signature

    def _is_open(self, kind: BlockKind) -> bool:
        return bool(self.blocks) and self.blocks[-1].kind == kind and self.blocks[-1].signature is None

    def _add_call(self, index: int, delta: ToolCallDelta) -> None:
        if index not in self._calls:
            call = Block("call", len(self.blocks), call_id=delta.id or new_id("call"))
            self._calls[index] = call
            self.blocks.append(call)
        self._calls[index].extend_call(delta)
