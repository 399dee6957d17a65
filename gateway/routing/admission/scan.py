"""Bounds the work of offering a free place to a long queue."""

from math import ceil

_BUDGET = 32  # One scan weighs at most three times this many requests in vain.


class Scan:
    """Says which waiting requests are worth weighing for one backend's free place.

    A slow backend may stay free while every request prefers to wait for a fast one. To weigh them all at each event
    would hold up the event loop. So a scan weighs the first requests that wait for this backend, the first that wait
    for another, and an evenly spaced sample of the rest. Successive scans shift the sample, so each gets its turn.
    """

    def __init__(self, queue_length: int, scans_before: int) -> None:
        self._stride = ceil(queue_length / _BUDGET)
        self._offset = scans_before % self._stride
        self._budget_for_own = _BUDGET
        self._budget_for_others = _BUDGET

    def wants(self, position: int, *, awaits_this_backend: bool) -> bool:
        budget = self._budget_for_own if awaits_this_backend else self._budget_for_others
        return budget > 0 or position % self._stride == self._offset

    def weighed_in_vain(self, *, awaits_this_backend: bool) -> None:
        if awaits_this_backend:
            self._budget_for_own -= 1
        else:
            self._budget_for_others -= 1
