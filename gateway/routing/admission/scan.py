"""Bounds the work that one step spends on a long queue, so that it never holds up the event loop."""

from math import ceil, inf

from gateway.routing.admission.queue import Queue

_MAX_WEIGHINGS = 32
_MAX_TARGETS_PRICED = 160
_LANES_PER_TARGET = 4  # Counting the requests ahead in this many lanes takes about as long as pricing one target.
_REST_S = 0.25  # A backend that a long queue has turned down is not offered to all of it again for this long.


def weighings_per_step(queue: Queue) -> int:
    """Fewer requests are weighed at a time if they have many targets, or the queue has many lanes."""
    heads = (waiters[0] for waiters in queue.lanes.values())
    targets = max((len(head.open_job.selection.all_targets) for head in heads), default=0)
    effort = max(1, targets + len(queue.lanes) // _LANES_PER_TARGET)
    return max(1, min(_MAX_WEIGHINGS, _MAX_TARGETS_PRICED // effort))


class Scans:
    """Says which waiting requests are worth weighing for one backend's free place.

    A slow backend may stay free while every request prefers to wait for a fast one. So a scan weighs only the first
    requests that wait for this backend, the first that wait for another, and an evenly spaced sample of the rest.
    Successive scans shift the sample, so each request gets its turn.
    """

    def __init__(self) -> None:
        self.weighings = 0  # The latest scan has weighed this many requests.
        self._scans = 0
        self._rests_until = -inf
        self._stride = 1
        self._budget_for_own = 0
        self._budget_for_others = 0

    def is_resting(self, now: float) -> bool:
        """If so, only the requests that wait for this backend are worth weighing."""
        return now < self._rests_until

    def began(self, requests: int, budget: int) -> None:
        """The scan will weigh at most three times `budget` of these requests."""
        self.weighings = 0
        self._scans += 1
        self._stride = max(1, ceil(requests / budget))
        self._budget_for_own = budget
        self._budget_for_others = budget

    def takes(self, position: int, *, awaits_this_backend: bool) -> bool:
        """Whether to weigh the request at this position. If so, it is counted."""
        budget = self._budget_for_own if awaits_this_backend else self._budget_for_others
        if budget <= 0 and position % self._stride != self._scans % self._stride:
            return False
        self.weighings += 1
        if awaits_this_backend:
            self._budget_for_own -= 1
        else:
            self._budget_for_others -= 1
        return True

    def found_no_taker(self, now: float) -> None:
        if self._budget_for_others <= 0:
            self._rests_until = now + _REST_S
