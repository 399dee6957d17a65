"""The contents of `run.json`."""

from typing import Literal

from msgspec import Struct

from loadtests.workload.profile import Profile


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


class Stage(Struct, kw_only=True):
    """One target under one load for one duration. Stages never overlap."""

    index: int
    target: str
    repeat: int = 0
    warmup: bool = False
    rate: float | None = None  # A closed loop has none.
    duration_s: float
    complete: bool = False
    workers: int = 0
    cpu_share: float = 0  # The busiest generator process used this share of one core.
    loop_lag_ms: dict[int, int] = {}  # This counts the generator's timer ticks by how late they were.
    other_requests: int = 0  # The gateway sent so many other requests to the same backends.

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
    version: Literal[1] = 1
    setups: list[RunSetup]  # There are several when runs made apart were merged.
    profile_name: str
    profile: Profile
    prompts: str | None = None  # This and `trace` hold a count and a digest, never the contents.
    trace: str | None = None
    targets: list[BenchTarget]
    notices: list[str] = []
    faults: list[str] = []  # These are the generator's own, and they make the run invalid.
    stages: list[Stage] = []
    complete: bool = False
