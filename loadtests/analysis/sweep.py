"""What a sweep has found out about a target's highest rate."""

from typing import NamedTuple


class RateBracket(NamedTuple):
    """The limit lies between these two. An end is None until some rate has held, or failed."""

    highest_held: float | None
    lowest_failed: float | None


def bracket(held_by_rate: dict[float, bool]) -> RateBracket:
    held_rates = [rate for rate, held in held_by_rate.items() if held]
    failed_rates = [rate for rate, held in held_by_rate.items() if not held]
    return RateBracket(max(held_rates, default=None), min(failed_rates, default=None))
