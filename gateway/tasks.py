"""Tasks that outlive the call that starts them."""

import asyncio
from collections.abc import Coroutine


class BackgroundTasks:
    """It holds each task until it ends, since the event loop keeps only a weak reference."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[None]] = set()

    def start(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        return task

    def cancel(self) -> None:
        for task in self._running:
            task.cancel()

    async def cancel_and_wait(self) -> None:
        self.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)
