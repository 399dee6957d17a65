"""What each user of a run will send. All sizes and times are scaled ones."""

from dataclasses import dataclass
from typing import Any

from gateway.stored.traces.outlines import reply_tokens
from gateway.stored.traces.rows import TraceRow
from testbed.traffic.prompts import Prompt

_MAX_TOKENS = 32_000  # Every request asks for this many, whatever it will get, as coding agents do.


@dataclass(frozen=True, eq=False, slots=True)
class UserTurn:
    row: TraceRow  # The turn was made from this row, which is kept as it was before scaling.
    prompt: Prompt
    reply_tokens: int
    think_s: float  # The user pauses this long before it, unless it is the user's first turn.

    @classmethod
    def of(cls, row: TraceRow, prompt: Prompt, scale: int) -> "UserTurn":
        return cls(row, prompt, reply_tokens(row, scale), row.think_s / scale)

    @property
    def prompt_tokens(self) -> int:
        return sum(message.tokens for message in self.prompt)

    def body(self) -> dict[str, Any]:
        return {
            "model": "m",
            "stream": True,
            "stream_options": {"include_usage": True},
            "max_tokens": _MAX_TOKENS,
            "messages": [{"role": message.role, "content": message.text} for message in self.prompt],
        }


@dataclass(frozen=True, eq=False, slots=True)
class ScriptedUser:
    """It sends each turn when the one before has ended. In an open loop, each user has one turn."""

    starts_at: float
    turns: list[UserTurn]
