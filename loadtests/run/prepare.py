"""Gets a run ready to start: notes what it will send, and on what set-up."""

import argparse
import contextlib
import platform
import re
from datetime import datetime
from importlib.metadata import version
from pathlib import Path

import psutil
from msgspec import Struct

from loadtests.client.gateway import GatewayClient
from loadtests.records.folder import default_folder
from loadtests.records.run import BenchTarget, Run, RunSetup
from loadtests.workload.conversations import BenchWorkload


class PreparedRun(Struct, kw_only=True):
    """Everything that the load generator needs for one part of a run. `paceline bench` hands it over in a file."""

    run: Run
    workload: BenchWorkload
    folder: str
    targets: list[BenchTarget]  # These are the run's targets that this part plays, at their present addresses.
    repeats: list[int]


def new_run(options: argparse.Namespace, workload: BenchWorkload, gateway: GatewayClient | None) -> Run:
    """It has no targets yet. It shares the workload's `Profile`, so a change to either shows in both."""
    return Run(
        setups=[_setup(options.label or "", gateway)],
        profile_name=workload.profile_name,
        profile=workload.profile,
        prompts=workload.prompts_fingerprint(),
        trace=workload.trace_fingerprint(),
        targets=[],
        notices=list(workload.notices),
    )


def chosen_folder(options: argparse.Namespace) -> Path:
    folder = Path(options.out) if options.out else default_folder(options.label or "")
    return folder.absolute()


def _setup(label: str, gateway: GatewayClient | None) -> RunSetup:
    versions = {"paceline": version("paceline"), "locust": version("locust"), "python": platform.python_version()}
    if gateway:
        versions["gateway"] = gateway.status().version
    started = datetime.now().astimezone().isoformat(" ", "seconds")
    return RunSetup(label, started, versions, hardware())


def hardware() -> str:
    memory_gib = psutil.virtual_memory().total / 2**30
    return f"{_processor()}, {psutil.cpu_count()} logical cores, {memory_gib:.0f} GiB, {platform.system()}"


def _processor() -> str:
    with contextlib.suppress(OSError):
        if found := re.search(r"model name\s*: (?P<name>.+)", Path("/proc/cpuinfo").read_text()):
            return found["name"]
    return platform.processor() or platform.machine()
