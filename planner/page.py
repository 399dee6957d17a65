"""A plan as one page that needs no network and runs no script."""

from functools import partial

import jinja2
from matplotlib.axes import Axes

from loadtests.report.plotting import GUIDE_LINE, panels_as_svg, scale_as_time, start_at_zero
from loadtests.report.styles import COLOURS
from planner import display
from planner.plan import Plan

_PANELS = {"First token, p95": "ttft_p95_s", "End to end, mean": "e2e_mean_s", "End to end, p95": "e2e_p95_s"}


def render(plan: Plan) -> str:
    loader = jinja2.ChoiceLoader([jinja2.PackageLoader("planner", "."), jinja2.PackageLoader("loadtests", "report")])
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    return environment.get_template("plan.html.jinja").render(
        plan=plan,
        introduction=display.introduction(plan),
        rows=display.rows(plan),
        colours=COLOURS,
        chart=panels_as_svg(partial(_draw, plan), list(_PANELS), ylabel="Latency"),
    )


def _draw(plan: Plan, axes: Axes, title: str) -> None:
    """A dot marks each forecast, and a dashed line the limit of its fleet."""
    name = _PANELS[title]
    for forecast, colour in zip(plan.forecasts, COLOURS, strict=False):
        curve = [point for point in forecast.growth.curve if getattr(point.figures, name) is not None]
        axes.plot([point.scale for point in curve], [getattr(point.figures, name) for point in curve], color=colour)
        axes.axvline(forecast.growth.max_scale, **GUIDE_LINE).set_color(colour)
        if seconds := getattr(forecast.figures, name):
            axes.plot(forecast.scale, seconds, "o", color=colour)
    axes.set(title=title, xlabel="Times this traffic")
    start_at_zero(axes, "x")
    scale_as_time(axes, "y")
