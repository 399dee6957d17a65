"""What `paceline eval --fidelity` shows in the terminal."""

import sys
from collections.abc import Iterator
from pathlib import Path

import msgspec

from loadtests.quality.display import print_table
from loadtests.quality.fidelity.folder import REFERENCE_FILE
from loadtests.quality.fidelity.summary import CallShare, FidelityRow, FidelitySummary
from loadtests.wording import MISSING, number, percent

_HEADINGS = [
    "target",
    "engine",
    "reference",
    "method",
    "tokens",
    "top-1 agreement (95%)",
    "KL",
    "logprob diff.",
    "valid calls",
    "same calls",
]


def show_summary(summary: FidelitySummary, folder: Path | None, *, as_json: bool) -> None:
    """With JSON on standard output, the remarks go to standard error."""
    rows = [_cells(row, "itself") for row in summary.noise_floors]
    rows += [_cells(row, row.reference) for row in summary.fidelity]
    if as_json:
        print(msgspec.json.format(msgspec.json.encode(summary)).decode())
    elif rows:
        print_table(_HEADINGS, rows)
    print(*_remarks(summary, folder), sep="\n", file=sys.stderr if as_json else sys.stdout)


def _cells(row: FidelityRow, reference: str) -> list[str]:
    agreement = percent(row.top1_agreement)
    if row.interval:
        agreement += f" ({percent(row.interval.low)} to {percent(row.interval.high)})"
    divergences = [number(row.kl_divergence), number(row.logprob_difference)]
    calls = [_count(row.valid_calls), _count(row.same_calls)]
    return [row.target, row.engine, reference, row.method, str(row.tokens), agreement, *divergences, *calls]


def _count(calls: CallShare) -> str:
    return f"{calls.hits} of {calls.prompts}" if calls.prompts else MISSING


def _remarks(summary: FidelitySummary, folder: Path | None) -> Iterator[str]:
    for notice in summary.notices:
        yield f"Note: {notice}"
    for row in summary.fidelity:
        if not row.difference_interval:
            continue
        low, high = row.difference_interval
        if high < 0:
            points = f"{-100 * high:.1f} to {-100 * low:.1f} points"
            yield f"{row.target} strays from {row.reference}: it agrees {points} less than the noise floor."
        else:
            yield f"The top-1 agreement of {row.target} is not clearly below the noise floor, on {row.prompts} prompts."
    if not summary.noise_floors:
        return
    if not summary.fidelity and summary.complete:
        yield "Only the noise floor was measured. For a comparison, name another --target or a --reference."
    if not folder:
        yield "Nothing was stored. With --out, a run can be resumed, and later builds need no running reference."
        return
    yield f"{folder / REFERENCE_FILE} holds the text of the reference's replies, which may quote the prompts."
    if not summary.complete:
        yield "Run the same command again to compare what is missing."
