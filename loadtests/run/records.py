"""What a run measured, as stored in a bench folder: `run.json`, and a line of `requests.jsonl` for each request."""

import time
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from loadtests.errors import UsageError
from loadtests.workload.profile import Profile

RUN_FILE, RECORDS_FILE = "run.json", "requests.jsonl"
FILES = (RUN_FILE, RECORDS_FILE, "summary.json", "summary.csv", "calibration.json", "report.html")


class Target(Struct):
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


class Record(Struct, kw_only=True):
    """One request. Its times count from when it was due, which is `offset_s` into its stage."""

    target: str
    ok: bool = False
    warmup: bool = False
    stage: int = 0
    repeat: int = 0
    conversation: int = 0
    turn: int = 0
    worker: int = 0
    time: float = 0
    offset_s: float = 0
    lag_s: float = 0
    queue_s: float | None = None
    ttft_s: float | None = None
    first_answer_s: float | None = None
    tpot_s: float | None = None
    e2e_s: float = 0
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    output_tokens: int | None = None
    max_tokens: int = 0
    status: int | None = None
    error: str | None = None
    cancelled: bool = False  # by us, when the run was stopped: no fault of the target's
    request_id: str | None = None
    model: str | None = None
    variant: str | None = None
    backend: str | None = None
    gaps_s: list[float] = []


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


class Setup(Struct):
    label: str
    started: str
    versions: dict[str, str]
    hardware: str


class Run(Struct, kw_only=True):
    version: Literal[1] = 1
    setups: list[Setup]  # several when runs made apart were merged
    profile_name: str
    profile: Profile
    prompts: str | None = None  # a count and a digest, never the text
    trace: str | None = None
    targets: list[Target]
    notices: list[str] = []
    faults: list[str] = []  # the generator's own, which make the run invalid
    stages: list[Stage] = []
    complete: bool = False


def new_folder(label: str = "") -> Path:
    words = "".join(character if character.isalnum() else " " for character in label[:60]).split()
    return Path("results", "-".join([time.strftime("%Y%m%d-%H%M%S"), *words]))


def clear(folder: Path) -> None:
    """Makes room for a run. What an earlier one left moves to a subfolder."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if earlier := [folder / name for name in FILES if (folder / name).exists()]:
            number = 1
            while (kept := folder / f"earlier-{number}").exists():
                number += 1
            kept.mkdir()
            for path in earlier:
                path.rename(kept / path.name)
        (folder / RECORDS_FILE).touch()
    except OSError as error:
        raise UsageError(f"Cannot write results to {folder}: {error.strerror}.") from None


def write_json(path: Path, value: object) -> None:
    """Whole or not at all, for whoever is reading along."""
    draft = path.with_suffix(".tmp")
    draft.write_bytes(msgspec.json.format(msgspec.json.encode(value)) + b"\n")
    draft.replace(path)


def append_records(folder: Path, records: list[Record]) -> None:
    with (folder / RECORDS_FILE).open("ab") as file:
        file.write(msgspec.json.Encoder().encode_lines(records))


def decode_records(data: bytes) -> list[Record]:
    """Leaves out a last line that was cut short."""
    return msgspec.json.Decoder(Record).decode_lines(data[: data.rfind(b"\n") + 1])


def read_run(folder: Path) -> Run:
    return msgspec.json.decode((folder / RUN_FILE).read_bytes(), type=Run)


def read_folder(folder: Path) -> tuple[Run, list[Record]]:
    try:
        return read_run(folder), decode_records((folder / RECORDS_FILE).read_bytes())
    except OSError as error:
        raise UsageError(f"{folder} is not a bench folder: {error.filename}: {error.strerror}.") from None
    except msgspec.DecodeError as error:
        raise UsageError(f"{folder} is damaged, or was written by a newer Paceline: {error}") from None
