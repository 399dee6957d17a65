"""A line of the request log. The gateway writes it, and `paceline bench` and `paceline plan` replay it."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from gateway.stored.entries.entry import BadEntry

Outcome = Literal["ok", "client_error", "backend_error", "refused", "cancelled"]
Source = Literal["live", "bench", "eval"]
Priority = Literal["high", "normal", "low"]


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
    key_wait_s: float = 0.0
    swap_wait_s: float = 0.0
    load_s: float = 0.0
    ttft_s: float | None
    e2e_s: float
    prompt_tokens: int | None
    cached_tokens: int | None
    output_tokens: int | None
    max_tokens: int | None
    adjusted: Sequence[str] = ()
    asked_for: str | None = None  # This is the config's name that `model` selected, and never a client's own text.
    priority: Priority = "normal"
    ttft_limit_s: float | None = None
    prefix_of: str | None = None  # This is the `id` of an earlier line, whose prompt began in the same way.
    prefix_tokens: int | None = None


Tokens = Annotated[int, Meta(ge=0, le=2_000_000)]
_Seconds = Annotated[float, Meta(ge=0, le=1e11)]


class LoggedArrival(Struct, kw_only=True, gc=False):
    """The fields of a `LoggedRequest` that a replay needs. Most are optional, so a trimmed log can be replayed too."""

    version: int = 1
    time: _Seconds
    id: str | None = None
    endpoint: str | None = None
    source: str | None = "live"
    key: str | None = None
    model: str | None = None
    variant: str | None = None
    backend: str | None = None
    stream: bool = True
    outcome: str | None = None
    error: str | None = None
    queue_s: _Seconds = 0.0
    ttft_s: _Seconds | None = None
    e2e_s: _Seconds | None = None
    prompt_tokens: Tokens | None = None
    cached_tokens: Tokens | None = None
    output_tokens: Tokens | None = None
    max_tokens: Annotated[int, Meta(ge=0, le=2**31)] | None = None
    asked_for: str | None = None
    priority: Priority | None = None  # Only a log from before this field and its neighbours has None.
    ttft_limit_s: float | None = None
    prefix_of: str | None = None
    prefix_tokens: Tokens | None = None


def logged_arrivals(lines: Iterable[str]) -> Iterator[LoggedArrival]:
    """Passes over lines that are not requests, such as the gateway's other output. Raises BadEntry."""
    for number, line in enumerate(lines, 1):
        fields = _json_object_in(line)
        if "time" not in fields or "prompt_tokens" not in fields:
            continue
        try:
            arrival = msgspec.convert(fields, LoggedArrival, strict=False)
        except msgspec.ValidationError as error:
            raise BadEntry(str(error), f"line {number}") from None
        if arrival.version != 1:
            raise BadEntry(f"log version {arrival.version} needs a newer Paceline", f"line {number}")
        yield arrival


def _json_object_in(line: str) -> dict[str, Any]:
    """It may follow a prefix, such as the service's name in `docker compose logs`. Other lines have no fields."""
    _prefix, brace, rest = line.partition("{")
    try:
        return dict(json.loads(brace + rest))
    except (ValueError, RecursionError):
        return {}
