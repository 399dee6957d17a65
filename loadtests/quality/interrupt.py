"""Runs the calls of an evaluation so that a signal stops them cleanly."""

import asyncio
import signal
from collections.abc import Coroutine
from typing import Any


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
