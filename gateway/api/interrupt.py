"""Ends a request from outside: when its client leaves, or the gateway must exit."""

import asyncio

from starlette.requests import ClientDisconnect

from gateway.api.link import ClientLink


class Interrupt:
    """Ends a block from outside with a chosen exception, as `asyncio.timeout` does with TimeoutError."""

    def __init__(self, link: ClientLink) -> None:
        task = asyncio.current_task()
        assert task is not None
        self._task = task
        self._link = link
        self._is_open = True
        self._cause: Exception | None = None

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._is_open = False
        self._link.stop_watching()
        if self._cause is None:
            return
        other_cancellations = self._task.uncancel()
        if kind is asyncio.CancelledError and not other_cancellations:
            try:
                raise self._cause from None
            finally:
                self._cause = None  # Otherwise a reference cycle would keep the body until the next collection.

    def when_client_leaves(self) -> None:
        self._link.watch(lambda: self.fire(ClientDisconnect()))

    def fire(self, cause: Exception) -> None:
        if self._is_open and not self._cause:
            self._cause = cause
            self._task.cancel()
