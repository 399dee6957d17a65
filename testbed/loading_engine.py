"""The simulated engine as a `command`: it takes time to load, and holds a device while any of its processes lives.

  python -m testbed.loading_engine --load-s 3 --device /tmp/gpu0 --port 8000 --model m

The other flags are those of engine_server.py. The device is a lock on a file, in which each start leaves a line: the
engine's pid, port and model, or `CLASH` if another engine still had the lock.
"""

import argparse
import fcntl
import os
import signal
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import psutil

CLASH = "clash"
_ROOT = Path(__file__).parents[1]


class Start(NamedTuple):
    pid: int
    port: int
    model: str


class Device:
    """A test's view of the file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        path.touch()

    def backend(self, model: str, *flags: object, **settings: Any) -> dict[str, Any]:
        """The config of a backend that runs on it."""
        command = [sys.executable, "-m", "testbed.loading_engine", "--device", self.path, "--model", model, *flags]
        words = [*map(str, command), "--port", "{port}"]
        return {"kind": "vllm", "command": words, "env": {"PYTHONPATH": str(_ROOT)}, **settings}

    @property
    def starts(self) -> list[Start]:
        lines = [line.split() for line in self.path.read_text().splitlines() if line != CLASH]
        return [Start(int(pid), int(port), model) for pid, port, model in lines]

    @property
    def clashes(self) -> int:
        return self.path.read_text().splitlines().count(CLASH)

    def users(self) -> list[psutil.Process]:
        """The living processes of all the engines that were started on it."""
        processes = psutil.process_iter(["cmdline"])
        return [process for process in processes if str(self.path) in (process.info["cmdline"] or ())]


def _take(device: Path, start: Start) -> None:
    descriptor = os.open(device, os.O_WRONLY | os.O_APPEND)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.write(descriptor, f"{CLASH}\n".encode())
        sys.exit("out of memory")
    os.write(descriptor, f"{start.pid} {start.port} {start.model}\n".encode())


def _leave_a_worker() -> None:
    """It is as hard to find as can be: it has a session of its own, and its parent has ended."""
    if child := os.fork():
        os.waitpid(child, 0)
        return
    os.setsid()
    if os.fork() == 0:
        time.sleep(3600)
    os._exit(0)


def main() -> None:
    began = time.monotonic()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", type=Path, required=True)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--model", required=True)
    parser.add_argument("--load-s", type=float, default=0.0)
    parser.add_argument("--worker", action="store_true", help="start a second process, which shares the device")
    parser.add_argument("--ignore-sigterm", action="store_true")
    args, others = parser.parse_known_args()

    if args.ignore_sigterm:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    _take(args.device, Start(os.getpid(), args.port, args.model))
    if args.worker:
        _leave_a_worker()
    print(f"Loading {args.model}", flush=True)

    from testbed import engine_server  # The import counts as part of the load.

    time.sleep(max(0.0, began + args.load_s - time.monotonic()))
    sys.argv[1:] = ["--port", str(args.port), "--model", args.model, *others]
    engine_server.main()


if __name__ == "__main__":
    main()
