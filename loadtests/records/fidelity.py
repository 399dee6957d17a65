"""The part of `paceline eval --fidelity`'s summary that a bench report reads."""

from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from loadtests.errors import UsageError
from loadtests.records.folder import SUMMARY_JSON_FILE

FORMAT_VERSION: Literal[1] = 1

Method = Literal["teacher_forced", "first_difference"]


class Agreement(Struct, kw_only=True):
    target: str
    checkpoint: str
    reference: str
    method: Method
    top1_agreement: float | None


class _Summary(Struct):
    version: Literal[1]
    noise_floors: list[Agreement]
    fidelity: list[Agreement]


def read_agreements(folder: Path) -> list[Agreement]:
    """The targets' agreements, and then the references' with themselves."""
    path = folder / SUMMARY_JSON_FILE
    try:
        summary = msgspec.json.decode(path.read_bytes(), type=_Summary)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise UsageError(f"{path} is not from `paceline eval --fidelity`, or is from a newer one: {error}") from None
    return [*summary.fidelity, *summary.noise_floors]
