"""A line of the request log. The gateway writes it, and `paceline bench --trace` replays it."""

from typing import Literal

from msgspec import Struct

Outcome = Literal["ok", "client_error", "backend_error", "refused", "cancelled"]
Source = Literal["live", "bench", "eval"]


class LoggedRequest(Struct, kw_only=True):
    """One finished request, without its prompt, its reply or its key. docs/metrics.md describes each field."""

    version: Literal[1] = 1
    time: float  # This is its arrival, in seconds since the epoch.
    id: str
    endpoint: str
    source: Source
    key: str | None  # This is the key's name.
    model: str | None
    variant: str | None
    backend: str | None
    stream: bool
    status: int | None
    outcome: Outcome
    error: str | None
    attempts: int
    queue_s: float
    ttft_s: float | None
    e2e_s: float
    prompt_tokens: int | None
    cached_tokens: int | None
    output_tokens: int | None
    max_tokens: int | None
