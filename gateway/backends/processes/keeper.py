"""The keeper: a small program that runs one command, and ends all of that command's processes.

Its owner holds the other end of its standard input, which the kernel closes however the owner dies. So nothing depends
on the owner's last moments. The keeper's own end tells the owner that the whole tree has gone.

  standard input    a line with the `Orders`, and later a line that asks for a stop
  standard output   a `Report` with the command's pid, one if it ends by itself, and one if the stop command fails
  standard error    all that the command prints

It is run by its path, and imports nothing of the gateway's, so that it starts quickly.
"""

import contextlib
import ctypes
import functools
import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

import psutil

COMMAND = [sys.executable, "-P", __file__]
STOP = b"stop\n"

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_ORPHANED_GRACE_S = 1.0  # A gateway that was killed may be restarted at once, and then needs the device.
_POLL_S = 0.01
_SLOW_POLL_S = 0.5  # Each look reads the whole process table, and a process that outlasts SIGKILL may stay for days.
_KILL_S = 5  # By this long after SIGKILL, a process has nearly always gone.
_QUOTED_BYTES = 1000


class Orders(NamedTuple):
    command: list[str]
    env: dict[str, str]
    cwd: str | None = None
    stop_command: list[str] | None = None
    grace_s: float = 0.0  # The stop command has this long, and then so has SIGTERM.

    def encode(self) -> bytes:
        return json.dumps(self._asdict()).encode() + b"\n"


class Report(NamedTuple):
    pid: int | None = None
    exit_code: int | None = None  # A negative code is a signal's number.
    error: str | None = None  # This says why the command could not be run at all.
    stop_failure: str | None = None  # This says how the stop command failed, as in "exited with code 1".

    @classmethod
    def decode(cls, line: bytes) -> "Report":
        return cls(**json.loads(line))


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    try:
        return f"was killed by {signal.Signals(-code).name}"
    except ValueError:  # Real-time signals have no names.
        return f"was killed by signal {-code}"


def signal_group(leader: int, number: int) -> bool:
    """Returns whether the process group has any members."""
    if sys.platform == "win32":
        return False
    try:
        os.killpg(leader, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


class _Keeper:
    def __init__(self, orders: Orders) -> None:
        """Raises OSError if the command cannot be run."""
        self._orders = orders
        self._engine = self._spawn(orders.command, output=sys.stderr.fileno())
        self._grace_s = orders.grace_s
        self._must_stop = threading.Event()
        self._descendants: set[psutil.Process] = set()

    def run(self) -> None:
        _report(Report(pid=self._engine.pid))
        for watch in (self._watch_owner, self._watch_engine):
            threading.Thread(target=watch, daemon=True).start()
        self._must_stop.wait()
        self._survivors()  # Outside Linux, a process can be found only while its parent lives.
        if self._orders.stop_command and (failure := self._run_stop_command(self._orders.stop_command)):
            _report(Report(stop_failure=failure))
        self._end_tree()

    def _spawn(self, command: list[str], output: int) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            env=self._orders.env,
            cwd=self._orders.cwd,
            start_new_session=True,
            preexec_fn=_linux_call(_PR_SET_PDEATHSIG, signal.SIGKILL) if sys.platform == "linux" else None,
        )

    def _watch_owner(self) -> None:
        while sys.stdin.readline():
            self._must_stop.set()
        self._grace_s = min(self._grace_s, _ORPHANED_GRACE_S)
        self._must_stop.set()

    def _watch_engine(self) -> None:
        exit_code = self._engine.wait()
        if not self._must_stop.is_set():
            _report(Report(exit_code=exit_code))
            self._must_stop.set()

    def _run_stop_command(self, command: list[str]) -> str | None:
        """Returns how it failed. It also runs after a crash, because a container outlives the client that started it.

        Its output comes here. On the pipe of an owner that has died, its first word would end it with SIGPIPE.
        """
        try:
            process = self._spawn(command, output=subprocess.PIPE)
            output, _ = process.communicate(timeout=self._orders.grace_s)
        except OSError as error:
            return f"could not be run ({error.strerror})"
        except subprocess.TimeoutExpired:
            return f"did not end within {self._orders.grace_s:g} s"
        if process.returncode == 0:
            return None
        last_words = output[-_QUOTED_BYTES:].decode(errors="replace").strip()
        return describe_exit(process.returncode) + (f": {last_words}" if last_words else "")

    def _end_tree(self) -> None:
        """Each process gets one SIGTERM, since many programs take a second as a demand to drop everything.

        One that appears later may be cleaning up for those, so it gets its own only when they have gone.
        """
        began = time.monotonic()
        terminated: set[psutil.Process] = set()
        while survivors := self._survivors():
            overdue_s = time.monotonic() - began - self._grace_s
            if overdue_s >= 0:
                _signal_each(survivors, psutil.Process.kill)
            elif survivors.isdisjoint(terminated):
                _signal_each(survivors, psutil.Process.terminate)
                terminated = survivors
            time.sleep(_POLL_S if overdue_s < _KILL_S else _SLOW_POLL_S)
        if sys.platform != "linux":  # Orphans were not adopted here, but most are still in the group.
            while signal_group(self._engine.pid, getattr(signal, "SIGKILL", signal.SIGTERM)):
                time.sleep(_POLL_S)

    def _survivors(self) -> set[psutil.Process]:
        """It first reaps those that have ended. One that has not been reaped may still hold memory."""
        if sys.platform != "win32":
            with contextlib.suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass
        found = self._descendants.union(psutil.Process().children(recursive=True))
        self._descendants = {process for process in found if process.is_running()}
        return self._descendants


def _signal_each(processes: set[psutil.Process], send: Callable[[psutil.Process], None]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            send(process)


def _linux_call(option: int, value: int) -> Callable[[], object]:
    return functools.partial(ctypes.CDLL(None).prctl, option, value)


def _report(report: Report) -> None:
    with contextlib.suppress(OSError):  # The owner has gone.
        os.write(sys.stdout.fileno(), json.dumps(report._asdict()).encode() + b"\n")


def main() -> None:
    # A service manager may signal every process of a service. An ignored signal would stay ignored in the command.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda _number, _frame: None)
    if sys.platform == "linux":
        _linux_call(_PR_SET_CHILD_SUBREAPER, 1)()  # A process that leaves its session or loses its parent stays ours.
    if not (line := sys.stdin.readline()):
        return
    try:
        keeper = _Keeper(Orders(**json.loads(line)))
    except OSError as error:
        _report(Report(error=error.strerror))
        return
    keeper.run()
    os._exit(0)  # A thread is still reading the standard input, which would hold up an ordinary exit.


if __name__ == "__main__":
    main()
