"""Collects what a parser finds into the `delta` of a chat chunk."""

import secrets
from typing import Any


class DeltaBuilder:
    def __init__(self) -> None:
        self.calls = 0  # The count covers the calls opened so far, in all deltas.
        self._delta: dict[str, Any] = {}

    def add_reasoning(self, text: str) -> None:
        self._delta["reasoning_content"] = self._delta.get("reasoning_content", "") + text

    def add_content(self, text: str) -> None:
        self._delta["content"] = self._delta.get("content", "") + text

    def open_call(self, name: str) -> None:
        call = {
            "index": self.calls,
            "id": f"call_{secrets.token_hex(12)}",
            "type": "function",
            "function": {"name": name, "arguments": ""},
        }
        self._delta.setdefault("tool_calls", []).append(call)
        self.calls += 1

    def add_arguments(self, text: str) -> None:
        """Continues the JSON arguments of the last call, which an earlier delta may have opened."""
        if "tool_calls" not in self._delta:
            self._delta["tool_calls"] = [{"index": self.calls - 1, "function": {"arguments": ""}}]
        self._delta["tool_calls"][-1]["function"]["arguments"] += text

    def take(self) -> dict[str, Any]:
        """What was added since the last call, which may be nothing."""
        delta = self._delta
        self._delta = {}
        return delta
