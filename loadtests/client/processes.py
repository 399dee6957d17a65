"""Child processes that never outlive the command."""

import contextlib
import ctypes
import functools
import signal
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

STOP_GRACE_S = 20
_PR_SET_PDEATHSIG = 1  # This asks Linux to signal a process when its parent ends.


@contextlib.contextmanager
def child_process(module_and_arguments: list[str], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Runs a Python module out of Ctrl-C's reach, so that children stop in the order that we choose."""
    command = [sys.executable, "-m", *module_and_arguments]
    if sys.platform == "linux":  # The child then ends even if this process is killed.
        options["preexec_fn"] = functools.partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, signal.SIGKILL)
    process = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, start_new_session=True, **options
    )
    try:
        yield process
    finally:
        _stop(process)


def _stop(process: subprocess.Popen[bytes]) -> None:
    """Kills the process once its grace is over, or at once on a second Ctrl-C."""
    process.terminate()
    try:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(STOP_GRACE_S)
    finally:
        process.kill()
