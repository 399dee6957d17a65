"""A run before it starts: the workload, the targets and the folder, from options that `bench` and Locust share."""

import argparse
import contextlib
import hashlib
import platform
import re
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, get_args

import msgspec
import psutil
from msgspec import Struct

from loadtests.analysis.thresholds import Threshold
from loadtests.client import targets
from loadtests.client.gateway import GatewayClient
from loadtests.errors import UsageError
from loadtests.records import folder as records
from loadtests.records.run import Run, RunSetup
from loadtests.workload.conversations import BenchWorkload
from loadtests.workload.profile import Metric
from loadtests.workload.profile_files import read_settings, to_profile
from loadtests.workload.prompts import read_prompts
from loadtests.workload.trace import TracedRequest, read_trace, trace_duration_s

JUDGING_OPTIONS: dict[str, dict[str, Any]] = {
    "--metric": {"choices": get_args(Metric), "help": "what the verdict rests on"},
    "--threshold": {
        "action": "append",
        "metavar": "RULE",
        "help": "exit 1 unless every target meets it, as in 'ttft_p95_s<2'; repeatable",
    },
}
OPTIONS: dict[str, dict[str, Any]] = {
    "--target": {
        "action": "append",
        "metavar": "NAME[=URL]",
        "help": "anything valid as `model`, or a bare server; repeatable (default: every target that is up)",
    },
    "--prompts": {"metavar": "FILE", "help": "your own prompts: JSONL of OpenAI messages, ShareGPT, CSV or text"},
    "--trace": {"metavar": "FILE", "help": "replay the times and sizes in a gateway's request log"},
    "--rate": {"type": float, "help": "requests a second (open loop)"},
    "--duration": {"type": float, "metavar": "SECONDS", "help": "of arrivals, for each target in each repeat"},
    "--warmup": {"type": float, "metavar": "SECONDS", "help": "of load that is not measured, for each target"},
    "--repeats": {"type": int, "metavar": "N", "help": "how often the targets take turns"},
    "--input-tokens": {"type": int, "metavar": "N", "help": "in each prompt, before the chat template"},
    "--output-tokens": {"type": int, "metavar": "N", "help": "in each reply"},
    "--seed": {"type": int, "metavar": "N", "help": "fixes arrivals and prompts"},
    "--label": {"help": "names this run in reports"},
    "--out": {"metavar": "DIR", "help": "the bench folder (default: results/DATE-TIME)"},
    **JUDGING_OPTIONS,
}
PROFILE_KEYS = {
    "duration": "duration_s",
    "warmup": "warmup_s",
    **{key: key for key in ("users", "rate", "repeats", "input_tokens", "output_tokens", "seed", "metric")},
}


class PreparedRun(Struct):
    run: Run
    workload: BenchWorkload
    folder: str


def read_workload(options: argparse.Namespace) -> BenchWorkload:
    settings = read_settings(options.profile or "default")
    given = {key: value for name, key in PROFILE_KEYS.items() if (value := getattr(options, name)) is not None}
    if options.prompts and (options.trace or "input_tokens" in given):
        raise UsageError("--prompts sets the prompts, so it goes with neither --trace nor --input-tokens.")
    if given.keys() & {"users", "rate"}:
        settings |= {"users": None, "rate": None}
    trace: list[TracedRequest] = []
    if options.trace:
        if settings.get("sweep") or given.keys() & {"users", "input_tokens", "output_tokens"}:
            raise UsageError("--trace sets arrivals and sizes: drop --users, --input-tokens, --output-tokens or sweep.")
        trace, replay = _replay(read_trace(Path(options.trace)), given.get("rate"))
        settings |= replay
    if options.prompts or options.trace:
        settings |= {"turns": 1, "prefix_tokens": 0, "media": None}
    profile = to_profile(settings | given, "Options")
    profile.thresholds += options.threshold or []
    for rule in profile.thresholds:
        Threshold.parse(rule)
    workload = BenchWorkload(profile, read_prompts(Path(options.prompts)) if options.prompts else [], trace)
    workload.set_duration(profile.duration_s)
    return workload


def _replay(trace: list[TracedRequest], rate: float | None) -> tuple[list[TracedRequest], dict[str, Any]]:
    """The trace, sped up or slowed to `rate`, and the settings that play it once."""
    duration_s = trace_duration_s(trace)
    if rate and rate > 0:
        stretch = len(trace) / rate / duration_s
        duration_s *= stretch
        for request in trace:
            request.offset_s *= stretch
    return trace, {"users": None, "rate": len(trace) / duration_s, "duration_s": duration_s, "repeats": 1}


def make_plan(options: argparse.Namespace, workload: BenchWorkload, gateway: GatewayClient | None) -> PreparedRun:
    chosen, notices = targets.resolve(options.target or [], gateway, workload)
    versions = {"paceline": version("paceline"), "locust": version("locust"), "python": platform.python_version()}
    if gateway:
        versions["gateway"] = gateway.status().version
    started = datetime.now().astimezone().isoformat(" ", "seconds")
    run = Run(
        setups=[RunSetup(options.label or "", started, versions, hardware())],
        profile_name=Path(options.profile or "default").stem,
        profile=workload.profile,
        prompts=_fingerprint(workload.prompts, "prompts"),
        trace=_fingerprint(workload.trace, "requests"),
        targets=chosen,
        notices=notices,
    )
    folder = Path(options.out or records.new_folder(options.label or ""))
    records.clear(folder)
    return PreparedRun(run, workload, str(folder.absolute()))


def _fingerprint(items: list[Any], noun: str) -> str | None:
    digest = hashlib.sha256(msgspec.json.encode(items, order="sorted")).hexdigest()
    return f"{len(items)} {noun}, digest {digest[:12]}" if items else None


def hardware() -> str:
    processor = platform.processor() or platform.machine()
    with contextlib.suppress(OSError):
        if named := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            processor = named[1]
    memory_gib = psutil.virtual_memory().total / 2**30
    return f"{processor}, {psutil.cpu_count()} logical cores, {memory_gib:.0f} GiB, {platform.system()}"
