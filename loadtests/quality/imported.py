"""`paceline eval --import`: what EEE records say, and which variants they are about."""

import json
import math
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from gateway.stored.eee.reader import RecordedScore, RecordError, read_scores
from loadtests.errors import UsageError
from loadtests.quality.display import print_table
from loadtests.quality.scores import standard_error
from loadtests.quality.variants import Variant
from loadtests.terminal import printable
from loadtests.wording import MISSING

_ROUNDING_TOLERANCE = 1e-3  # A publisher may have rounded the stated score.


class ImportedScore(Struct, kw_only=True):
    """A row of the output."""

    checkpoint: str
    variants: list[str]  # These are the pins of the variants that run this checkpoint.
    source: str
    publisher: str | None
    task: str
    metric: str
    score: float
    standard_error: float | None
    seeds: int
    seed_mean: float | None
    seed_standard_error: float | None


_TABLE_FIELDS = [name for name in ImportedScore.__struct_fields__ if name != "variants"]


def import_scores(paths: list[Path], variants: list[Variant]) -> list[ImportedScore]:
    """The measured scores come before the published ones."""
    try:
        scores = [score for path in paths for score in read_scores(path)]
    except RecordError as error:
        raise UsageError(str(error)) from None
    return sorted((_imported(score, variants) for score in scores), key=lambda row: row.source)


def unscored(variants: list[Variant], rows: list[ImportedScore]) -> list[Variant]:
    scored_pins = {pin for row in rows for pin in row.variants}
    return [variant for variant in variants if variant.pin not in scored_pins]


def show_imported(rows: list[ImportedScore], variants: list[Variant], *, as_json: bool) -> None:
    notices = list(_notices(rows, variants))
    if as_json:
        print(json.dumps({"version": 1, "scores": msgspec.to_builtins(rows), "notices": notices}, indent=2))
    else:
        headings = [name.replace("_", " ") for name in _TABLE_FIELDS]
        print_table(headings, [_cells(row) for row in rows])
    for notice in notices:
        print(f"Note: {printable(notice)}", file=sys.stderr if as_json else sys.stdout)


def _imported(score: RecordedScore, variants: list[Variant]) -> ImportedScore:
    return ImportedScore(
        checkpoint=score.checkpoint,
        variants=[variant.pin for variant in variants if score.is_of(variant.checkpoint)],
        source=score.source,
        publisher=score.publisher if score.source == "published" else None,
        task=score.task,
        metric=score.metric,
        score=score.value,
        standard_error=score.standard_error,
        seeds=len(score.seed_scores),
        seed_mean=statistics.fmean(score.seed_scores) if score.seed_scores else None,
        seed_standard_error=standard_error(score.seed_scores),
    )


def _notices(rows: list[ImportedScore], variants: list[Variant]) -> Iterator[str]:
    checkpoints = " and ".join(sorted({row.checkpoint for row in rows}))
    for variant in unscored(variants, rows):
        yield f"No score is for {variant.pin}: it runs {variant.checkpoint}, not {checkpoints}."
    for row in rows:
        if row.seed_mean is not None and not math.isclose(row.score, row.seed_mean, rel_tol=_ROUNDING_TOLERANCE):
            yield f"{row.checkpoint} on {row.task}: the stated score is not the mean of its seeds' scores."


def _cells(row: ImportedScore) -> list[str]:
    return [_cell(getattr(row, name)) for name in _TABLE_FIELDS]


def _cell(value: object) -> str:
    if value is None:
        return MISSING
    if isinstance(value, float):
        return f"{value:.5g}"
    return printable(str(value))
