"""Finds how many requests an engine runs at once, from the order in which its streams start.

An engine's own queue serves in order of arrival. A flood that waits there is out of the gateway's reach, and every
other tenant waits behind it. With a limit, the flood waits in the gateway instead.
"""

from math import inf
from operator import indexOf

from gateway.routing.state.ticket import Ticket

_STARTS_IN_A_ROW = 4
_LATE_FACTOR = 2  # A stream is late if it took this many times as long to start as the quickest one did.
_JITTER_S = 0.05
_MEMORY_S = 300.0  # An idle engine that has not been seen to queue for this long loses its limit.


class HiddenSlots:
    """One late start could be a long thought. But thoughts do not end in order, nor wait for other replies to end."""

    def __init__(self) -> None:
        self.slots: int | None = None
        self._open: dict[Ticket, None] = {}  # This is a set that keeps its order.
        self._quickest_s = inf
        self._newest_started_sent_at = -inf
        self._last_ended_at = -inf
        self._queued_starts = 0  # So many streams in a row have come out of the engine's queue.
        self._most_running = 0  # At most so many requests were running when those did.
        self._queued_at = -inf

    def sent(self, now: float, ticket: Ticket) -> None:
        if not self._open and now > self._queued_at + _MEMORY_S:
            self.slots = None
        self._open[ticket] = None

    def started(self, now: float, ticket: Ticket) -> None:
        if ticket not in self._open:
            return
        running = indexOf(self._open, ticket) + 1  # The engine has taken up all that were sent before it.
        if self._has_queued(now, ticket, running):
            self._queued_starts += 1
            self._most_running = max(self._most_running, running)
        else:
            self._queued_starts = 0
            self._most_running = 0
        self._quickest_s = min(self._quickest_s, now - ticket.opened.at)
        self._newest_started_sent_at = max(self._newest_started_sent_at, ticket.opened.at)

        if self._queued_starts >= _STARTS_IN_A_ROW:
            self.slots = self._most_running
            self._queued_at = now
        elif self.slots:
            self.slots = max(self.slots, running)

    def ended(self, now: float, ticket: Ticket) -> None:
        self._open.pop(ticket, None)
        self._last_ended_at = now

    def _has_queued(self, now: float, ticket: Ticket, running: int) -> bool:
        sent_at = ticket.opened.at
        is_late = now - sent_at > _LATE_FACTOR * self._quickest_s + _JITTER_S
        is_in_order = sent_at >= self._newest_started_sent_at
        has_many_behind_it = len(self._open) - running > max(2, running / 2)
        return is_late and is_in_order and has_many_behind_it and self._last_ended_at > sent_at
