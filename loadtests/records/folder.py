"""What a run measured, as stored in a bench folder: `run.json`, and a line of `requests.jsonl` for each request."""

import time
from pathlib import Path

import msgspec

from loadtests.errors import UsageError
from loadtests.records.measurement import Measurement
from loadtests.records.run import Run

RUN_FILE, RECORDS_FILE = "run.json", "requests.jsonl"
FILES = (RUN_FILE, RECORDS_FILE, "summary.json", "summary.csv", "calibration.json", "report.html")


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


def append_records(folder: Path, records: list[Measurement]) -> None:
    with (folder / RECORDS_FILE).open("ab") as file:
        file.write(msgspec.json.Encoder().encode_lines(records))


def decode_records(data: bytes) -> list[Measurement]:
    """Leaves out a last line that was cut short."""
    return msgspec.json.Decoder(Measurement).decode_lines(data[: data.rfind(b"\n") + 1])


def read_run(folder: Path) -> Run:
    return msgspec.json.decode((folder / RUN_FILE).read_bytes(), type=Run)


def read_folder(folder: Path) -> tuple[Run, list[Measurement]]:
    try:
        return read_run(folder), decode_records((folder / RECORDS_FILE).read_bytes())
    except OSError as error:
        raise UsageError(f"{folder} is not a bench folder: {error.filename}: {error.strerror}.") from None
    except msgspec.DecodeError as error:
        raise UsageError(f"{folder} is damaged, or was written by a newer Paceline: {error}") from None
