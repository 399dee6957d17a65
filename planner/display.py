"""A plan as rows of words, which the terminal and the page both show, and as JSON."""

from typing import Any

import msgspec
from rich.console import Console
from rich.table import Table

from loadtests import wording
from planner.plan import Forecast, Plan

VERSION = 1
_UNWRAPPED_WIDTH = 1000
_TIMES = {
    "first token, p50": "ttft_p50_s",
    "first token, p95": "ttft_p95_s",
    "first token, p99": "ttft_p99_s",
    "end to end, mean": "e2e_mean_s",
    "end to end, p50": "e2e_p50_s",
    "end to end, p95": "e2e_p95_s",
    "end to end, p99": "e2e_p99_s",
}


def as_json(plan: Plan) -> dict[str, Any]:
    """The figures of what was asked about stand at the top."""
    asked = plan.forecasts[-1]
    growth = {name: getattr(asked.growth, name) for name in ("max_scale", "is_lower_bound", "bottleneck")}
    return {"version": VERSION, **msgspec.to_builtins(asked.figures), **growth, **msgspec.to_builtins(plan)}


def rows(plan: Plan) -> dict[str, list[str]]:
    """Each heading has a cell for each forecast."""
    names = list(dict.fromkeys(backend.name for forecast in plan.forecasts for backend in forecast.backends))
    columns = [_cells(forecast, names) for forecast in plan.forecasts]
    return {heading: [column[heading] for column in columns] for heading in columns[0]}


def _cells(forecast: Forecast, backend_names: list[str]) -> dict[str, str]:
    figures = forecast.figures
    growth = forecast.growth
    cells = {heading: wording.seconds(getattr(figures, name)) for heading, name in _TIMES.items()}
    cells["refused"] = wording.whole_number(figures.refused)
    cells["within the objective"] = wording.percent(figures.good_share)
    cells["peak traffic can be"] = f"{'over ' if growth.is_lower_bound else ''}{wording.times(growth.max_scale)} times"
    uses = {one.name: f"{one.use:.0%} ({one.request_share:.0%})" for one in forecast.backends}
    return cells | {f"use of {name} (share of requests)": uses.get(name, wording.MISSING) for name in backend_names}


def introduction(plan: Plan) -> list[str]:
    lines = [
        f"{plan.today.figures.requests:,} requests were replayed. "
        f"The objective is {plan.objective}, for {wording.percent(plan.objective.share)} of them."
    ]
    if check := plan.self_check:
        mean = _beside(check.replayed.e2e_mean_s, check.recorded.e2e_mean_s, check.e2e_mean_error)
        tail = _beside(check.replayed.ttft_p95_s, check.recorded.ttft_p95_s, check.ttft_p95_error)
        fitted = ", to which the speeds were fitted" if check.is_fitted_to_log else ""
        lines.append(f"Checked against the log{fitted}: mean latency {mean}; first-token p95 {tail}.")
    return lines


def _beside(replayed_s: float | None, recorded_s: float | None, error: float | None) -> str:
    if error is None:
        return "cannot be compared"
    return f"is {wording.seconds(replayed_s)} for a real {wording.seconds(recorded_s)} ({error:+.0%})"


def show(plan: Plan) -> None:
    table = Table("", box=None, pad_edge=False)
    for forecast in plan.forecasts:
        table.add_column(forecast.label, justify="right")
    for heading, cells in rows(plan).items():
        table.add_row(heading, *cells)
    console = Console(markup=False, emoji=False, highlight=False, width=_UNWRAPPED_WIDTH)
    console.print(*introduction(plan), "", sep="\n")
    console.print(table)
    console.print("", plan.forecasts[-1].growth.bottleneck, *(f"note: {one}" for one in plan.notices), sep="\n")
