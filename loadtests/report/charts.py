"""The report's plots, as SVG."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from loadtests.analysis.figures import elapsed_s, samples
from loadtests.analysis.results import Point
from loadtests.analysis.summary import Summary
from loadtests.report.plotting import panels_as_svg, scale_as_time, start_at_zero
from loadtests.report.table import TIME_HEADINGS

# These are Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
MARKERS = ("o", "s", "D", "^", "v", "P")
GUIDE_LINE: dict[str, Any] = {"color": "#9aa3ad", "linestyle": "--", "linewidth": 1, "zorder": 1}
RING: dict[str, Any] = {"marker": "o", "markersize": 16, "fillstyle": "none", "color": "#1b232c", "clip_on": False}
TIME_PANELS = ("ttft", "tpot", "e2e")
MAX_STEPS = 400  # A distribution's curve would look no different with more.
QUALITY_MARGIN = 0.1

_Coordinate = Callable[[Point], float | None]


class _TargetStyle(NamedTuple):
    colour: str
    marker: str


def colours(summary: Summary) -> dict[str, str]:
    return {name: style.colour for name, style in _styles(summary).items()}


def distributions(summary: Summary) -> str:
    colour_of = colours(summary)

    def draw(axes: Axes, time: str) -> None:
        for result in summary.results:
            if values := samples(result.overall.measurements, time):
                shares = np.linspace(0, 1, min(len(values), MAX_STEPS) + 1)
                steps = np.quantile(values, shares, method="inverted_cdf")
                axes.step(steps, shares, where="post", color=colour_of[result.name], linewidth=1.8)
        axes.set_title(TIME_HEADINGS[time])
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        scale_as_time(axes, "x")

    return panels_as_svg(draw, TIME_PANELS, ylabel="Share of requests")


def throughput(summary: Summary) -> str:
    def draw(axes: Axes, time: str) -> None:
        _plot_points(
            axes,
            summary,
            x_of=lambda point: point.figures.output_tokens_per_s,
            y_of=lambda point: point.figures.times[f"{time}_p50_s"],
        )
        axes.set(title=TIME_HEADINGS[time], xlabel="Output tokens a second")
        start_at_zero(axes, "x")
        scale_as_time(axes, "y")

    return panels_as_svg(draw, TIME_PANELS, ylabel="Median")


def goodput(summary: Summary) -> str:
    def draw(axes: Axes, column: str) -> None:
        _plot_points(axes, summary, x_of=_offered_rate, y_of=lambda point: point.figures.row()[column])
        axes.set_xlabel("Requests sent a second")
        start_at_zero(axes, "x")
        if column == "good_share":
            axes.set(title="Share within the objective", ylim=(-0.04, 1.04))
            axes.yaxis.set_major_formatter(PercentFormatter(1))
            axes.axhline(summary.run.profile.objective.share, **GUIDE_LINE)
        else:
            _, highest_rate = axes.get_xlim()
            axes.set(title="Good requests a second", ylim=(0, max(highest_rate, axes.dataLim.y1)))
            axes.axline((0, 0), slope=1, **GUIDE_LINE)

    return panels_as_svg(draw, ["goodput_per_s", "good_share"], ylabel="")


def quality(summary: Summary) -> str:
    styles = _styles(summary)

    def draw(axes: Axes, metric: str) -> None:
        for standing in summary.standings:
            style = styles[standing.result.name]
            axes.plot(standing.figure, standing.quality, markersize=7, color=style.colour, marker=style.marker)
            if standing.unbeaten:
                axes.plot(standing.figure, standing.quality, **RING)
        axes.axhline(1, **GUIDE_LINE)
        # The axis always covers 0.9 to 1, so that a small loss looks small.
        qualities = [0.9, 1, *(standing.quality for standing in summary.standings)]
        axes.set_ylim(min(qualities) - QUALITY_MARGIN, max(qualities) + QUALITY_MARGIN)
        if metric == "max_rate":
            axes.set_xlabel("Highest rate that held, a second (further right is faster)")
            start_at_zero(axes, "x")
        else:
            axes.set_xlabel(f"{TIME_HEADINGS[metric]}, median (further left is faster)")
            scale_as_time(axes, "x")

    return panels_as_svg(draw, [summary.verdict.metric], ylabel="Quality (1 is no loss)")


def _styles(summary: Summary) -> dict[str, _TargetStyle]:
    styles = map(_TargetStyle, itertools.cycle(COLOURS), itertools.cycle(MARKERS))
    return {result.name: next(styles) for result in summary.results}


def _offered_rate(point: Point) -> float | None:
    if point.rate:
        return point.rate
    if not point.measurements:
        return None
    # A closed loop sends as fast as it is answered.
    return len(point.measurements) / elapsed_s(point.stages, point.measurements)


def _plot_points(axes: Axes, summary: Summary, *, x_of: _Coordinate, y_of: _Coordinate) -> None:
    """A sweep's rates are joined by a line; repeats are not."""
    styles = _styles(summary)
    for result in summary.results:
        xs = []
        ys = []
        for point in result.points:
            x = x_of(point)
            y = y_of(point)
            if x is not None and y is not None:
                xs.append(x)
                ys.append(y)
        if xs:
            axes.plot(
                xs,
                ys,
                color=styles[result.name].colour,
                marker=styles[result.name].marker,
                linestyle="-" if summary.run.profile.sweep else "none",
                markersize=5.5,
                alpha=0.8,
                clip_on=False,
            )
