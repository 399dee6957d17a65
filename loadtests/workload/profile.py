"""A load profile says what to send, how fast, and what counts as good."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

MAX_ARRIVALS = 1_000_000  # The limit applies to one repeat.
MAX_LOADS = 50
MAX_SECONDS = 30 * 24 * 3600
MAX_TOKENS = 2_000_000
DEFAULT_USERS = 4
RESERVED_FIELDS = {"model", "messages", "stream", "stream_options", "max_tokens"}  # The benchmark sets these.
CHAT_KEYS = ("turns", "prefix_tokens", "media")  # These shape a made-up chat.

Seconds = Annotated[float, Meta(ge=0, le=MAX_SECONDS)]
Limit = Annotated[float, Meta(gt=0, le=MAX_SECONDS)]
Count = Annotated[int, Meta(ge=1, le=MAX_TOKENS)]
# A span is an exact count, or a range to draw one from. In this union, `tuple[Count, Count]` crashes msgspec 0.23.
Span = Count | Annotated[tuple[Count, ...], Meta(min_length=2, max_length=2)]
Users = Annotated[int, Meta(ge=1, le=100_000)]
Rate = Annotated[float, Meta(gt=0, le=100_000)]
Load = int | float  # It is a number of users in a closed loop, and a rate in an open one.
Metric = Literal["ttft", "tpot", "e2e"]


class Objective(Struct, forbid_unknown_fields=True):
    """A request is good when it succeeds within these limits; the objective holds when `share` of them are."""

    ttft_s: Limit | None = None
    tpot_s: Limit | None = None
    e2e_s: Limit | None = None
    share: Annotated[float, Meta(gt=0, le=1)] = 0.95

    def __str__(self) -> str:
        limits = {"to the first token": self.ttft_s, "a token": self.tpot_s, "in all": self.e2e_s}
        stated = " and ".join(f"{limit:g} s {what}" for what, limit in limits.items() if limit)
        return f"at most {stated}" if stated else "success, however slow"


class Profile(Struct, forbid_unknown_fields=True):
    """examples/profiles/annotated.yaml describes each field."""

    version: Literal[1] = 1
    description: str = ""

    users: Users | Annotated[list[Users], Meta(min_length=1, max_length=MAX_LOADS)] | None = None
    ramp_s: Seconds | None = None
    rate: Rate | Annotated[list[Rate], Meta(min_length=1, max_length=MAX_LOADS)] | None = None
    arrivals: Literal["poisson", "constant", "bursty"] = "poisson"
    sweep: bool = False

    duration_s: Limit = 10
    warmup_s: Seconds = 2
    repeats: Annotated[int, Meta(ge=1, le=1000)] = 3
    timeout_s: Limit = 600
    seed: Annotated[int, Meta(ge=0, lt=2**63 - 1)] = 0

    endpoint: Literal["chat", "embeddings", "rerank"] = "chat"
    texts: Span = 1
    agent: bool = False
    shrink: Annotated[float, Meta(ge=1, le=10_000)] = 1
    input_tokens: Span = 128
    output_tokens: Span = 64
    fixed_output: bool = True
    prefix_tokens: Annotated[int, Meta(ge=0, le=MAX_TOKENS)] = 0
    prefixes: Count = 1
    turns: Span = 1
    think_s: Seconds = 0
    media: Literal["image", "video"] | None = None
    media_pixels: Annotated[int, Meta(ge=16, le=4096, multiple_of=2)] = 448
    salt: bool = True
    body: dict[str, Any] = {}

    metric: Metric = "e2e"
    objective: Objective = msgspec.field(default_factory=lambda: Objective(ttft_s=2, tpot_s=0.1))
    thresholds: list[str] = []

    def __post_init__(self) -> None:
        if self.users and self.rate:
            raise ValueError("set `users` (closed loop) or `rate` (open loop), not both")
        if self.sweep and (not self.rate or len(self.loads) > 1):
            raise ValueError("a sweep needs a `rate` to start from, only one, and no `users`")
        if self.rate and max(self.loads) * max(self.duration_s, self.warmup_s) > MAX_ARRIVALS:
            raise ValueError(f"`rate` times `duration_s` is over {MAX_ARRIVALS:,} requests; use more `repeats` instead")
        for key in ("input_tokens", "output_tokens", "turns", "texts"):
            low, high = bounds(getattr(self, key))
            if low > high:
                raise ValueError(f"`{key}` is a range, so write it as [{high}, {low}]")
        if reserved := self.body.keys() & RESERVED_FIELDS:
            raise ValueError(f"`body` may not set `{min(reserved)}`: the benchmark does")
        if self.agent:
            self._check_unused(("input_tokens", "output_tokens", "think_s", *CHAT_KEYS), "`agent`")
        if self.endpoint == "chat":
            self._check_unused(("texts",), "chat")
        else:
            self._check_retrieval()
        if not self.rate and not self.users:
            self.users = DEFAULT_USERS

    def _check_retrieval(self) -> None:
        """Such a reply comes whole, so a limit on the first token is one on all of it."""
        self._check_unused(("agent", "output_tokens", "metric", *CHAT_KEYS), self.endpoint)
        if max(bounds(self.texts)) * max(bounds(self.input_tokens)) > MAX_TOKENS:
            raise ValueError(f"`texts` times `input_tokens` is over {MAX_TOKENS:,} tokens in a request")
        self.objective = Objective(e2e_s=self.objective.e2e_s or self.objective.ttft_s, share=self.objective.share)

    def _check_unused(self, keys: tuple[str, ...], load: str) -> None:
        for field in msgspec.structs.fields(self):
            if field.name in keys and getattr(self, field.name) != field.default:
                raise ValueError(f"`{field.name}` does not go with {load}")

    @property
    def loads(self) -> list[Load]:
        """The rates or the numbers of users, from the lowest."""
        given = self.rate or self.users or DEFAULT_USERS
        return sorted(set(given)) if isinstance(given, list) else [given]

    @property
    def has_several_loads(self) -> bool:
        return self.sweep or len(self.loads) > 1


def bounds(span: Span) -> tuple[int, int]:
    if isinstance(span, int):
        return span, span
    low, high = span
    return low, high


def mean(span: Span) -> float:
    low, high = bounds(span)
    return (low + high) / 2
