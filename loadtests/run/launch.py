"""Runs Locust for `paceline bench`, in processes of its own because gevent patches the standard library."""

import contextlib
import logging
import os
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from gateway.wire.ports import free_port
from loadtests.client.processes import child_process
from loadtests.errors import Failure
from loadtests.records.folder import has_run, read_run
from loadtests.run.prepare import PreparedRun

LOCUSTFILE = Path(__file__).parent.parent / "locustfile.py"
DEFAULT_MASTER_PORT = 5557  # This is where Locust's workers look unless they are told otherwise.
LOG_TAIL_CHARACTERS = 3000
_STATISTICS_HEADING = "Type     Name"  # Locust's closing tables start with this.

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class LocustLayout:
    """The processes that make the load. With no workers of either kind, the master makes it alone."""

    local_workers: int
    remote_workers: int
    bind: str
    master_port: int | None
    metrics_port: int | None


@dataclass(frozen=True)
class LocustProcesses:
    master: subprocess.Popen[bytes]
    local_workers: list[subprocess.Popen[bytes]]

    def is_running(self) -> bool:
        """A worker that ends well leaves the master to finish. One that crashes ends the run."""
        crashed = any(worker.poll() not in (None, 0) for worker in self.local_workers)
        return self.master.poll() is None and not crashed


@contextlib.contextmanager
def locust(prepared: PreparedRun, layout: LocustLayout) -> Iterator[LocustProcesses]:
    """Plays one part of a run. Leaving early halts it, and keeps what was measured."""
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        prepared_path = scratch / "prepared-run"
        prepared_path.write_bytes(msgspec.msgpack.encode(prepared))
        log_path = scratch / "log"
        log_file = stack.enter_context(log_path.open("wb"))
        # Locust takes options from its working directory and environment too; these must not change a run.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("LOCUST_")}

        def start(flags: list[str]) -> subprocess.Popen[bytes]:
            command = ["locust", "-f", str(LOCUSTFILE), "--loglevel=WARNING", *flags]
            return stack.enter_context(child_process(command, cwd=scratch, env=environment, stderr=log_file))

        port = _master_port(layout)
        if layout.remote_workers:
            log.warning(
                "Waiting for %d remote workers. On each: locust -f - --worker --master-host HOST --master-port %d",
                layout.remote_workers,
                port,
            )
        workers = [start(_worker_flags(layout, port)) for _ in range(layout.local_workers)]
        # The master starts last, so that it is stopped first and still hears its workers' last reports.
        master = start(_master_flags(layout, port, prepared_path))
        yield LocustProcesses(master, workers)
        _explain_early_end(prepared, log_path)


def _master_port(layout: LocustLayout) -> int:
    if layout.master_port:
        return layout.master_port
    return DEFAULT_MASTER_PORT if layout.remote_workers else free_port()


def _worker_flags(layout: LocustLayout, port: int) -> list[str]:
    host = "127.0.0.1" if layout.bind == "0.0.0.0" else layout.bind
    return ["--worker", f"--master-host={host}", f"--master-port={port}"]


def _master_flags(layout: LocustLayout, port: int, prepared_path: Path) -> list[str]:
    flags = ["--headless", "--only-summary", "--exit-code-on-error=0"]
    flags += [f"--plan={prepared_path}", f"--web-host={layout.bind}"]
    if layout.metrics_port:
        flags.append(f"--metrics-port={layout.metrics_port}")
    workers = layout.local_workers + layout.remote_workers
    if workers:
        flags += ["--master", f"--expect-workers={workers}"]
        flags += [f"--master-bind-host={layout.bind}", f"--master-bind-port={port}"]
    return flags


def _explain_early_end(prepared: PreparedRun, log_path: Path) -> None:
    folder = Path(prepared.folder)
    if not has_run(folder):
        raise Failure(f"Locust did not start:\n{_log_tail(log_path)}")
    if read_run(folder).parts_done == prepared.run.parts_done:
        log.error("Locust stopped early:\n%s", _log_tail(log_path))


def _log_tail(log_path: Path) -> str:
    messages, _, _tables = log_path.read_text(errors="replace").partition(_STATISTICS_HEADING)
    return messages[-LOG_TAIL_CHARACTERS:]
