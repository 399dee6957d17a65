"""The contents of `run.json`."""

from typing import Literal, Self

from msgspec import Struct

from loadtests.workload.profile import Load, Profile

Settings = dict[str, str]  # It has a value for each name that `--vary` gave.
FORMAT_VERSION: Literal[2] = 2  # Version 1 had one load and no settings.


def describe_settings(settings: Settings) -> str:
    return " ".join(f"{name}={value}" for name, value in settings.items())


class BenchTarget(Struct):
    """What is measured: a name that a gateway serves, or a bare server."""

    name: str
    url: str  # Requests go to /chat/completions under this.
    model: str  # This is what requests name as their model.
    gateway: str | None = None  # This is the gateway's URL. A bare server has none.
    needs_key: bool = False
    engine: str = ""
    checkpoint: str = ""
    busy: int = 0  # Others had so many requests open on it before the run.
    quality: float | None = None  # This is its score as a share of the score of `reference`.
    quality_source: str | None = None
    reference: str | None = None
    agreement_method: str | None = None  # With this, `quality` is instead its top-1 agreement with `reference`.
    settings: Settings = {}

    def is_same(self, other: Self) -> bool:
        return self.name == other.name and self.settings == other.settings


class FailedStart(Struct):
    """What could not be measured, or not to the end, because it did not start."""

    target: str  # This is empty if the gateway did not start, or had no targets.
    settings: Settings
    cause: str


class Stage(Struct, kw_only=True):
    """One target under one load for one duration. Stages never overlap."""

    index: int
    target: str
    settings: Settings = {}
    repeat: int = 0
    warmup: bool = False
    rate: float | None = None  # A closed loop has none.
    users: int | None = None  # An open loop has none.
    duration_s: float
    load_s: float | None = None  # The target's engine took so long to load just before this stage.
    complete: bool = False
    workers: int = 0
    cpu_share: float = 0  # The busiest generator process used this share of one core.
    loop_lag_ms: dict[int, int] = {}  # This counts the generator's timer ticks by how late they were.
    other_requests: int = 0  # The gateway sent so many other requests to the same backends.

    @property
    def load(self) -> Load:
        load = self.rate or self.users
        assert load, "a stage has a rate or users"
        return load

    @property
    def draw(self) -> str:
        """Stages with the same draw and rate get the same arrivals and prompts."""
        return "warmup" if self.warmup else str(self.repeat)


class RunSetup(Struct):
    """When a run was made, and on what."""

    label: str
    started: str
    versions: dict[str, str]
    hardware: str


class Run(Struct, kw_only=True):
    version: Literal[1, 2] = FORMAT_VERSION
    setups: list[RunSetup]  # There are several when runs made apart were merged.
    profile_name: str
    profile: Profile
    prompts: str | None = None  # This and `trace` hold a count and a digest, never the contents.
    trace: str | None = None
    varied: dict[str, list[str]] = {}
    digest: str = ""  # A command resumes this run only if all that it asks for has the same digest.
    targets: list[BenchTarget]  # A target is here once for each combination of settings.
    failed_starts: list[FailedStart] = []
    notices: list[str] = []
    faults: list[str] = []  # These are the generator's own, and they make the run invalid.
    stages: list[Stage] = []
    parts: int = 1  # Each part has a Locust of its own and, if settings are varied, a gateway of its own.
    parts_done: int = 0
    complete: bool = False

    def add_target(self, target: BenchTarget) -> None:
        """One that an earlier part measured keeps its place and its description."""
        if not any(target.is_same(known) for known in self.targets):
            self.targets.append(target)

    def record_failure(self, target: str, settings: Settings, cause: str) -> None:
        self.failed_starts.append(FailedStart(target, settings, cause))

    def has_failed(self, target: str, settings: Settings) -> bool:
        return any(each.target == target and each.settings == settings for each in self.failed_starts)

    def has_failed_whole(self, settings: Settings) -> bool:
        """Whether nothing is left to measure with these settings."""
        failed = {each.target for each in self.failed_starts if each.settings == settings}
        known = {each.name for each in self.targets if each.settings == settings}
        return "" in failed or (bool(failed) and known <= failed)

    def end_part(self) -> None:
        self.parts_done += 1
        self.complete = self.parts_done == self.parts

    def stages_of(self, target: BenchTarget) -> list[Stage]:
        return [stage for stage in self.stages if stage.target == target.name and stage.settings == target.settings]

    def title(self, target: str, settings: Settings) -> str:
        """What reports call a target with these settings. The name is left out if all have the same one."""
        if not settings:
            return target
        if not target or all(each.name == target for each in self.targets):
            return describe_settings(settings)
        return f"{target} with {describe_settings(settings)}"
