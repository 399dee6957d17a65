"""Figures as people read them."""

from collections.abc import Sequence
from datetime import timedelta

MISSING = "-"
READ_DIFFERENTLY = "If the file is the same, an earlier Paceline read it differently: see docs/workloads.md."


def number(value: float | None) -> str:
    """From 100 up, to the unit. From 1 up, to three figures. Below that, to two."""
    if value is None:
        return MISSING
    if round(value, 1) >= 100:
        return whole_number(value)
    if value >= 1:
        return f"{value:#.3g}"
    return f"{value:.2g}"


def whole_number(value: float | None) -> str:
    if value is None:
        return MISSING
    return f"{value:,.0f}"


def seconds(value: float | None) -> str:
    if value is None:
        return MISSING
    if round(value, 3) >= 1:
        return f"{number(value)} s"
    return f"{number(value * 1000)} ms"


def percent(share: float | None) -> str:
    """A share below 1 is never rounded up to 100%."""
    if share is None:
        return MISSING
    if share < 1:
        share = min(share, 0.999)
    return f"{round(share, 3) * 100:g}%"


def times(ratio: float | None) -> str:
    if ratio is None:
        return "?"
    return f"{ratio:.2f}" if ratio < 10 else f"{ratio:.1f}"


def clock_time(value_s: float) -> str:
    return str(timedelta(seconds=round(value_s)))


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


def listed(items: Sequence[str]) -> str:
    """For example, `a, b and c`."""
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last


def load_unit(load: float, *, open_loop: bool) -> str:
    plural = "" if load == 1 else "s"
    return f"request{plural} a second" if open_loop else f"user{plural}"


def loads(values: Sequence[float], *, open_loop: bool) -> str:
    """For example, `1 user` or `2 and 4 requests a second`."""
    return f"{listed([f'{value:g}' for value in values])} {load_unit(values[-1], open_loop=open_loop)}"
