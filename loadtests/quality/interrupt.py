"""Runs the calls of an evaluation so that a signal stops them cleanly."""

import asyncio
import signal
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

_Result = TypeVar("_Result")


def run_until_interrupted(work: Coroutine[Any, Any, None]) -> bool:
    """Returns whether the work was interrupted.

    The command makes SIGTERM and SIGHUP raise KeyboardInterrupt, as Ctrl-C does. Raised in the middle of an event
    loop, that can lose a task's wake-up and hang the loop. So while the work runs, such a signal cancels it instead.
    """
    stop_signals = [number for number in signal.Signals if signal.getsignal(number) is signal.default_int_handler]
    with asyncio.Runner() as runner:
        loop = runner.get_loop()
        task = loop.create_task(work)
        try:
            for number in stop_signals:
                signal.signal(number, lambda *_: loop.call_soon_threadsafe(task.cancel))
            loop.run_until_complete(task)
        except asyncio.CancelledError:
            return True
        finally:
            for number in stop_signals:
                signal.signal(number, signal.default_int_handler)
    return False


async def in_daemon_thread(call: Callable[[], _Result]) -> _Result:
    """Unlike with `asyncio.to_thread`, an interrupted command does not wait for the call to end."""
    outcome: Future[_Result] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(outcome)
