"""A trace, as a list of rows. It holds sizes and times, and no text."""

from typing import Literal, NamedTuple

TraceName = Literal["agents", "mooncake", "azure-code", "azure-conv"]

# This much of each trace is used.
TRACE_SESSIONS = 150
TRACE_ROWS: dict[TraceName, int] = {"mooncake": 5000, "azure-code": 4400, "azure-conv": 9000}

LONGEST_PROMPT = 128_000
LONGEST_REPLY = 2048
LONGEST_PAUSE_S = 30


class UnfitTrace(ValueError):
    """A scenario's load cannot be made from these rows."""


class TraceRow(NamedTuple):
    """One request, before scaling. The first `shared` tokens of its prompt are those of the row `back` rows earlier.

    In a session's row with `back` 0, `shared` is the size of a preamble that all sessions have in common.
    """

    prompt: int
    output: int
    back: int = 0
    shared: int = 0
    at_ms: int = 0  # Only a trace of arrivals sets this.
    session: int = 0  # Only a trace of sessions sets this.
    think_s: float = 0  # The client pauses this long before this turn of its session.

    def clipped(self) -> "TraceRow":
        """A run is too short for the rare reply or pause that takes many minutes."""
        return self._replace(output=min(self.output, LONGEST_REPLY), think_s=min(self.think_s, LONGEST_PAUSE_S))
