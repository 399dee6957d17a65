"""The plots of the targets at one load, as SVG."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from loadtests.analysis.figures import samples
from loadtests.analysis.summary import Summary
from loadtests.report.plotting import GUIDE_LINE, panels_as_svg, scale_as_time, start_at_zero
from loadtests.report.styles import styles
from loadtests.report.table import TIME_HEADINGS, measured_times

RING: dict[str, Any] = {"marker": "o", "markersize": 16, "fillstyle": "none", "color": "#1b232c", "clip_on": False}
MAX_STEPS = 400  # A distribution's curve would look no different with more.
QUALITY_MARGIN = 0.1


def distributions(summary: Summary) -> str:
    """Each curve has its target's marker at the median."""
    style_of = styles(summary)
    profile = summary.run.profile

    def draw(axes: Axes, time: str) -> None:
        for result in summary.results:
            point = result.overall if profile.sweep else result.at(profile.loads[-1])
            if point and (values := samples(point.measurements, time)):
                style = style_of[result.name]
                shares = np.linspace(0, 1, min(len(values), MAX_STEPS) + 1)
                steps = np.quantile(values, shares, method="inverted_cdf")
                axes.step(steps, shares, where="post", color=style.colour, linewidth=1.5)
                axes.plot(np.median(values), 0.5, color=style.colour, marker=style.marker, markersize=5.5)
        axes.set_title(TIME_HEADINGS[time])
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        scale_as_time(axes, "x")

    return panels_as_svg(draw, measured_times(summary), ylabel="Share of requests")


def quality(summary: Summary) -> str:
    style_of = styles(summary)

    def draw(axes: Axes, metric: str) -> None:
        for standing in summary.standings:
            style = style_of[standing.result.name]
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

    by_agreement = any(standing.result.target.agreement_method for standing in summary.standings)
    ylabel = "Top-1 agreement" if by_agreement else "Quality (1 is no loss)"
    return panels_as_svg(draw, [summary.verdict.metric], ylabel=ylabel)
