"""Calibration files, which `paceline bench` writes: timed requests that the router learns from at start-up."""

from pathlib import Path
from typing import Annotated

import msgspec

from gateway.errors import ConfigError
from gateway.stored.json_file import write_json
from gateway.stored.text import UnreadableFile, read_text

FILE_NAME = "calibration.json"
VERSION = 1
MAX_BYTES = 2**30

_Count = Annotated[int, msgspec.Meta(ge=0, le=2**31)]
_Figure = Annotated[float, msgspec.Meta(ge=0, le=1e6)]


class Sample(msgspec.Struct):
    """One timed request."""

    prompt_tokens: _Count
    output_tokens: _Count
    concurrency: _Figure  # This is the mean number of open requests while it decoded, itself included.
    ttft_s: _Figure
    tpot_s: _Figure | None = None
    cached_tokens: _Count | None = None
    ahead: _Count = 0  # These requests were still waiting for their first token when it was sent.


class MeasuredTarget(msgspec.Struct, kw_only=True):
    """A target is named as the gateway names it, or by URL and served name if it was measured without a gateway."""

    model: str | None = None
    variant: str | None = None
    backend: str | None = None
    url: str | None = None
    served_name: str | None = None
    samples: list[Sample]


class _Versioned(msgspec.Struct):
    version: int


class _CalibrationFile(_Versioned):
    targets: list[MeasuredTarget]


def write_calibration(folder: Path, targets: list[MeasuredTarget]) -> None:
    write_json(folder / FILE_NAME, _CalibrationFile(VERSION, targets))


def read_calibration(path: Path) -> list[MeasuredTarget]:
    """`path` is the file, or the bench folder that holds it."""
    if path.is_dir():
        path = path / FILE_NAME
    try:
        text = read_text(path, max_bytes=MAX_BYTES)
        version = msgspec.json.decode(text, type=_Versioned).version
        if version != VERSION:
            raise ConfigError(f"{path}: calibration format {version} is newer than this release: upgrade Paceline")
        return msgspec.json.decode(text, type=_CalibrationFile).targets
    except UnreadableFile as error:
        raise ConfigError(f"cannot read the calibration {error}") from None
    except msgspec.DecodeError as error:
        raise ConfigError(f"{path}: not a calibration file from `paceline bench`: {error}") from None
