"""The options that `paceline bench` and plain Locust share, and the workload that they describe."""

import argparse
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

from loadtests.analysis.thresholds import Threshold
from loadtests.errors import UsageError
from loadtests.workload.agents import agent_rows, clipped, to_sessions
from loadtests.workload.conversations import BenchWorkload
from loadtests.workload.profile import Load, Metric
from loadtests.workload.profile_files import AGENT_PROFILE, DEFAULT_PROFILE, read_settings, to_profile
from loadtests.workload.prompts import read_prompts
from loadtests.workload.trace import TracedRequest, read_recording, stretched, trace_duration_s


def load_list(convert: Callable[[str], Load]) -> Callable[[str], Load | list[Load]]:
    """An argument type for one load, or for several with commas between them."""

    def loads(text: str) -> Load | list[Load]:
        values = sorted({convert(word) for word in text.split(",")})
        return values if len(values) > 1 else values[0]

    return loads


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
    "--prompts": {"metavar": "FILE", "help": "your own prompts: OpenAI messages, ShareGPT, MT-Bench, CSV or text"},
    "--trace": {"metavar": "FILE", "help": "replay a gateway's request log, or a Mooncake, Azure or BurstGPT trace"},
    "--trace-model": {"action": "append", "metavar": "NAME", "help": "whose requests in a mixed trace; repeatable"},
    "--shrink": {"type": float, "metavar": "N", "help": "divides the sizes of a trace or of agents' sessions"},
    "--rate": {"type": load_list(float), "metavar": "RATE,...", "help": "requests a second (open loop)"},
    "--duration": {"type": float, "metavar": "SECONDS", "help": "of arrivals, for each target, load and repeat"},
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
    "shrink": "shrink",
    "seed": "seed",
    "metric": "metric",
}
# A user's own prompts or trace take the place of what these keys would make up.
WITHOUT_MADE_UP_CHAT = {"turns": 1, "prefix_tokens": 0, "media": None, "agent": False}
AGENT_SESSIONS = 200  # Users who have played this many begin them again, with new words.


def read_workload(options: argparse.Namespace) -> BenchWorkload:
    """The profile with its keys overridden by the options, and the prompts or the trace that these name."""
    overrides = _overrides(options)
    if options.prompts and (options.trace or "input_tokens" in overrides):
        raise UsageError("--prompts sets the prompts, so it goes with neither --trace nor --input-tokens.")
    if options.trace_model and not options.trace:
        raise UsageError("--trace-model chooses a part of a trace, so it needs --trace.")
    workload = _traced_workload(options, overrides) if options.trace else _profiled_workload(options, overrides)

    profile = workload.profile
    if profile.shrink != 1 and not workload.trace and not workload.sessions:
        raise UsageError("--shrink goes with --trace or the `agent` profile.")
    profile.thresholds += options.threshold or []
    for rule in profile.thresholds:
        Threshold.parse(rule)  # A bad rule should stop the run before it starts.
    workload.set_duration(profile.duration_s)
    return workload


def _profiled_workload(options: argparse.Namespace, overrides: dict[str, Any]) -> BenchWorkload:
    name = options.profile or DEFAULT_PROFILE
    settings = _settings(name, overrides) | (WITHOUT_MADE_UP_CHAT if options.prompts else {})
    workload = BenchWorkload(to_profile(settings, "Options"), profile_name=Path(name).stem)
    if options.prompts:
        workload.prompts, workload.notices = read_prompts(Path(options.prompts))
    elif workload.profile.agent:
        rows = agent_rows(AGENT_SESSIONS, random.Random(workload.profile.seed))
        workload.sessions = to_sessions(map(clipped, rows))
    return workload


def _traced_workload(options: argparse.Namespace, overrides: dict[str, Any]) -> BenchWorkload:
    recording = read_recording(Path(options.trace), options.trace_model or (), options.target or ())
    name = options.profile or (AGENT_PROFILE if recording.is_sessions else DEFAULT_PROFILE)
    settings = _settings(name, overrides) | WITHOUT_MADE_UP_CHAT
    profile = to_profile(settings, "Options")
    if profile.endpoint != "chat" or overrides.keys() & {"input_tokens", "output_tokens"}:
        raise UsageError("--trace sets the sizes of chat requests: drop --input-tokens, --output-tokens or `endpoint`.")
    workload = BenchWorkload(profile, profile_name=Path(name).stem, models=recording.models, notices=recording.notices)
    if recording.is_sessions:
        workload.sessions = to_sessions(map(clipped, recording.rows))
        return workload

    if profile.sweep or "users" in overrides:
        raise UsageError("This trace sets the arrivals: drop --users or sweep.")
    lowest_rate = profile.loads[0] if "rate" in overrides else None
    workload.trace, duration_s = _at_rate(recording.requests(profile.shrink), lowest_rate)
    settings |= {"users": None, "rate": len(workload.trace) / duration_s, "duration_s": duration_s, "repeats": 1}
    workload.profile = to_profile(settings | overrides, "Options")
    return workload


def _settings(profile_name: str, overrides: dict[str, Any]) -> dict[str, Any]:
    settings = read_settings(profile_name)
    if "users" in overrides or "rate" in overrides:  # Either flag replaces the profile's kind of loop.
        settings |= {"users": None, "rate": None}
    return settings | overrides


def _overrides(options: argparse.Namespace) -> dict[str, Any]:
    overrides = {}
    for option, key in PROFILE_KEY_BY_OPTION.items():
        value = getattr(options, option)
        if value is not None:
            overrides[key] = value
    return overrides


def _at_rate(trace: list[TracedRequest], rate: float | None) -> tuple[list[TracedRequest], float]:
    """The trace, sped up or slowed to `rate`, and its duration."""
    duration_s = trace_duration_s(trace)
    if rate:
        factor = len(trace) / rate / duration_s
        return stretched(trace, factor), duration_s * factor
    return trace, duration_s
