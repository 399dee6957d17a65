"""What `GET /admin/backends` returns. The gauges, `paceline status` and the load tests all read these structs."""

from enum import StrEnum
from typing import Literal

import msgspec
from msgspec import Struct

BreakerState = Literal["closed", "open", "half-open"]
LimitSource = Literal["config", "engine", "learned"]


class Health(StrEnum):
    """The state of a backend or a target, in one word."""

    STARTING = "starting"  # Its first probe has not ended, or the gateway is starting its engine.
    UP = "up"
    PAUSED = "paused"  # It has asked for a pause with `Retry-After`.
    FAILING = "failing"  # It passes its probes, but requests fail on it.
    DOWN = "down"
    DRAINED = "drained"
    STOPPED = "stopped"  # The gateway will start its engine when a request needs it.


class Phase(StrEnum):
    """Where an engine that the gateway starts and stops stands."""

    STOPPED = "stopped"
    STARTING = "starting"
    RUNNING = "running"
    DRAINING = "draining"  # It finishes its open requests, and then stops.
    STOPPING = "stopping"


class LifecycleStatus(Struct, kw_only=True):
    phase: Phase
    group: str | None
    starts: int
    failed_starts: int
    crashes: int
    load_s: float | None  # Its last start took this long.
    loading_s: float  # All its starts together have taken this long, failed ones included.
    last_output: list[str] = []  # It printed these lines before it last failed. Only admins get them.


class SpeedStatus(Struct, kw_only=True):
    observations: int
    prefill_tokens_per_s: float
    decode_tokens_per_s: float  # This is for a request that has the engine to itself.
    step_s: float
    sequence_s: float
    rates: dict[str, float] = {}  # These are the seconds for one unit of each kind of work, unrounded.
    largest_batch: int = 0  # The rates rest on batches and prompts up to these sizes.
    longest_prompt_tokens: int = 0


class LatencyStatus(Struct, kw_only=True):
    """These are medians over the target's share of the last requests that finished."""

    requests: int
    ttft_p50_s: float | None  # It is None if none of them was streamed.
    e2e_p50_s: float


class TargetStatus(Struct, kw_only=True):
    name: str
    model: str
    variant: str
    checkpoint: str
    up: bool
    problem: str | None
    cold: bool
    inputs: list[str] | None
    context: int | None
    quality: float | None
    quality_source: str | None
    reference: str | None
    inflight: int
    speed: SpeedStatus | None
    latency: LatencyStatus | None = None


class EngineStatus(Struct, kw_only=True):
    """The engine's own figures, which include the requests that others sent."""

    running: int
    waiting: int | None
    cache_usage: float | None
    cache_tokens: int | None = None


class BackendStatus(Struct, kw_only=True):
    name: str
    kind: str
    role: str
    optional: bool
    up: bool  # A drained backend is still up if it passes its probes.
    state: Health
    problem: str | None
    breaker: BreakerState
    inflight: int
    limit: int | None
    limit_source: LimitSource | None
    slots: int | None = None  # It runs this many requests at once. A learned limit is a little higher.
    foreign_requests: float
    slowdown: float
    engine: EngineStatus | None
    requests: dict[str, int]  # These are the attempts so far, by source.
    targets: list[TargetStatus]
    lifecycle: LifecycleStatus | None = None  # There is one if the gateway starts and stops its engine.


class CallerStatus(Struct, kw_only=True):
    key: str | None  # This is the key's name.
    admin: bool


class KeyRules(Struct, kw_only=True):
    share: float
    max_concurrency: int | None


class RoutingRules(Struct, kw_only=True):
    """The rest of the config that decides where a request goes and when. `paceline plan` routes by it."""

    queue_timeout_s: float
    aliases_by_model: dict[str, list[str]]
    fallbacks_by_model: dict[str, list[str]]
    keys: dict[str, KeyRules]  # They are by name.


class FleetStatus(Struct, kw_only=True):
    version: str
    policy: str
    queued: int
    queued_by_model: dict[str, int]
    min_quality_by_model: dict[str, float | None]
    max_queue: int
    backends: list[BackendStatus]
    rules: RoutingRules | None = None  # Only admins get them.
    caller: CallerStatus | None = None
    state_problem: str | None = None  # Speeds and usage cannot be saved, for this reason. Only admins get it.


def decode_status(document: bytes) -> FleetStatus:
    """Raises ValueError if the document is not a gateway's status."""
    return msgspec.json.decode(document, type=FleetStatus)
