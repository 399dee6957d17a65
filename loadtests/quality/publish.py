"""Writes an eval folder's summary and records from its answers, and prints them."""

import itertools
import sys
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import msgspec
from rich import box
from rich.console import Console
from rich.table import Column, Table

from gateway.stored.json_file import write_json
from loadtests.quality.export import write_record
from loadtests.quality.folder import Answer, Folder
from loadtests.quality.scores import Interval, Result, compare, score
from loadtests.quality.variants import Variant
from loadtests.wording import MISSING

FEW_QUESTIONS = 30
MAX_TRUNCATED = 0.1


def publish(folder: Folder, variants: list[Variant], seeds: range, *, as_json: bool) -> bool:
    """Returns whether every question got its answers."""
    evaluation = folder.evaluation

    def answers_of(variant: Variant) -> list[Answer]:
        calls = itertools.product(seeds, range(1, evaluation.questions + 1))
        return [answer for call in calls if (answer := folder.answer(variant.pin, variant.checkpoint, *call))]

    answers = {variant.pin: answers_of(variant) for variant in variants}
    rows, notices = [], list[str]()
    for variant in variants:
        result = score(answers[variant.pin], len(seeds) * evaluation.questions)
        notices += _notices(variant, result)
        rows.append(
            {
                "target": variant.pin,
                "checkpoint": variant.checkpoint,
                **msgspec.structs.asdict(result),
                "reference": variant.reference,
                **asdict(compare(answers[variant.pin], answers[variant.reference or variant.pin])),
                "record": str(write_record(folder, variant, result)) if result.reliable else None,
            }
        )
    if evaluation.questions < FEW_QUESTIONS:
        notices.append(f"With fewer than {FEW_QUESTIONS} questions, errors and intervals are rough.")
    complete = not any(row["failed"] or row["unasked"] for row in rows)
    summary = {"seeds": len(seeds), "complete": complete, "notices": notices, "variants": rows}
    write_json(folder.path / "summary.json", msgspec.structs.asdict(evaluation) | summary)

    if as_json:
        sys.stdout.buffer.write((folder.path / "summary.json").read_bytes())
    else:
        headings = "score", "std. error", "failed", "reference", "difference (95%)", "recovery (95%)"
        print_table(["variant", *headings], [_cells(row) for row in rows])
    lines = [*(f"Note: {notice}" for notice in notices), *filter(None, map(_verdict, rows))]
    if not complete:
        lines.append("Run the same command again to ask what has no answer yet.")
    if any(row["record"] for row in rows):
        lines.append(
            f"To route by these scores, give each variant `quality: {folder.path}`, and the model a `reference`."
        )
    print(*lines, sep="\n", file=sys.stderr if as_json else sys.stdout)
    return complete


def print_table(headings: list[str], rows: list[list[str]]) -> None:
    columns = [Column(heading, justify="right" if at else "left") for at, heading in enumerate(headings)]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    Console(markup=False, highlight=False, emoji=False, width=1000).print("", table, "")


def _notices(variant: Variant, result: Result) -> Iterator[str]:
    if variant.problem:
        yield f"{variant.pin} is down, and was not asked: {variant.problem}"
    for error, count in list(result.errors.items())[:3]:
        yield f"{variant.pin}: {count} calls failed, and are left out of its score: {error}"
    if result.truncated:
        cut = f"{variant.pin}: {result.truncated} of {result.answered} replies were cut short, and count as they stand"
        many = result.truncated > MAX_TRUNCATED * result.answered
        yield cut + ("; its score may only measure their length, so raise --max-tokens." if many else ".")
    if not result.reliable:
        yield f"{variant.pin} lacks {result.failed + result.unasked} answers, too many for a record to be written."


def _cells(row: dict[str, Any]) -> list[str]:
    def figure(value: float | None, interval: Interval | None = None, sign: str = "") -> str:
        span = f" ({interval[0]:{sign}.3f} to {interval[1]:{sign}.3f})" if interval else ""
        return MISSING if value is None else f"{value:{sign}.3f}{span}"

    cells = [row["target"], figure(row["score"]), figure(row["standard_error"]), str(row["failed"])]
    if row["reference"] == row["target"]:
        return [*cells, "itself", MISSING, figure(row["recovery"])]
    difference = figure(row["difference"], row["difference_interval"], "+")
    return [*cells, row["reference"], difference, figure(row["recovery"], row["recovery_interval"])]


def _verdict(row: dict[str, Any]) -> str | None:
    if row["reference"] == row["target"] or not row["difference_interval"]:
        return None
    low, high = row["difference_interval"]
    word = "clearly worse than" if high < 0 else "clearly better than" if low > 0 else "not clearly different from"
    return f"{row['target']} is {word} {row['reference']} on this task."
