"""Calibration files, which `paceline bench` writes: timed requests that the router learns from at start-up."""

from pathlib import Path
from typing import Annotated

import msgspec

from gateway.errors import ConfigError

FILE_NAME = "calibration.json"
_Count = Annotated[int, msgspec.Meta(ge=0, le=2**31)]
_Figure = Annotated[float, msgspec.Meta(ge=0, le=1e6)]


class Sample(msgspec.Struct):
    prompt_tokens: _Count
    output_tokens: _Count
    concurrency: _Figure
    ttft_s: _Figure
    tpot_s: _Figure | None = None
    cached_tokens: _Count | None = None
    ahead: _Count = 0  # requests that were still waiting for their first token when it was sent


class MeasuredTarget(msgspec.Struct):
    """Named as the gateway names it, or by URL and served name if it was measured without one."""

    samples: list[Sample]
    model: str | None = None
    variant: str | None = None
    backend: str | None = None
    url: str | None = None
    served_name: str | None = None


class _Version(msgspec.Struct):
    version: int


class _File(msgspec.Struct):
    targets: list[MeasuredTarget]


def read_calibration(path: Path) -> list[MeasuredTarget]:
    """`path` is the file, or the bench folder that holds it."""
    path = path / FILE_NAME if path.is_dir() else path
    try:
        raw = path.read_bytes().removeprefix(b"\xef\xbb\xbf")
        if (version := msgspec.json.decode(raw, type=_Version).version) != 1:
            raise ConfigError(f"{path}: calibration format {version} is newer than this release: upgrade Paceline")
        return msgspec.json.decode(raw, type=_File).targets
    except OSError as error:
        raise ConfigError(f"{path}: cannot read the calibration: {error.strerror}") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise ConfigError(f"{path}: not a calibration file from `paceline bench`: {error}") from None
