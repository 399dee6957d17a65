"""Load profiles: the YAML files that say what to send, how fast, and what counts as good."""

import difflib
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import yaml
from msgspec import Meta, Struct

from loadtests.errors import UsageError
from loadtests.workload.entries import read_text

BUILT_IN = Path(__file__).parent.parent / "profiles"
MAX_ARRIVALS = 1_000_000  # in one repeat

Seconds = Annotated[float, Meta(ge=0, le=30 * 86400)]
Limit = Annotated[float, Meta(gt=0, le=30 * 86400)]
Count = Annotated[int, Meta(ge=1, le=2_000_000)]
# Exact, or drawn evenly from a range. Not `tuple[Count, Count]`: in this union, that crashes msgspec 0.23.
Span = Count | Annotated[tuple[Count, ...], Meta(min_length=2, max_length=2)]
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
    version: Literal[1] = 1
    description: str = ""

    users: Annotated[int, Meta(ge=1, le=100_000)] | None = None
    ramp_s: Seconds | None = None
    rate: Annotated[float, Meta(gt=0, le=100_000)] | None = None
    arrivals: Literal["poisson", "constant", "bursty"] = "poisson"
    sweep: bool = False

    duration_s: Limit = 10
    warmup_s: Seconds = 2
    repeats: Annotated[int, Meta(ge=1, le=1000)] = 3
    timeout_s: Limit = 600
    seed: Annotated[int, Meta(ge=0, lt=2**63 - 1)] = 0

    input_tokens: Span = 128
    output_tokens: Span = 64
    fixed_output: bool = True
    prefix_tokens: Annotated[int, Meta(ge=0, le=2_000_000)] = 0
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
        if self.sweep and not self.rate:
            raise ValueError("a sweep needs a `rate` to start from, and no `users`")
        if self.rate and self.rate * max(self.duration_s, self.warmup_s) > MAX_ARRIVALS:
            raise ValueError(f"`rate` times `duration_s` is over {MAX_ARRIVALS:,} requests; use more `repeats` instead")
        for key in ("input_tokens", "output_tokens", "turns"):
            low, high = bounds(getattr(self, key))
            if low > high:
                raise ValueError(f"`{key}` is a range, so write it as [{high}, {low}]")
        if reserved := self.body.keys() & {"model", "messages", "stream", "stream_options", "max_tokens"}:
            raise ValueError(f"`body` may not set `{min(reserved)}`: the benchmark does")
        if not self.rate:
            self.users = self.users or 4


def bounds(span: Span) -> tuple[int, int]:
    return (span, span) if isinstance(span, int) else (span[0], span[1])


def mean(span: Span) -> float:
    return math.fsum(bounds(span)) / 2


def built_in() -> list[str]:
    return sorted(path.stem for path in BUILT_IN.glob("*.yaml"))


def read_settings(name: str) -> dict[str, Any]:
    """The keys that a built-in profile or a profile file sets, checked."""
    path = BUILT_IN / f"{name}.yaml" if name in built_in() else Path(name)
    if not path.exists():
        raise UsageError(f"No profile `{name}`: give a file, or one of {', '.join(built_in())}.")
    text = read_text(path)
    try:
        settings = yaml.safe_load(text)
    except (yaml.YAMLError, RecursionError) as error:
        raise UsageError(f"{path}: not valid YAML: {error}") from None
    if not isinstance(settings, dict):
        raise UsageError(f"{path}: a profile holds lines such as `users: 4`.")
    keys = re.findall(r"^(\w+) *:", text, re.MULTILINE)  # YAML would let the last one win
    if repeated := [key for key in keys if keys.count(key) > 1]:
        raise UsageError(f"{path}: duplicate key `{repeated[0]}`.")
    to_profile(settings, str(path))
    return settings


def to_profile(settings: Mapping[str, Any], source: str) -> Profile:
    try:
        return msgspec.convert(settings, Profile, strict=False)
    except msgspec.ValidationError as error:
        message = str(error).replace("`$.", "`")
        if unknown := re.search(r"unknown field `(.*?)`", message):
            keys = (Objective if "at `objective`" in message else Profile).__struct_fields__
            close = difflib.get_close_matches(unknown[1].lower(), keys, n=1)
            message += f". Did you mean `{close[0]}`?" if close else f". The keys are {', '.join(keys)}."
        elif choice := re.search(r"Invalid enum value .* at `(\w+)`", message):
            choices = re.findall(r"'(\w+)'", str(Profile.__annotations__[choice[1]]))
            message += f". It can be {', '.join(choices)}." if choices else ". This needs a newer Paceline."
        raise UsageError(f"{source}: {message}") from None
