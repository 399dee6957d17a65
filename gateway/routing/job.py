"""One request as routing sees it."""

from dataclasses import dataclass
from math import inf
from typing import Literal

from gateway.stored.request_log import Source
from gateway.wire.request import Request

Priority = Literal["high", "normal", "low"]


@dataclass(frozen=True, eq=False, slots=True)
class Job:
    """What the client asked for. What then happens to it is kept by the router."""

    request: Request
    priority: Priority = "normal"
    source: Source = "live"
    deadline: float = inf  # Generation must start by this time.
    min_quality: float | None = None
    from_admin: bool = False
