"""The look that all the report's plots share: their style, their axes, and their layout as SVG."""

import io
from collections.abc import Callable, Sequence
from typing import Any, Literal

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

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
GUIDE_LINE: dict[str, Any] = {"color": "#9aa3ad", "linestyle": "--", "linewidth": 1, "zorder": 1}
WIDTH_INCHES = 10
HEIGHT_INCHES = 2.9
HEADROOM = 1.08  # An axis that starts at zero ends this far past its largest value.
LOG_SCALE_RATIO = 30  # Times that span more than this factor get a logarithmic axis.
DECADE_TICKS_RATIO = 100  # Past this factor, only the powers of ten get a tick.
NO_METADATA = {"Creator": None, "Date": None, "Format": None, "Type": None}

AxisName = Literal["x", "y"]


def panels_as_svg(
    draw: Callable[[Axes, str], object], panels: Sequence[str], ylabel: str, height_inches: float = HEIGHT_INCHES
) -> str:
    """Draws the panels in one row. The result has no XML prolog, so it can stand within an HTML page."""
    svg = io.StringIO()
    with mpl.rc_context(STYLE):
        figure = Figure(figsize=(WIDTH_INCHES, height_inches), layout="constrained")
        figure.subplots(1, len(panels), gridspec_kw={"wspace": 0.06})
        for axes, panel in zip(figure.axes, panels, strict=True):
            draw(axes, panel)
        figure.axes[0].set_ylabel(ylabel)
        figure.savefig(svg, format="svg", metadata=NO_METADATA)
    document = svg.getvalue()
    return document[document.index("<svg") :]


def start_at_zero(axes: Axes, name: AxisName) -> None:
    _, largest = _data_range(axes, name)
    end = largest * HEADROOM if largest > 0 else 1
    set_limits = axes.set_xlim if name == "x" else axes.set_ylim
    set_limits(0, end)


def scale_as_time(axes: Axes, name: AxisName) -> None:
    """The axis starts at zero, so that small differences look small, unless its values span too much for that."""
    axis = axes.xaxis if name == "x" else axes.yaxis
    smallest, largest = _data_range(axes, name)
    if 0 < smallest < largest / LOG_SCALE_RATIO:
        set_scale = axes.set_xscale if name == "x" else axes.set_yscale
        set_scale("log")
        ticks_per_decade = (1,) if largest > smallest * DECADE_TICKS_RATIO else (1, 3)
        axis.set_major_locator(LogLocator(subs=ticks_per_decade))
        axis.set_minor_formatter(NullFormatter())
    else:
        start_at_zero(axes, name)
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(FuncFormatter(_time_label))


def _data_range(axes: Axes, name: AxisName) -> tuple[float, float]:
    smallest, largest = axes.dataLim.intervalx if name == "x" else axes.dataLim.intervaly
    return smallest, largest


def _time_label(seconds: float, _position: int) -> str:
    if seconds == 0:
        return "0"
    return f"{seconds:g} s" if seconds >= 1 else f"{seconds * 1000:g} ms"
