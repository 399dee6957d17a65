"""Reads Every Eval Ever (EEE) records, and works out a recovery from their scores.

The gateway's config imports this module, so it stays light.
"""

import json
import math
import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, field

from loadtests.errors import UsageError

LIBRARY = "paceline"
OLDEST_VERSION = (0, 2, 2)
MAX_BYTES = 64 * 2**20
_IN_A_FOLDER = ("*.json", "*/*/*/*.json", "data/*/*/*/*.json")  # EEE files them as data/TASK/DEVELOPER/MODEL/ID.json
_Finite = Annotated[float, Meta(ge=-1e100, le=1e100)]


class RecordError(UsageError):
    pass


@dataclass(frozen=True)
class Score:
    """One result of one record."""

    checkpoint: str
    variant: str | None  # MODEL:VARIANT, in the records of `paceline eval`
    task: str
    metric: str
    value: float
    standard_error: float | None
    seed_scores: list[float]
    lower_is_better: bool
    max_value: float | None
    digest: str | None  # of the questions and settings, likewise
    publisher: str
    written: float

    @property
    def source(self) -> Literal["measured", "published"]:
        return "measured" if self.digest else "published"

    def is_of(self, checkpoint: str) -> bool:
        return _plain(self.checkpoint) == _plain(checkpoint)


def mean_and_error(values: Sequence[float]) -> tuple[float, float | None]:
    """The standard error needs two values."""
    return statistics.fmean(values), statistics.stdev(values) / math.sqrt(len(values)) if len(values) > 1 else None


def read_scores(path: Path) -> list[Score]:
    """From a record, or from all the records in a folder."""
    try:
        if not path.is_dir():
            return list(_scores(path, _read(path)))
        texts = {file: _read(file) for pattern in _IN_A_FOLDER for file in sorted(path.glob(pattern))}
    except OSError as error:
        raise RecordError(f"{error.filename}: {error.strerror}") from None
    scores = [score for file, text in texts.items() if '"evaluation_results"' in text for score in _scores(file, text)]
    if not scores:
        raise RecordError(f"{path} holds no EEE record; `paceline eval` writes them once it has its answers")
    return scores


def scores_of(scores: Iterable[Score], variant: str, checkpoint: str) -> list[Score]:
    """Those that count for a variant. What was measured is never mixed with what is published: it comes first."""
    scores = [score for score in scores if score.is_of(checkpoint)]
    own = [score for score in scores if score.variant == variant]  # two variants may share a checkpoint
    return own or [score for score in scores if score.source == "measured"] or scores


def recovery(scores: Iterable[Score], reference: Iterable[Score]) -> float:
    """The mean, over the tasks that both have, of a score as a share of the reference's."""
    ours, theirs = _by_task(scores), _by_task(reference)
    by_task = [_ratios(ours[task], theirs[task]) for task in ours if task in theirs]
    if not any(by_task):
        raise RecordError(
            f"its scores ({_listed(ours)}) share no task and metric with the reference's ({_listed(theirs)})"
        )
    return statistics.fmean(statistics.fmean(ratios) for ratios in by_task if ratios)


def _by_task(scores: Iterable[Score]) -> dict[str, dict[str, Score]]:
    """The newest score of each metric."""
    tasks: dict[str, dict[str, Score]] = defaultdict(dict)
    for score in sorted(scores, key=lambda score: score.written):
        tasks[score.task.casefold()][score.metric.casefold()] = score
    return tasks


def _listed(tasks: dict[str, dict[str, Score]]) -> str:
    return ", ".join([f"{task} {metric}" for task, metrics in tasks.items() for metric in metrics][:8])


def _ratios(ours: dict[str, Score], theirs: dict[str, Score]) -> list[float]:
    pairs = [(ours[metric], theirs[metric]) for metric in ours if metric in theirs]
    first = next(iter(ours.values())), next(iter(theirs.values()))
    # Harnesses have many names for the share of right answers, which is all that `paceline eval` scores.
    if (
        not pairs
        and any(one.digest for one in first)
        and all(one.max_value and not one.lower_is_better for one in first)
    ):
        pairs = [first]
    return [_ratio(*pair) for pair in pairs]


def _ratio(score: Score, reference: Score) -> float:
    if score.digest and reference.digest and score.digest != reference.digest:
        raise RecordError(
            f"it and the reference ran `{score.task}` with other questions or settings; score them together"
        )
    above, below = score.value, reference.value
    ours, theirs = _stated_scale(score), _stated_scale(reference)
    if ours and theirs:  # one may be in percent
        above, below = above / ours, below / theirs
    elif _scales_seem_to_differ(score, reference):
        raise RecordError(
            f"the scores on `{score.task}`, {above:g} and {below:g}, seem to be on different scales; "
            "give both records a `max_score` of 1 or 100, or write the quality as a number"
        )
    if score.lower_is_better:
        above, below = below, above
    if below <= 0 or above < 0:
        raise RecordError(f"the scores on `{score.task}`, {score.value:g} and {reference.value:g}, give no ratio")
    return above / below


def _stated_scale(score: Score) -> float | None:
    return score.max_value if score.max_value and score.value <= score.max_value else None


def _scales_seem_to_differ(*scores: Score) -> bool:
    """Whether one looks like a share and the other like a percentage."""
    scales = {_stated_scale(score) or (100 if score.value > 1 else 1) for score in scores}
    low, high = sorted(score.value for score in scores)
    return len(scales) > 1 and low > 0 and (any(map(_stated_scale, scores)) or high > 10 * low)


def _plain(checkpoint: str) -> str:
    return re.sub(r"^(https://)?(hf|huggingface)\.co/", "", checkpoint.strip().casefold()).rstrip("/")


class _Error(Struct):
    value: _Finite


class _Uncertainty(Struct):
    standard_error: _Error | None = None


class _Details(Struct):
    score: _Finite
    details: dict[str, Any] | None = None
    uncertainty: _Uncertainty | None = None


class _Metric(Struct):
    lower_is_better: bool
    evaluation_description: str | None = None
    metric_name: str | None = None
    max_score: float | str | None = None


class _Result(Struct):
    evaluation_name: str
    metric_config: _Metric
    score_details: _Details


class _Model(Struct):
    id: str
    additional_details: dict[str, Any] | None = None


class _Source(Struct):
    source_organization_name: str = "unknown"


class _Record(Struct):
    model_info: _Model
    evaluation_results: Annotated[list[_Result], Meta(min_length=1)]
    source_metadata: _Source = field(default_factory=_Source)
    eval_library: dict[str, Any] = {}
    retrieved_timestamp: str | float = 0.0


def _read(path: Path) -> str:
    if path.stat().st_size > MAX_BYTES:
        raise RecordError(f"{path} is over 64 MiB, too large for an EEE record")
    data = path.read_bytes()
    return data.decode(json.detect_encoding(data), errors="replace")


def _scores(path: Path, text: str) -> Iterator[Score]:
    try:
        data = json.loads(text)  # which takes the bare `Infinity` that some publishers write
        version = str(msgspec.convert(data, dict).get("schema_version"))
        if tuple(map(int, re.findall(r"\d+", version))) < OLDEST_VERSION:
            raise ValueError(f"its `schema_version` is {version}")
        record = msgspec.convert(data, _Record)
        yield from (_score(record, result) for result in record.evaluation_results)
    except (ValueError, RecursionError) as error:
        raise RecordError(f"{path} is not an EEE record of version 0.2.2 or later: {error}") from None


def _score(record: _Record, result: _Result) -> Score:
    metric, details = result.metric_config, result.score_details
    ours = (record.model_info.additional_details or {}) if record.eval_library.get("name") == LIBRARY else {}
    error = details.uncertainty.standard_error if details.uncertainty else None
    seed_scores = (details.details or {}).get("seed_scores") or "[]"
    written = re.fullmatch(r"\d+(\.\d*)?", str(record.retrieved_timestamp))
    return Score(
        checkpoint=str(ours.get("checkpoint", record.model_info.id)),
        variant=ours.get("variant"),
        task=result.evaluation_name,
        metric=metric.evaluation_description or metric.metric_name or "score",
        value=details.score,
        standard_error=error.value if error else None,
        seed_scores=msgspec.json.decode(str(seed_scores), type=list[_Finite]),
        lower_is_better=metric.lower_is_better,
        max_value=metric.max_score if isinstance(metric.max_score, float) and metric.max_score in (1, 100) else None,
        digest=ours.get("task_digest"),
        publisher=record.source_metadata.source_organization_name,
        written=float(written[0]) if written else 0.0,
    )
