"""Makes a plan from Locust's command line or its web form."""

import argparse
import logging
import os
from pathlib import Path
from typing import Any

import msgspec

from loadtests.client import targets
from loadtests.client.connect import DEFAULT_URL
from loadtests.client.gateway import GatewayClient
from loadtests.run.setup import OPTIONS, PreparedRun, make_plan, read_workload

IN_WEB_FORM = ("--target", "--rate", "--duration", "--repeats", "--label")

log = logging.getLogger(__name__)


def add_options(parser: Any, **_: Any) -> None:
    metrics_port = {"type": int, "metavar": "PORT", "help": "serve Prometheus metrics there"}
    for flag, settings in (OPTIONS | {"--metrics-port": metrics_port}).items():
        variable = "LOCUST_" + flag.removeprefix("--").replace("-", "_").upper()
        parser.add_argument(flag, env_var=variable, include_in_web_ui=flag in IN_WEB_FORM, **settings)
    parser.add_argument("--plan", help=argparse.SUPPRESS, include_in_web_ui=False)  # from `paceline bench`


def plan_from(locust_options: argparse.Namespace) -> PreparedRun:
    if locust_options.plan:
        return msgspec.msgpack.decode(Path(locust_options.plan).read_bytes(), type=PreparedRun)
    # The web form sends every field, as text.
    given = {key: None if value in ("", [""]) else value for key, value in vars(locust_options).items()}
    options = argparse.Namespace(**given, users=None)
    if isinstance(options.target, str):
        options.target = options.target.replace(",", " ").split()

    workload = read_workload(options)
    profile = workload.profile
    if profile.users and options.num_users:  # the form always has a number of users, so an open loop ignores it
        profile.users = options.num_users
        if options.spawn_rate:
            profile.ramp_s = profile.users / options.spawn_rate

    url = options.host or os.environ.get("PACELINE_URL") or DEFAULT_URL
    gateway = GatewayClient(url) if targets.needs_gateway(options.target or []) else None
    if gateway and not gateway.readiness():  # a bare server, then
        options.target = [spec if "=" in spec else f"{spec}={url}" for spec in options.target or [""]]
        gateway = None
    elif gateway:
        gateway.await_start()
    plan = make_plan(options, workload, gateway)
    if options.run_time and not options.duration:  # the whole test's, so the targets share it
        share_s = options.run_time / len(plan.run.targets)
        profile.repeats = profile.repeats if options.repeats else 1
        profile.warmup_s = min(profile.warmup_s, share_s / 5)
        workload.set_duration((share_s - profile.warmup_s) / profile.repeats)
    for notice in plan.run.notices:
        log.warning("%s", notice)
    return plan
