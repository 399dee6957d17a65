"""The process's file descriptors. Clients may not have the last few, which engines, probes and reloads need."""

import contextlib
import sys
from math import inf

from gateway.telemetry.incidents import Incidents

if sys.platform != "win32":
    import resource

_OPEN_FILES_IF_UNLIMITED = 65536
_RESERVED = 32
_MAX_RESERVED_SHARE = 1 / 8
_SHORTAGE_S = 3  # A shortage counts as over when no connection has been refused for this long.


class Descriptors:
    def __init__(self, incidents: Incidents) -> None:
        self._incidents = incidents
        self._refused_at = -inf

    def admit(self, now: float, descriptor: int) -> bool:
        """Whether a client may keep its new connection. A socket gets the lowest free number, so that tells."""
        if sys.platform == "win32":
            return True
        limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        if limit == resource.RLIM_INFINITY or descriptor < limit - min(_RESERVED, limit * _MAX_RESERVED_SHARE):
            return True
        self._refused_at = now
        self._incidents.connection_refused()
        return False

    def are_short(self, now: float) -> bool:
        return now - self._refused_at < _SHORTAGE_S


def raise_open_file_limit() -> None:
    """Each stream takes two sockets, and the usual soft limit is 1,024."""
    if sys.platform != "win32":
        with contextlib.suppress(ValueError, OSError):
            _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
            soft = _OPEN_FILES_IF_UNLIMITED if hard == resource.RLIM_INFINITY else hard
            resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
