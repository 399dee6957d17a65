"""A variant's quality, and how a config may write one."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import PlainValidator

QualitySource = Literal["config", "reference", "measured", "published", "mixed"]

_LEAST_PERCENTAGE = 10  # A recovery may pass 1, but a number this large was meant as a percentage.
_NOT_A_RECOVERY = "expected a share of the reference's score, such as 0.97 for 97%"


@dataclass(frozen=True)
class Quality:
    """A variant's score as a share of the score of its model's reference."""

    recovery: float | None = None  # This is None if it was never measured.
    source: QualitySource | None = None
    reference: str | None = None  # This is MODEL:VARIANT, or the checkpoint that a published record scores.


def parse_recovery(value: Any) -> float:
    """Raises ValueError unless the value is a number, or the text of one, that can be a recovery."""
    try:
        recovery = float(value)
    except (TypeError, ValueError):
        raise ValueError(_NOT_A_RECOVERY) from None
    if isinstance(value, bool) or not 0 <= recovery < _LEAST_PERCENTAGE:
        raise ValueError(_NOT_A_RECOVERY)
    return recovery


def _parse_recovery_or_paths(value: Any) -> float | list[str]:
    entries = value if isinstance(value, list) else [value]
    all_are_text = bool(entries) and all(isinstance(entry, str) for entry in entries)
    if all_are_text and not _is_meant_as_number(entries[0]):
        return entries
    return parse_recovery(value)


def _is_meant_as_number(text: str) -> bool:
    """`97%` and `0,97` count, so that they are refused as numbers and not looked for as files."""
    try:
        float(text.replace(",", ".").removesuffix("%"))
    except ValueError:
        return False
    return True


Recovery = Annotated[float, PlainValidator(parse_recovery)]
RecoveryOrPaths = Annotated[float | list[str], PlainValidator(_parse_recovery_or_paths)]
