"""A mean that follows change."""

_MAX_FACTOR = 16


class MovingMean:
    """It is the plain mean of its first `window` values. After that, older values fade."""

    __slots__ = ("_window", "count", "value")

    def __init__(self, prior: float, window: float, prior_weight: float = 0) -> None:
        """The prior counts as `prior_weight` values. By default, the first value replaces it."""
        self.value = prior
        self._window = window
        self.count = prior_weight

    def add(self, value: float) -> None:
        self.count = min(self._window, self.count + 1)
        self.value += (value - self.value) / self.count

    def add_capped(self, value: float) -> None:
        """One freak value cannot carry the mean away, but a lasting change is still followed. The mean is above 0."""
        self.add(min(value, _MAX_FACTOR * self.value))
