"""The side-by-side table, as text cells for the terminal and the page."""

from collections.abc import Callable

from loadtests.analysis.summary import Summary
from loadtests.wording import MISSING, number, percent, seconds

TIMES = {
    "ttft": "Time to first token",
    "first_answer": "Time to first answer token",
    "tpot": "Time per output token",
    "gap": "Gap between chunks",
    "e2e": "End-to-end latency",
    "queue": "Of which in the gateway's queue",
}


def side_by_side(summary: Summary) -> list[list[tuple[str, list[str]]]]:
    """Groups of rows, each a heading and a cell for every target. Rows that would say nothing are left out."""
    rows = [result.row() for result in summary.results]

    def line(heading: str, column: str, show: Callable[[float | None], str]) -> list[tuple[str, list[str]]]:
        cells = [show(row[column]) for row in rows]
        return [(heading, cells)] if set(cells) != {MISSING} else []

    times = []
    for time, heading in TIMES.items():
        if time == "first_answer" and all(row["first_answer_mean_s"] == row["ttft_mean_s"] for row in rows):
            continue
        if time == "queue" and all((row["queue_mean_s"] or 0) < 0.001 for row in rows):
            continue
        times += line(f"{heading}, median", f"{time}_p50_s", seconds)
        tails = [line(f"  p{rank}", f"{time}_p{rank}_s", seconds) for rank in (90, 95, 99)]
        whole = [tail for tail in tails if tail and MISSING not in tail[0][1]]
        times += whole[-1] if whole else tails[0]  # the furthest that every target's sample supports

    def whole_number(value: float | None) -> str:
        return MISSING if value is None else f"{value:,.0f}"

    qualities = [
        MISSING if target.quality is None else f"{target.quality:.3f} ({target.quality_source})"
        for target in summary.run.targets
    ]
    groups = [
        [("Quality (1 is no loss)", qualities)] if set(qualities) != {MISSING} else [],
        line("Highest rate that held, a second", "max_rate", number),
        times,
        line("Output tokens a second", "output_tokens_per_s", number)
        + line("Requests a second", "requests_per_s", number)
        + line("Goodput, requests a second", "goodput_per_s", number)
        + line("Within the objective", "good_share", percent),
        line("Requests", "requests", whole_number)
        + line("Failed", "failed", whole_number)
        + line("Prompt tokens, mean", "mean_prompt_tokens", whole_number)
        + line("Output tokens, mean", "mean_output_tokens", whole_number),
    ]
    return [group for group in groups if group]
