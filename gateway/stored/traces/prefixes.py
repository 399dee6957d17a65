"""Turns a trace's lists of block hashes into references to earlier rows."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


class BackReference(NamedTuple):
    back: int  # The prefix was last seen this many rows earlier. A new prefix has 0.
    blocks: int


@dataclass(slots=True)
class _Node:
    latest_row: int
    children: dict[Hashable, "_Node"] = field(default_factory=dict)


class PrefixTree:
    def __init__(self) -> None:
        self._root = _Node(latest_row=0)
        self._rows = 0

    def add(self, hashes: Sequence[Hashable]) -> BackReference:
        """Takes the next row, and finds the latest one with which it has the longest prefix in common."""
        shared = BackReference(back=0, blocks=0)
        node = self._root
        for depth, block in enumerate(hashes, start=1):
            if block in node.children:
                node = node.children[block]
                shared = BackReference(self._rows - node.latest_row, depth)
                node.latest_row = self._rows
            else:
                node.children[block] = _Node(self._rows)
                node = node.children[block]
        self._rows += 1
        return shared
