"""The options that `paceline bench` and plain Locust share, and the workload that they describe."""

import argparse
import math
from pathlib import Path
from typing import Any, get_args

from loadtests.analysis.thresholds import Threshold
from loadtests.errors import UsageError
from loadtests.workload.conversations import BenchWorkload
from loadtests.workload.profile import Metric
from loadtests.workload.profile_files import DEFAULT_PROFILE, read_settings, to_profile
from loadtests.workload.prompts import read_prompts
from loadtests.workload.trace import TracedRequest, read_trace, stretched, trace_duration_s

# Each flag maps to the keyword arguments of `add_argument`.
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
PROFILE_KEY_BY_OPTION = {
    "users": "users",
    "rate": "rate",
    "duration": "duration_s",
    "warmup": "warmup_s",
    "repeats": "repeats",
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "seed": "seed",
    "metric": "metric",
}


def read_workload(options: argparse.Namespace) -> BenchWorkload:
    """The profile with its keys overridden by the options, and the prompts or the trace that these name."""
    settings = read_settings(options.profile or DEFAULT_PROFILE)
    overrides = _overrides(options)
    if options.prompts and (options.trace or "input_tokens" in overrides):
        raise UsageError("--prompts sets the prompts, so it goes with neither --trace nor --input-tokens.")
    if "users" in overrides or "rate" in overrides:  # Either flag replaces the profile's kind of loop.
        settings |= {"users": None, "rate": None}
    if options.prompts or options.trace:
        settings |= {"turns": 1, "prefix_tokens": 0, "media": None}

    trace: list[TracedRequest] = []
    if options.trace:
        if settings.get("sweep") or overrides.keys() & {"users", "input_tokens", "output_tokens"}:
            raise UsageError("--trace sets arrivals and sizes: drop --users, --input-tokens, --output-tokens or sweep.")
        trace, duration_s = _at_rate(read_trace(Path(options.trace)), options.rate)
        settings |= {"users": None, "rate": len(trace) / duration_s, "duration_s": duration_s, "repeats": 1}

    profile = to_profile(settings | overrides, "Options")
    profile.thresholds += options.threshold or []
    for rule in profile.thresholds:
        Threshold.parse(rule)  # A bad rule should stop the run before it starts.
    prompts = read_prompts(Path(options.prompts)) if options.prompts else []
    workload = BenchWorkload(profile, prompts, trace)
    workload.set_duration(profile.duration_s)
    return workload


def _overrides(options: argparse.Namespace) -> dict[str, Any]:
    overrides = {}
    for option, key in PROFILE_KEY_BY_OPTION.items():
        value = getattr(options, option)
        if value is not None:
            overrides[key] = value
    return overrides


def _at_rate(trace: list[TracedRequest], rate: float | None) -> tuple[list[TracedRequest], float]:
    """The trace, sped up or slowed to `rate`, and its duration. A bad rate is left for the profile to refuse."""
    duration_s = trace_duration_s(trace)
    if rate is not None and 0 < rate < math.inf:
        factor = len(trace) / rate / duration_s
        return stretched(trace, factor), duration_s * factor
    return trace, duration_s
