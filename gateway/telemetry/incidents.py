"""What the gateway turned away or lost. These come in floods, so each is counted and only some are logged."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable
from math import inf

log = logging.getLogger(__name__)

_QUIET_S = 60  # The log mentions each kind of incident at most once in this time.


class Incidents:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.denials = dict.fromkeys(("invalid_api_key", "admin_key_required", "origin_not_allowed"), 0)
        self.dropped_lines = {"requests": 0, "messages": 0}
        self.refused_connections = 0
        self._clock = clock
        self._logged_at: dict[str, float] = {}
        self._unlogged: Counter[str] = Counter()
        self._counting_lines = threading.Lock()  # The logs' own threads report too.

    def access_denied(self, reason: str, address: str) -> None:
        self.denials[reason] += 1
        self._mention(reason, f"A request from {address} was denied: {reason}.")

    def connection_refused(self) -> None:
        self.refused_connections += 1
        self._mention("connection", "A connection was refused, because file descriptors are short: raise `ulimit -n`.")

    def request_lines_dropped(self, count: int, cause: str) -> None:
        with self._counting_lines:
            self.dropped_lines["requests"] += count
        self._mention("request log", f"The request log cannot be written, and is losing lines: {cause}.", count)

    def state_unusable(self, problem: str) -> None:
        self._mention("state", f"{problem} The gateway serves on, and keeps in memory what it cannot save.")

    def messages_dropped(self, count: int, _cause: str) -> None:
        """There is nowhere to say so."""
        with self._counting_lines:
            self.dropped_lines["messages"] += count

    def _mention(self, kind: str, message: str, count: int = 1) -> None:
        now = self._clock()
        if now - self._logged_at.get(kind, -inf) < _QUIET_S:
            self._unlogged[kind] += count
            return
        self._logged_at[kind] = now
        if unlogged := self._unlogged.pop(kind, 0):
            message += f" There were {unlogged:,} more since the last such line."
        log.warning(message)
