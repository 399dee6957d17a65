"""Ends a request from outside: when its client leaves, or the gateway must exit."""

import asyncio

from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive


class Interrupt:
    """Ends a block from outside with a chosen exception, as `asyncio.timeout` does with TimeoutError."""

    def __init__(self) -> None:
        task = asyncio.current_task()
        assert task is not None
        self._task = task
        self._is_open = True
        self._cause: Exception | None = None
        self._listener: asyncio.Future[Message] | None = None

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._is_open = False
        if self._listener:
            self._listener.cancel()
        if self._cause is None:
            return
        other_cancellations = self._task.uncancel()
        if kind is asyncio.CancelledError and not other_cancellations:
            try:
                raise self._cause from None
            finally:
                self._cause = None  # Otherwise a reference cycle would keep the body until the next collection.

    def when_client_leaves(self, receive: Receive) -> None:
        """Once the body has been read, the only message that can come is the disconnect."""
        self._listener = asyncio.ensure_future(receive())
        self._listener.add_done_callback(lambda _: self.fire(ClientDisconnect()))

    def fire(self, cause: Exception) -> None:
        if self._is_open and not self._cause:
            self._cause = cause
            self._task.cancel()
