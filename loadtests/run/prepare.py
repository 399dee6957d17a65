"""Gets a run ready to start: chooses its targets, notes its set-up and makes room in its folder."""

import argparse
import contextlib
import platform
import re
from datetime import datetime
from importlib.metadata import version
from pathlib import Path

import psutil
from msgspec import Struct

from loadtests.client import targets
from loadtests.client.gateway import GatewayClient
from loadtests.records.folder import default_folder, prepare_folder
from loadtests.records.run import Run, RunSetup
from loadtests.workload.conversations import BenchWorkload


class PreparedRun(Struct):
    """Everything that the load generator needs. `paceline bench` hands it to Locust in a file."""

    run: Run
    workload: BenchWorkload
    folder: str


def prepare_run(options: argparse.Namespace, workload: BenchWorkload, gateway: GatewayClient | None) -> PreparedRun:
    """The run and the workload share one `Profile`, so a change to either shows in both."""
    label = options.label or ""
    chosen, notices = targets.resolve(options.target or [], gateway, workload)
    run = Run(
        setups=[_setup(label, gateway)],
        profile_name=workload.profile_name,
        profile=workload.profile,
        prompts=workload.prompts_fingerprint(),
        trace=workload.trace_fingerprint(),
        targets=chosen,
        notices=workload.notices + notices,
    )
    folder = Path(options.out) if options.out else default_folder(label)
    prepare_folder(folder)
    return PreparedRun(run, workload, str(folder.absolute()))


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
