"""The contents of `run.json`."""

from typing import Literal

from msgspec import Struct

from loadtests.workload.profile import Profile


class BenchTarget(Struct):
    name: str
    url: str  # to which /chat/completions is added
    model: str  # as sent
    gateway: str | None = None  # its URL; none for a bare server
    needs_key: bool = False
    engine: str = ""
    checkpoint: str = ""
    busy: int = 0  # others' requests that were open on it before the run
    quality: float | None = None  # its recovery, as the gateway knew it
    quality_source: str | None = None
    reference: str | None = None  # what that is a share of


class Stage(Struct, kw_only=True):
    """One target under one load for one duration. Stages never overlap."""

    index: int
    target: str
    repeat: int = 0
    warmup: bool = False
    rate: float | None = None
    duration_s: float
    complete: bool = False
    workers: int = 0
    cpu_share: float = 0  # of one core, in the busiest generator process
    loop_lag_ms: dict[int, int] = {}  # how many timer ticks were so late
    other_requests: int = 0

    @property
    def draw(self) -> str:
        """Stages with the same draw and rate get the same arrivals and prompts."""
        return "warmup" if self.warmup else str(self.repeat)


class RunSetup(Struct):
    label: str
    started: str
    versions: dict[str, str]
    hardware: str


class Run(Struct, kw_only=True):
    version: Literal[1] = 1
    setups: list[RunSetup]  # several when runs made apart were merged
    profile_name: str
    profile: Profile
    prompts: str | None = None  # a count and a digest, never the text
    trace: str | None = None
    targets: list[BenchTarget]
    notices: list[str] = []
    faults: list[str] = []  # the generator's own, which make the run invalid
    stages: list[Stage] = []
    complete: bool = False
