"""The plots that follow each target over its loads, as SVG."""

from collections.abc import Callable
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator, PercentFormatter

from loadtests.analysis.points import Point
from loadtests.analysis.results import TargetResult
from loadtests.analysis.summary import Summary
from loadtests.report.plotting import GUIDE_LINE, panels_as_svg, scale_as_time, start_at_zero
from loadtests.report.styles import styles
from loadtests.report.table import THROUGHPUT_HEADINGS, TIME_HEADINGS, measured_times
from loadtests.wording import load_unit

TALL_INCHES = 4.2
MAX_FULL_STRENGTH = 4  # With more targets, those that are beaten are drawn faintly.
MAX_LABELLED_POINTS = 16
FAINT = 0.3
LOAD_LABEL: dict[str, Any] = {"xytext": (-6, 5), "textcoords": "offset points", "ha": "right", "fontsize": 8}

_Coordinate = Callable[[Point], float | None]


class _Plotted(NamedTuple):
    result: TargetResult
    point: Point
    x: float
    y: float


def latency_against_throughput(summary: Summary) -> str:
    """One large panel, for the time that the verdict rests on."""

    def draw(axes: Axes, time: str) -> None:
        plotted = _draw_latency(axes, summary, time)
        if summary.run.profile.has_several_loads and len(plotted) <= MAX_LABELLED_POINTS:
            colours = {name: style.colour for name, style in styles(summary).items()}
            for each in plotted:
                axes.annotate(f"{each.point.load:g}", (each.x, each.y), color=colours[each.result.name], **LOAD_LABEL)

    return panels_as_svg(draw, [summary.latency], ylabel="Median", height_inches=TALL_INCHES)


def other_latencies(summary: Summary) -> str:
    others = [time for time in measured_times(summary) if time != summary.latency]
    return panels_as_svg(lambda axes, time: _draw_latency(axes, summary, time), others, ylabel="Median")


def goodput(summary: Summary) -> str:
    profile = summary.run.profile

    def draw(axes: Axes, column: str) -> None:
        _draw_curves(axes, summary, x_of=lambda point: point.load, y_of=lambda point: point.figures.row()[column])
        axes.set_xlabel(f"Load, in {load_unit(0, open_loop=bool(profile.rate))}")
        if profile.sweep or not profile.has_several_loads:
            start_at_zero(axes, "x")
        else:  # Lists of loads mostly grow by a factor.
            axes.set_xscale("log")
            axes.set_xticks(profile.loads, [f"{load:g}" for load in profile.loads])
            axes.xaxis.set_minor_locator(NullLocator())
        if column == "good_share":
            axes.set(title="Share within the objective", ylim=(-0.04, 1.04))
            axes.yaxis.set_major_formatter(PercentFormatter(1))
            axes.axhline(profile.objective.share, **GUIDE_LINE)
        else:
            axes.set_title("Good requests a second")
            start_at_zero(axes, "y")

    return panels_as_svg(draw, ["goodput_per_s", "good_share"], ylabel="")


def _draw_latency(axes: Axes, summary: Summary, time: str) -> list[_Plotted]:
    plotted = _draw_curves(
        axes,
        summary,
        x_of=lambda point: point.figures.row()[summary.throughput],
        y_of=lambda point: point.figures.times[f"{time}_p50_s"],
    )
    axes.set(title=TIME_HEADINGS[time], xlabel=THROUGHPUT_HEADINGS[summary.throughput])
    start_at_zero(axes, "x")
    scale_as_time(axes, "y")
    axes.autoscale(False)  # One wide interval must not squeeze all the curves.
    style_of = styles(summary)
    for each in plotted:
        bar: dict[str, Any] = {"color": style_of[each.result.name].colour, "linewidth": 1}
        bar["alpha"] = 0.6 * _strength(summary, each.result)
        if interval := each.point.time_interval(time):
            axes.vlines(each.x, interval.low, interval.high, **bar)
        if interval := each.point.throughput_interval(summary.throughput):
            axes.hlines(each.y, interval.low, interval.high, **bar)
    return plotted


def _draw_curves(axes: Axes, summary: Summary, *, x_of: _Coordinate, y_of: _Coordinate) -> list[_Plotted]:
    style_of = styles(summary)
    everything = []
    for result in summary.results:
        coordinates = [(point, x_of(point), y_of(point)) for point in result.by_load]
        curve = [_Plotted(result, point, x, y) for point, x, y in coordinates if x is not None and y is not None]
        if curve:
            strength = _strength(summary, result)
            axes.plot(
                [each.x for each in curve],
                [each.y for each in curve],
                color=style_of[result.name].colour,
                marker=style_of[result.name].marker,
                markersize=5.5,
                linewidth=1.8 if result.name in summary.frontier else 1.1,
                linestyle="-" if result.name in summary.frontier else "--",
                alpha=strength,
                zorder=2 + strength,
                clip_on=False,
            )
        everything += curve
    return everything


def _strength(summary: Summary, result: TargetResult) -> float:
    is_crowded = len(summary.results) > MAX_FULL_STRENGTH and summary.run.profile.has_several_loads
    return FAINT if is_crowded and summary.frontier and result.name not in summary.frontier else 1
