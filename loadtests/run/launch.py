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

from loadtests.client.processes import child_process, free_port
from loadtests.errors import Failure
from loadtests.records.folder import RUN_FILE, read_run
from loadtests.run.setup import PreparedRun

LOCUSTFILE = Path(__file__).parent.parent / "locustfile.py"

log = logging.getLogger(__name__)


@dataclass
class Processes:
    workers: int  # with no workers of either kind, one process does everything
    remote_workers: int
    bind: str
    master_port: int | None
    metrics_port: int | None


@contextlib.contextmanager
def locust(plan: PreparedRun, processes: Processes) -> Iterator[list[subprocess.Popen[bytes]]]:
    """Yields the master and then its local workers. Leaving early halts the run, and keeps what was measured."""
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        output = stack.enter_context((scratch / "log").open("wb"))
        (scratch / "plan").write_bytes(msgspec.msgpack.encode(plan))
        # Locust takes options from its working directory and environment too; these must not change a run.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("LOCUST_")}

        def tail() -> str:
            return (scratch / "log").read_text(errors="replace").split("Type     Name")[0][-3000:]  # without its tables

        def start(*flags: str) -> subprocess.Popen[bytes]:
            command = ["locust", "-f", str(LOCUSTFILE), "--loglevel=WARNING", *flags]
            return stack.enter_context(child_process(command, cwd=scratch, env=environment, stderr=output))

        flags = [
            "--headless",
            "--only-summary",
            "--exit-code-on-error=0",
            "--plan=plan",
            f"--web-host={processes.bind}",
        ]
        if processes.metrics_port:
            flags.append(f"--metrics-port={processes.metrics_port}")
        port = processes.master_port or (5557 if processes.remote_workers else free_port())
        if expected := processes.workers + processes.remote_workers:
            flags += ["--master", f"--expect-workers={expected}"]
            flags += [f"--master-bind-host={processes.bind}", f"--master-bind-port={port}"]
        if processes.remote_workers:
            log.warning(
                "Waiting for %d remote workers. On each: locust -f - --worker --master-host HOST --master-port %d",
                processes.remote_workers,
                port,
            )
        host = "127.0.0.1" if processes.bind == "0.0.0.0" else processes.bind
        workers = [
            start("--worker", f"--master-host={host}", f"--master-port={port}") for _ in range(processes.workers)
        ]
        master = start(*flags)  # last, so that it stops first and hears its workers' last reports
        yield [master, *workers]
        if not Path(plan.folder, RUN_FILE).exists():
            raise Failure(f"Locust did not start:\n{tail()}")
        if not read_run(Path(plan.folder)).complete:
            log.error("Locust stopped early:\n%s", tail())
