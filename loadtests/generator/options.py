"""Prepares a run from Locust's command line or its web form."""

import argparse
import contextlib
import logging
import os
from pathlib import Path
from typing import Any

import msgspec

from gateway.wire.caller import DEFAULT_GATEWAY_URL
from loadtests.client import targets
from loadtests.client.gateway import GatewayClient
from loadtests.records.folder import prepare_folder
from loadtests.run.options import OPTIONS, load_list, read_workload
from loadtests.run.prepare import PreparedRun, chosen_folder, new_run
from loadtests.workload.conversations import BenchWorkload
from loadtests.workload.profile import Profile

IN_WEB_FORM = ("--target", "--rate", "--duration", "--repeats", "--label")
METRICS_OPTION = {"--metrics-port": {"type": int, "metavar": "PORT", "help": "serve Prometheus metrics there"}}
WARMUP_DIVISOR = 5  # With --run-time, a warm-up takes at most a fifth of its target's time.

log = logging.getLogger(__name__)


def add_options(parser: Any, **_: Any) -> None:
    for flag, settings in (OPTIONS | METRICS_OPTION).items():
        variable = "LOCUST_" + flag.removeprefix("--").replace("-", "_").upper()
        if flag == "--rate":  # The web form can only hold it as text.
            settings = settings | {"type": str}
        parser.add_argument(flag, env_var=variable, include_in_web_ui=flag in IN_WEB_FORM, **settings)
    # With this, `paceline bench` names the file that holds its PreparedRun.
    parser.add_argument("--plan", help=argparse.SUPPRESS, include_in_web_ui=False)


def prepare_from(locust_options: argparse.Namespace) -> PreparedRun:
    if locust_options.plan:
        return msgspec.msgpack.decode(Path(locust_options.plan).read_bytes(), type=PreparedRun)
    options = _as_bench_options(locust_options)
    workload = read_workload(options)
    _apply_users(options, workload.profile)

    url = options.host or os.environ.get("PACELINE_URL") or DEFAULT_GATEWAY_URL
    gateway = None
    if targets.needs_gateway(options.target):
        gateway = _gateway_at(url)
        if not gateway:
            options.target = _on_bare_server(options.target, url)

    found = targets.resolve(options.target, gateway, workload).or_fail()
    run = new_run(options, workload, gateway)
    run.targets = found.usable
    run.notices += found.notices
    if options.run_time and not options.duration:
        _share_run_time(options, workload, len(run.targets))
    for notice in run.notices:
        log.warning("%s", notice)
    folder = chosen_folder(options)
    prepare_folder(folder)
    repeats = list(range(run.profile.repeats))
    return PreparedRun(run=run, workload=workload, folder=str(folder), targets=run.targets, repeats=repeats)


def _as_bench_options(locust_options: argparse.Namespace) -> argparse.Namespace:
    """The web form sends every field, even an empty one, and it sends the targets as one text."""
    options = argparse.Namespace(users=None)
    for name, value in vars(locust_options).items():
        is_empty = value in ("", [""])
        setattr(options, name, None if is_empty else value)
    if options.rate:
        with contextlib.suppress(ValueError):  # The profile refuses text that is no rate.
            options.rate = load_list(float)(options.rate)
    if options.target is None:
        options.target = []
    elif isinstance(options.target, str):
        options.target = options.target.replace(",", " ").split()
    return options


def _apply_users(options: argparse.Namespace, profile: Profile) -> None:
    """An open loop ignores Locust's number of users, because the web form always has one."""
    if not profile.users or not options.num_users:
        return
    profile.users = options.num_users
    if options.spawn_rate:
        profile.ramp_s = options.num_users / options.spawn_rate


def _gateway_at(url: str) -> GatewayClient | None:
    gateway = GatewayClient(url)
    if not gateway.readiness():
        return None
    gateway.await_start()
    return gateway


def _on_bare_server(specs: list[str], url: str) -> list[str]:
    """Points the specs that have no address at `url`. With none, the server's only model is measured."""
    if not specs:
        return [f"={url}"]
    return [spec if targets.is_bare(spec) else f"{spec}={url}" for spec in specs]


def _share_run_time(options: argparse.Namespace, workload: BenchWorkload, target_count: int) -> None:
    """Locust's --run-time is that of the whole test, so the targets and the loads divide it among them."""
    profile = workload.profile
    share_s = options.run_time / target_count
    if not options.repeats:
        profile.repeats = 1
    profile.warmup_s = min(profile.warmup_s, share_s / WARMUP_DIVISOR)
    workload.set_duration((share_s - profile.warmup_s) / profile.repeats / len(profile.loads))
