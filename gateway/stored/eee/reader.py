"""Reads the scores in EEE records."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from gateway.stored.eee.document import (
    LIBRARY,
    EeeRecord,
    EvaluationResult,
    Finite,
    MetricConfig,
    OwnDetails,
    ScoreDetails,
)
from gateway.stored.text import UnreadableFile, read_text

OLDEST_VERSION = (0, 2, 2)
MAX_BYTES = 64 * 2**20
SHARE_SCALE = 1
PERCENT_SCALE = 100

# The format files a record as data/TASK/DEVELOPER/MODEL/ID.json. A user may name the folder of the records, `data` or
# the folder that holds `data`.
_RECORD_PATTERNS = ("*.json", "*/*/*/*.json", "data/*/*/*/*.json")


class RecordError(Exception):
    """A record cannot be read, or its scores cannot be compared. The message names the cause."""


@dataclass(frozen=True)
class RecordedScore:
    """What one record says of one metric on one task."""

    checkpoint: str
    variant: str | None  # Only the records of `paceline eval` have this MODEL:VARIANT, and the digest below.
    task_digest: str | None
    task: str
    metric: str
    value: float
    standard_error: float | None
    seed_scores: list[float]
    lower_is_better: bool
    scale: float | None  # This is 1 for a share and 100 for a percentage, if the record says which it is.
    publisher: str
    written_at: float

    @property
    def source(self) -> Literal["measured", "published"]:
        return "measured" if self.task_digest else "published"

    def is_of(self, checkpoint: str) -> bool:
        return _comparable_name(self.checkpoint) == _comparable_name(checkpoint)


def read_scores(path: Path) -> list[RecordedScore]:
    """Reads one record, or all the records in a folder. Raises RecordError."""
    try:
        if path.is_dir():
            return _read_folder(path)
        return _parse(path, _read_file(path))
    except OSError as error:
        raise RecordError(f"{error.filename}: {error.strerror}") from None
    except UnreadableFile as error:
        raise RecordError(str(error)) from None


def _read_folder(folder: Path) -> list[RecordedScore]:
    scores = []
    for pattern in _RECORD_PATTERNS:
        for path in sorted(folder.glob(pattern)):
            text = _read_file(path)
            if '"evaluation_results"' in text:  # A folder may hold other JSON files too.
                scores += _parse(path, text)
    if not scores:
        raise RecordError(f"{folder} holds no EEE record; `paceline eval` writes them once it has its answers")
    return scores


def _read_file(path: Path) -> str:
    return read_text(path, max_bytes=MAX_BYTES, errors="replace")


def _parse(path: Path, text: str) -> list[RecordedScore]:
    try:
        # Unlike msgspec, `json` accepts the bare `Infinity` that some publishers write.
        data = msgspec.convert(json.loads(text), dict)
        _check_version(str(data.get("schema_version")))
        record = msgspec.convert(data, EeeRecord)
        return [_score(record, result) for result in record.evaluation_results]
    except (ValueError, RecursionError) as error:
        raise RecordError(f"{path} is not an EEE record of version 0.2.2 or later: {error}") from None


def _check_version(version: str) -> None:
    numbers = tuple(int(digits) for digits in re.findall(r"\d+", version))
    if numbers < OLDEST_VERSION:
        raise ValueError(f"its `schema_version` is {version}")


def _score(record: EeeRecord, result: EvaluationResult) -> RecordedScore:
    own = _own_details(record)
    metric = result.metric_config
    return RecordedScore(
        checkpoint=own.checkpoint or record.model_info.id,
        variant=own.variant,
        task_digest=own.task_digest,
        task=result.evaluation_name,
        metric=metric.evaluation_description or metric.metric_name or "score",
        value=result.score_details.score,
        standard_error=_standard_error(result.score_details),
        seed_scores=_seed_scores(result.score_details),
        lower_is_better=metric.lower_is_better,
        scale=_scale(metric),
        publisher=record.source_metadata.source_organization_name or "unknown",
        written_at=_written_at(record),
    )


def _own_details(record: EeeRecord) -> OwnDetails:
    """Another harness may use the same keys for something else, so its details count as empty."""
    details = record.model_info.additional_details
    if record.eval_library.name != LIBRARY or details is None:
        return OwnDetails()
    return msgspec.convert(details, OwnDetails)


def _standard_error(score: ScoreDetails) -> float | None:
    if score.uncertainty is None or score.uncertainty.standard_error is None:
        return None
    return score.uncertainty.standard_error.value


def _seed_scores(score: ScoreDetails) -> list[float]:
    """The format allows only text in `details`, so the list is JSON inside a string."""
    if not score.details or not score.details.get("seed_scores"):
        return []
    return msgspec.json.decode(str(score.details["seed_scores"]), type=list[Finite])


def _scale(metric: MetricConfig) -> float | None:
    if isinstance(metric.max_score, float) and metric.max_score in (SHARE_SCALE, PERCENT_SCALE):
        return metric.max_score
    return None


def _written_at(record: EeeRecord) -> float:
    """A record whose timestamp is not a Unix time counts as the oldest."""
    timestamp = str(record.retrieved_timestamp)
    return float(timestamp) if re.fullmatch(r"\d+(\.\d*)?", timestamp) else 0.0


def _comparable_name(checkpoint: str) -> str:
    """A checkpoint's name without its case or the hub's address."""
    return re.sub(r"^(https://)?(hf|huggingface)\.co/", "", checkpoint.strip().casefold()).rstrip("/")
