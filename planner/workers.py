"""Processes that let a plan use a second core."""

import signal
from concurrent.futures import ProcessPoolExecutor


def worker_processes(count: int) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(max_workers=count, initializer=_end_quietly_on_signals)


def _end_quietly_on_signals() -> None:
    """Ctrl-C reaches a worker too, which would print a traceback."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
