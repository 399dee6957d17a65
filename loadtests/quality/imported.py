"""`paceline eval --import`: what EEE records say, and which variants they are about."""

import json
import math
import sys
from pathlib import Path
from typing import Any

from gateway.stored.eee import Score, mean_and_error, read_scores
from loadtests.quality.publish import print_table
from loadtests.quality.variants import Variant
from loadtests.wording import MISSING


def show_records(paths: list[Path], variants: list[Variant], *, as_json: bool) -> bool:
    """Returns whether each of `variants` is scored by some record."""
    scores = [score for path in paths for score in read_scores(path)]
    rows = sorted((_row(score, variants) for score in scores), key=lambda row: row["source"])
    checkpoints = " and ".join(sorted({score.checkpoint for score in scores}))
    unscored = [one for one in variants if not any(one.pin in row["variants"] for row in rows)]
    notices = [f"No score is for {one.pin}: it runs {one.checkpoint}, not {checkpoints}." for one in unscored]
    notices += [
        f"{row['checkpoint']} on {row['task']}: the stated score is not the mean of its seeds' scores."
        for row in rows
        if row["seeds"] and not math.isclose(row["score"], row["seed_mean"], rel_tol=1e-3)
    ]
    if as_json:
        print(json.dumps({"version": 1, "scores": rows, "notices": notices}, indent=2))
    else:
        columns = ["checkpoint", "source", "publisher", "task", "metric", "score", "standard_error"]
        columns += ["seeds", "seed_mean", "seed_standard_error"]
        print_table(
            [name.replace("_", " ") for name in columns], [[_cell(row[name]) for name in columns] for row in rows]
        )
    for notice in notices:
        print(f"Note: {_cell(notice)}", file=sys.stderr if as_json else sys.stdout)
    return not unscored


def _row(score: Score, variants: list[Variant]) -> dict[str, Any]:
    seed_mean, seed_error = mean_and_error(score.seed_scores) if score.seed_scores else (None, None)
    return {
        "checkpoint": score.checkpoint,
        "variants": [one.pin for one in variants if score.is_of(one.checkpoint)],
        "source": score.source,
        "publisher": score.publisher if score.source == "published" else None,
        "task": score.task,
        "metric": score.metric,
        "score": score.value,
        "standard_error": score.standard_error,
        "seeds": len(score.seed_scores),
        "seed_mean": seed_mean,
        "seed_standard_error": seed_error,
    }


def _cell(value: object) -> str:
    """A stranger's text must not steer the terminal."""
    text = MISSING if value is None else f"{value:.5g}" if isinstance(value, float) else str(value)
    return "".join(character if character.isprintable() else " " for character in text)
