"""All that is kept of a request. It never holds a prompt, a reply or a key."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from gateway.routing.cost import Estimate
from gateway.routing.job import Source
from gateway.routing.targets import Target

Outcome = Literal["ok", "client_error", "backend_error", "refused", "cancelled"]


class FailedAttempt(NamedTuple):
    target: Target
    code: str


@dataclass(slots=True)
class Record:
    id: str
    time: float  # of arrival, in seconds since the epoch
    arrived: float  # the same moment on the monotonic clock
    endpoint: str
    source: Source = "live"
    key_name: str | None = None
    model: str | None = None  # None if the request named no known model
    stream: bool = False
    max_tokens: int | None = None

    target: Target | None = None  # of the last attempt
    chosen: Estimate | None = None
    trial: bool = False
    estimates: list[Estimate] = field(default_factory=list)
    excluded: list[tuple[Target, str]] = field(default_factory=list)
    attempts: int = 0
    failed_attempts: list[FailedAttempt] = field(default_factory=list)

    outcome: Outcome = "cancelled"
    status: int | None = None  # None if the client left first
    error_code: str | None = None
    queue_s: float = 0.0
    sent_s: float = 0.0  # from arrival until the last attempt began
    ttft_s: float | None = None  # None if the engine's reply was not streamed
    e2e_s: float = 0.0
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    output_tokens: int | None = None
    choices: int = 1

    @property
    def tpot_s(self) -> float | None:
        steps = (self.output_tokens or 0) / self.choices - 1
        return (self.e2e_s - self.ttft_s) / steps if self.ttft_s is not None and steps > 0 else None
