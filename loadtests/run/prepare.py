"""Gets a run ready to start: chooses its targets, notes its set-up and makes room in its folder."""

import argparse
import contextlib
import hashlib
import platform
import re
from collections.abc import Sequence
from datetime import datetime
from importlib.metadata import version
from pathlib import Path

import msgspec
import psutil
from msgspec import Struct

from loadtests.client import targets
from loadtests.client.gateway import GatewayClient
from loadtests.records.folder import default_folder, prepare_folder
from loadtests.records.run import Run, RunSetup
from loadtests.workload.conversations import BenchWorkload
from loadtests.workload.profile_files import DEFAULT_PROFILE

DIGEST_CHARACTERS = 12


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
        profile_name=Path(options.profile or DEFAULT_PROFILE).stem,
        profile=workload.profile,
        prompts=_fingerprint(workload.prompts, "prompts"),
        trace=_fingerprint(workload.trace, "requests"),
        targets=chosen,
        notices=notices,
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


def _fingerprint(items: Sequence[object], noun: str) -> str | None:
    """Tells whether two runs used the same file, without storing its contents."""
    if not items:
        return None
    digest = hashlib.sha256(msgspec.json.encode(items, order="sorted")).hexdigest()
    return f"{len(items)} {noun}, digest {digest[:DIGEST_CHARACTERS]}"


def hardware() -> str:
    memory_gib = psutil.virtual_memory().total / 2**30
    return f"{_processor()}, {psutil.cpu_count()} logical cores, {memory_gib:.0f} GiB, {platform.system()}"


def _processor() -> str:
    with contextlib.suppress(OSError):
        if found := re.search(r"model name\s*: (?P<name>.+)", Path("/proc/cpuinfo").read_text()):
            return found["name"]
    return platform.processor() or platform.machine()
