"""The load generator's connections to one server, kept open between requests."""

import contextlib
import ssl
import time
from collections.abc import Iterator
from http.client import HTTPConnection, HTTPSConnection
from typing import NamedTuple
from urllib.parse import SplitResult

from urllib3.util import wait_for_read

IDLE_LIMIT_S = 2  # Engines close an idle connection after 5 s.


class _IdleConnection(NamedTuple):
    connection: HTTPConnection
    since: float

    def is_reusable(self) -> bool:
        socket = self.connection.sock
        if not socket or time.perf_counter() - self.since >= IDLE_LIMIT_S:
            return False
        return not wait_for_read(socket, timeout=0)  # An idle socket is readable only if the server has closed it.


class KeptConnections:
    def __init__(self, url: SplitResult) -> None:
        self._address = url.netloc
        self._tls = ssl.create_default_context() if url.scheme == "https" else None
        self._idle: list[_IdleConnection] = []

    @contextlib.contextmanager
    def borrow(self) -> Iterator[HTTPConnection]:
        """The connection is kept for another request only if nothing is raised."""
        connection = self._take()
        try:
            yield connection
        except BaseException:
            connection.close()
            raise
        self._idle.append(_IdleConnection(connection, time.perf_counter()))

    def close(self) -> None:
        while self._idle:
            self._idle.pop().connection.close()

    def _take(self) -> HTTPConnection:
        while self._idle:
            idle = self._idle.pop()
            if idle.is_reusable():
                return idle.connection
            idle.connection.close()
        if self._tls:
            return HTTPSConnection(self._address, context=self._tls)
        return HTTPConnection(self._address)
