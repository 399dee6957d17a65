"""A line of `requests.jsonl`."""

from collections.abc import Sequence
from typing import Literal, Self

from msgspec import Struct
from msgspec.structs import replace


class Measurement(Struct, kw_only=True, gc=False):
    """One request. Its durations count from when it was due, which is `offset_s` into its stage."""

    target: str
    load: int | float | None = None  # This is its stage's rate or number of users.
    settings: dict[str, str] = {}  # These are the names that `--vary` gave, and their values in its stage.
    ok: bool = False
    warmup: bool = False
    stage: int = 0
    repeat: int = 0
    conversation: int = 0
    turn: int = 0
    worker: int = 0
    time: float = 0  # This is when it was due, in seconds since the epoch.
    offset_s: float = 0
    lag_s: float = 0  # This is how late the generator sent it.
    queue_s: float | None = None
    ttft_s: float | None = None
    first_answer_s: float | None = None  # This is the time to the first output that is not reasoning.
    tpot_s: float | None = None
    e2e_s: float = 0
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    output_tokens: int | None = None
    max_tokens: int = 0
    status: int | None = None
    error: str | None = None
    cancelled: bool = False  # The run was stopped while it was open, which is no fault of the target's.
    request_id: str | None = None
    model: str | None = None
    variant: str | None = None
    backend: str | None = None
    gaps_s: Sequence[float] = ()  # These are the times between its chunks.

    @property
    def outcome(self) -> Literal["ok", "cancelled", "error"]:
        if self.ok:
            return "ok"
        return "cancelled" if self.cancelled else "error"

    def without_gaps(self) -> Self:
        """The gaps take most of a measurement's memory."""
        return replace(self, gaps_s=())
