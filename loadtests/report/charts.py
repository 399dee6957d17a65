"""The report's plots, as SVG."""

import io
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter, PercentFormatter

from loadtests.analysis.figures import elapsed_s, samples
from loadtests.analysis.results import Point, TargetResult
from loadtests.analysis.summary import Summary
from loadtests.report.table import TIMES

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
MARKERS = "osD^vP"
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa3ad",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "grid.color": "#e8ebee",
    "xtick.color": "#56606b",
    "ytick.color": "#56606b",
    "axes.labelcolor": "#56606b",
}
MAX_STEPS = 400  # of a distribution's curve; more would not show


def colours(summary: Summary) -> dict[str, str]:
    return {result.name: colour for result, colour in zip(summary.results, itertools.cycle(COLOURS))}


def distributions(summary: Summary) -> str:
    def draw(axes: Axes, time: str) -> None:
        for result, style in _styles(summary):
            if values := samples(result.overall.records, time):
                shares = np.linspace(0, 1, min(len(values), MAX_STEPS) + 1)
                steps = np.quantile(values, shares, method="inverted_cdf")
                axes.step(steps, shares, where="post", color=style["color"], linewidth=1.8)
        axes.set_title(TIMES[time])
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        _time_axis(axes, "x")

    return _svg(draw, ("ttft", "tpot", "e2e"), "Share of requests")


def throughput(summary: Summary) -> str:
    def draw(axes: Axes, time: str) -> None:
        _plot(axes, summary, lambda point: (point.figures.output_tokens_per_s, point.figures.times[f"{time}_p50_s"]))
        axes.set(title=TIMES[time], xlabel="Output tokens a second")
        _from_zero(axes, "x")
        _time_axis(axes, "y")

    return _svg(draw, ("ttft", "tpot", "e2e"), "Median")


def goodput(summary: Summary) -> str:
    def offered(point: Point) -> float | None:
        """A closed loop sends as fast as it is answered."""
        return point.rate or (len(point.records) / elapsed_s(point.stages, point.records) if point.records else None)

    def draw(axes: Axes, column: str) -> None:
        _plot(axes, summary, lambda point: (offered(point), getattr(point.figures, column)))
        axes.set_xlabel("Requests sent a second")
        _from_zero(axes, "x")
        guide: dict[str, Any] = {"color": "#9aa3ad", "linestyle": "--", "linewidth": 1, "zorder": 1}
        if column == "good_share":
            axes.set(title="Share within the objective", ylim=(-0.04, 1.04))
            axes.yaxis.set_major_formatter(PercentFormatter(1))
            axes.axhline(summary.run.profile.objective.share, **guide)
        else:
            axes.set(title="Good requests a second", ylim=(0, max(axes.get_xlim()[1], axes.dataLim.y1)))
            axes.axline((0, 0), slope=1, **guide)

    return _svg(draw, ("goodput_per_s", "good_share"), "")


def quality(summary: Summary) -> str:
    styles, standings = {result.name: style for result, style in _styles(summary)}, summary.standings

    def draw(axes: Axes, metric: str) -> None:
        for one in standings:
            place = one.figure, one.quality
            axes.plot(*place, markersize=7, **styles[one.result.name])
            if one.unbeaten:
                axes.plot(*place, marker="o", markersize=16, fillstyle="none", color="#1b232c", clip_on=False)
        axes.axhline(1, color="#9aa3ad", linestyle="--", linewidth=1, zorder=1)
        qualities = [1, *(one.quality for one in standings)]
        axes.set_ylim(min(0.9, min(qualities)) - 0.1, max(qualities) + 0.1)
        if metric == "max_rate":
            axes.set_xlabel("Highest rate that held, a second (further right is faster)")
            _from_zero(axes, "x")
        else:
            axes.set_xlabel(f"{TIMES[metric]}, median (further left is faster)")
            _time_axis(axes, "x")

    return _svg(draw, (summary.verdict.metric,), "Quality (1 is no loss)")


def _styles(summary: Summary) -> Iterator[tuple[TargetResult, dict[str, Any]]]:
    for result, colour, marker in zip(summary.results, colours(summary).values(), itertools.cycle(MARKERS)):
        yield result, {"color": colour, "marker": marker}


def _plot(axes: Axes, summary: Summary, place: Callable[[Point], tuple[float | None, float | None]]) -> None:
    """A sweep's rates are joined by a line; repeats are not."""
    for result, style in _styles(summary):
        if places := [xy for point in result.points if None not in (xy := place(point))]:
            line = "-" if summary.run.profile.sweep else "none"
            axes.plot(*zip(*places, strict=True), linestyle=line, markersize=5.5, alpha=0.8, clip_on=False, **style)


def _from_zero(axes: Axes, which: str) -> None:
    high = getattr(axes.dataLim, f"{which}1")
    axes.set(**{f"{which}lim": (0, high * 1.08 if high > 0 else 1)})


def _time_axis(axes: Axes, which: str) -> None:
    """From zero, so that small differences look small, or logarithmic where the values span too much for that."""
    axis = getattr(axes, f"{which}axis")
    low, high = getattr(axes.dataLim, f"interval{which}")
    if 0 < low < high / 30:
        axes.set(**{f"{which}scale": "log"})
        axis.set_major_locator(LogLocator(subs=(1,) if high > low * 300 else (1, 3)))
        axis.set_minor_formatter(NullFormatter())
    else:
        _from_zero(axes, which)
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(FuncFormatter(lambda s, _: f"{s:g} s" if s >= 1 else f"{s * 1000:g} ms" if s else "0"))


def _svg(draw: Callable[[Axes, str], None], panels: tuple[str, ...], ylabel: str) -> str:
    with mpl.rc_context(STYLE):
        figure = Figure(figsize=(10, 2.9), layout="constrained")
        for axes, panel in zip(
            figure.subplots(1, len(panels), squeeze=False, gridspec_kw={"wspace": 0.06})[0], panels, strict=True
        ):
            draw(axes, panel)
        figure.axes[0].set_ylabel(ylabel)
        out = io.StringIO()
        figure.savefig(out, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return "<svg" + out.getvalue().partition("<svg")[2]
