"""The stack's files, as the tools that use them read them."""

import json
import os
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[2]
GATEWAY_CONFIG = ROOT / "deploy/compose/paceline.yaml"
OVERLAYS = sorted(path.stem for path in GATEWAY_CONFIG.parent.glob("*.yaml") if path != GATEWAY_CONFIG)
PROMETHEUS = ROOT / "dashboards/prometheus"
BOARDS = {path.stem: json.loads(path.read_text()) for path in sorted(ROOT.glob("dashboards/grafana/dashboards/*"))}


def data_panels(board):
    return [panel for panel in board["panels"] if panel["type"] != "text"]


def tool(name):
    """CI sets REQUIRE_STACK_TOOLS, so that nothing there is skipped unseen."""
    if not (path := shutil.which(name)):
        (pytest.fail if os.environ.get("REQUIRE_STACK_TOOLS") else pytest.skip)(f"{name} is not on PATH")
    return path


def run(*command, **options):
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, **options)
    assert done.returncode == 0, (done.stdout + done.stderr)[-4000:]
    return done.stdout


def read_yaml(path):
    return yaml.safe_load((ROOT / path).read_text())


def compose_files(*overlays):
    return ["compose.yaml", *(f"deploy/compose/{name}.yaml" for name in overlays)]


@cache
def compose(*overlays, profile=""):
    """What `docker compose config` makes of the files, whatever the user's own .env says."""
    files = [f"--file={file}" for file in compose_files(*overlays)]
    env = {"RENDER_GID": "992", "COMPOSE_PROFILES": profile}
    return yaml.safe_load(run(tool("docker-compose"), "--env-file", os.devnull, *files, "config", cwd=ROOT, env=env))


def environment(service):
    return {name: value for name, value in service["environment"].items() if value is not None}


def on_host(service, path):
    """The file of ours that a container sees at `path`."""
    (mount,) = [one for one in service["volumes"] if Path(path).is_relative_to(one["target"])]
    return Path(mount["source"], Path(path).relative_to(mount["target"]))


def flag(command, name):
    (value,) = [word.removeprefix(f"{name}=") for word in command if word.startswith(f"{name}=")]
    return value


def swap(text, replacements):
    """Moves paths and addresses from a container to this machine."""
    pattern = "|".join(map(re.escape, replacements))
    return re.sub(pattern, lambda match: str(replacements[match[0]]), text)


def stage(name):
    """The instructions of one stage of the Dockerfile, each as a verb and the rest."""
    text = re.sub(r"\\\n|(?m:^#.*)", "", (ROOT / "Dockerfile").read_text())
    body = re.search(rf"(?ms)^FROM \S+ AS {name}\n(.*?)^FROM", text)[1]
    return [tuple(line.split(" ", 1)) for line in body.splitlines() if line]
