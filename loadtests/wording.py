"""Figures and settings as people read them."""

MISSING = "-"


def number(value: float | None) -> str:
    """To three figures, or to the unit."""
    return (
        MISSING
        if value is None
        else f"{value:,.0f}"
        if value >= 99.95
        else f"{value:#.3g}"
        if value >= 1
        else f"{value:.2g}"
    )


def seconds(value: float | None) -> str:
    return MISSING if value is None else f"{number(value)} s" if value >= 0.9995 else f"{number(value * 1000)} ms"


def percent(share: float | None) -> str:
    """Never rounded up to 100%."""
    return MISSING if share is None else f"{round(min(share, 0.999) if share < 1 else share, 3) * 100:g}%"


def times(ratio: float | None) -> str:
    return "?" if ratio is None else f"{ratio:.2f}" if ratio < 10 else f"{ratio:.1f}"
