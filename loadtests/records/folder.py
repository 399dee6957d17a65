"""The bench folder, which holds a run, its measurements and the results made from them."""

import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import msgspec

from gateway.stored import calibration
from gateway.stored.json_file import write_json
from loadtests.errors import UsageError
from loadtests.records.measurement import Measurement
from loadtests.records.run import FORMAT_VERSION, Run

RUN_FILE = "run.json"
MEASUREMENTS_FILE = "requests.jsonl"
SUMMARY_JSON_FILE = "summary.json"
SUMMARY_CSV_FILE = "summary.csv"
PAGE_FILE = "report.html"
FILES = (RUN_FILE, MEASUREMENTS_FILE, SUMMARY_JSON_FILE, SUMMARY_CSV_FILE, calibration.FILE_NAME, PAGE_FILE)
MAX_LABEL_CHARACTERS = 60  # A folder's name takes at most this much of a label.


class MeasuredRun(NamedTuple):
    run: Run
    measurements: Iterable[Measurement]  # They may be read only once, since they need not fit in memory.


def default_folder(label: str) -> Path:
    words = re.findall(r"[^\W_]+", label[:MAX_LABEL_CHARACTERS])
    return Path("results", "-".join([time.strftime("%Y%m%d-%H%M%S"), *words]))


def prepare_folder(folder: Path) -> None:
    """Makes room for a run. What an earlier one left moves to a subfolder."""
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        _set_aside_earlier_run(folder)
        (folder / MEASUREMENTS_FILE).touch()


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """Explains a failure to write, as when the disk is full or a spreadsheet has locked a file."""
    try:
        yield
    except OSError as error:
        raise UsageError(f"Cannot write results to {error.filename or folder}: {error.strerror}.") from None


def _set_aside_earlier_run(folder: Path) -> None:
    names = [name for name in FILES if (folder / name).exists()]
    if not names:
        return
    number = 1
    while (folder / f"earlier-{number}").exists():
        number += 1
    subfolder = folder / f"earlier-{number}"
    subfolder.mkdir()
    for name in names:
        (folder / name).rename(subfolder / name)


def has_run(folder: Path) -> bool:
    return (folder / RUN_FILE).exists()


def write_run(folder: Path, run: Run) -> None:
    write_json(folder / RUN_FILE, run)


def read_run(folder: Path) -> Run:
    with _explaining_errors(folder):
        run = msgspec.json.decode((folder / RUN_FILE).read_bytes(), type=Run)
    run.version = FORMAT_VERSION
    for stage in run.stages:
        if not (stage.rate or stage.users):  # In version 1, only the profile has the number of users.
            stage.users = int(run.profile.loads[0])
    return run


def append_measurements(folder: Path, measurements: Iterable[Measurement]) -> None:
    with (folder / MEASUREMENTS_FILE).open("ab") as file:
        file.writelines(msgspec.json.encode(measurement) + b"\n" for measurement in measurements)


def drop_measurements(folder: Path, *, from_stage: int) -> None:
    """Stages are stored in order, so this only shortens the file. A line that was cut short goes too."""
    decoder = msgspec.json.Decoder(Measurement)
    with _explaining_errors(folder), (folder / MEASUREMENTS_FILE).open("r+b") as file:
        kept_bytes = 0
        for line in file:
            if not line.endswith(b"\n"):
                break
            if not line.isspace() and decoder.decode(line).stage >= from_stage:
                break
            kept_bytes += len(line)
        file.truncate(kept_bytes)


class MeasurementReader:
    """Reads a folder's measurements, which a running benchmark may still be adding to."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / MEASUREMENTS_FILE
        self._position = 0

    def skip_to_end(self) -> None:
        self._position = self._path.stat().st_size

    def read_new(self) -> Iterator[Measurement]:
        """Those added since the last call. A line is left unread until it has its end."""
        decoder = msgspec.json.Decoder(Measurement)
        with _explaining_errors(self._path.parent), self._path.open("rb") as file:
            file.seek(self._position)
            for line in file:
                if not line.endswith(b"\n"):
                    return
                self._position += len(line)
                if not line.isspace():
                    yield decoder.decode(line)


def read_folder(folder: Path) -> MeasuredRun:
    return MeasuredRun(read_run(folder), MeasurementReader(folder).read_new())


@contextmanager
def _explaining_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"{folder} is not a bench folder: {error.filename}: {error.strerror}.") from None
    except msgspec.DecodeError as error:
        raise UsageError(f"{folder} is damaged, or was written by a newer Paceline: {error}") from None
