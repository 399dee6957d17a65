"""A release's files, and the gateway of today started on that release's config."""

import shutil
from pathlib import Path

RELEASE = Path(__file__).parents[1] / "fixtures/released/be69812"
API_KEY = "sk-ops-0123456789abcdef"  # This is the default in the release's config.
KEY_HEADER = {"authorization": f"Bearer {API_KEY}"}


def copy_release(folder):
    """Commands write beside the files that they read, so tests work on a copy."""
    return Path(shutil.copytree(RELEASE, folder / "release"))


def start_engines(rig):
    """Returns the engines by the names of their backends."""
    return {"fast": rig.engine(dialect="vllm", step=0.001), "slow": rig.engine(dialect="sglang", step=0.002)}


def start_gateway(rig, engines, config, *flags):
    variables = {"FAST_URL": engines["fast"].url, "SLOW_URL": engines["slow"].url, "OPS_KEY": ""}
    return rig.gateway(None, "--config", config, *flags, env=variables)
