"""The traces that the scenarios use."""

from typing import Literal

TraceName = Literal["agents", "mooncake", "azure-code", "azure-conv"]

# This much of each trace is used.
TRACE_SESSIONS = 150
TRACE_ROWS: dict[TraceName, int] = {"mooncake": 5000, "azure-code": 4400, "azure-conv": 9000}


class UnfitTrace(ValueError):
    """A scenario's load cannot be made from these rows."""
