"""Gives an engine's tool calls the one shape from which every SDK puts together the right ones.

SDKs join a stream's deltas by `index`, and add up their strings. So each call needs an index of its own, counted from
0, and its id, type and name must come only once. Agents find a call's result by its id, so no two may share one.
"""

import secrets
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from gateway.wire.history import is_json_object
from gateway.wire.json_text import json_text


@dataclass(slots=True)
class _Call:
    index: int
    engine_id: str
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    began_without_arguments: bool = False
    was_named_again: bool = False  # Its name has come again, with no arguments since.

    @property
    def is_whole(self) -> bool:
        return is_json_object("".join(self.arguments))


@dataclass(frozen=True, slots=True)
class _Piece:
    """What one delta says. A field that it lacks is empty."""

    engine_index: str
    id: str
    name: str
    arguments: str

    @property
    def opens_arguments(self) -> bool:
        return self.arguments.lstrip().startswith("{")


class ToolCalls:
    """The calls of one choice."""

    def __init__(self, earlier_ids: Collection[str]) -> None:
        """`earlier_ids` are those of the calls in the conversation so far."""
        self._used_ids = set(earlier_ids)
        self._count = 0
        self._latest: dict[str, _Call] = {}  # The key is the engine's index, and "" stands for any.
        self._by_id: dict[tuple[str, str], _Call] = {}  # The key is the engine's index and id.

    def tidy_whole(self, call: dict[str, Any]) -> None:
        """Changes a call of a plain reply, in place."""
        piece = _read(call)
        call["id"] = self._unused_id(piece.id)
        if "function" in call:
            call["type"] = "function"
            call["function"] = _function_of(call) | {"arguments": piece.arguments}

    def tidy_delta(self, delta: dict[str, Any]) -> None:
        """Changes a piece of a streamed call, in place."""
        piece = _read(delta)
        function = _function_of(delta) | {"arguments": piece.arguments}
        function.pop("name", None)
        delta.pop("id", None)
        kind = delta.pop("type", None) or "function"

        known = self._by_id.get((piece.engine_index, piece.id)) or self._latest.get(piece.engine_index)
        name = piece.name
        if known and not _begins_another(known, piece):
            call = known
        else:
            call = self._open(piece)
            delta |= {"id": self._unused_id(piece.id), "type": kind}
            name = name or (known.name if known and known.was_named_again else "")

        if name and name != call.name:  # A name may come late, or in pieces.
            call.name += name
            function["name"] = name
        elif name and not piece.arguments:
            call.was_named_again = True
        if piece.arguments and _repeats_arguments(call, piece):
            function["arguments"] = ""
        elif piece.arguments:
            call.arguments.append(piece.arguments)
            call.was_named_again = False

        delta["index"] = call.index
        if "custom" not in delta:
            delta["function"] = function

    def _open(self, piece: _Piece) -> _Call:
        call = _Call(self._count, piece.id, began_without_arguments=not piece.arguments)
        self._count += 1
        self._latest[piece.engine_index] = self._latest[""] = call
        if piece.id:
            self._by_id[piece.engine_index, piece.id] = call
        return call

    def _unused_id(self, engine_id: str) -> str:
        call_id = engine_id if engine_id and engine_id not in self._used_ids else f"call_{secrets.token_hex(12)}"
        self._used_ids.add(call_id)
        return call_id


def _begins_another(call: _Call, piece: _Piece) -> bool:
    """Whether a delta at this call's index belongs to a new call. Some engines give every call the index 0."""
    has_new_id = bool(piece.id and call.engine_id) and piece.id != call.engine_id
    if has_new_id and (piece.name or not piece.engine_index):
        # Some engines draw a new id for every delta, and repeat the name.
        is_midway = bool(piece.arguments) and not (piece.opens_arguments and call.arguments)
        return piece.name != call.name or not is_midway or call.is_whole
    if piece.name and piece.name != call.name:
        return bool(call.arguments and call.name)
    is_named = bool(piece.name) or call.was_named_again
    return is_named and piece.opens_arguments and call.is_whole and not _repeats_arguments(call, piece)


def _repeats_arguments(call: _Call, piece: _Piece) -> bool:
    """Some engines follow the pieces of a call with all of it."""
    came_in_pieces = len(call.arguments) > 1 or (call.began_without_arguments and not call.was_named_again)
    if not came_in_pieces or not piece.opens_arguments:
        return False
    return piece.arguments == "".join(call.arguments) and call.is_whole


def _read(delta: dict[str, Any]) -> _Piece:
    function = _function_of(delta)
    index = delta.get("index")
    arguments = function.get("arguments")
    if arguments is not None and not isinstance(arguments, str):
        arguments = json_text(arguments)
    return _Piece(
        engine_index="" if index is None else str(index),
        id=str(delta.get("id") or ""),
        name=str(function.get("name") or ""),
        arguments=arguments or "",
    )


def _function_of(call: dict[str, Any]) -> dict[str, Any]:
    function = call.get("function")
    return function if isinstance(function, dict) else {}
