"""Runs one command of an export, and leaves no process or temporary file behind."""

import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import psutil

from gateway.backends.openvino.checkpoints.checkpoint import Unloadable

_NO_TELEMETRY = {"OPENVINO_TELEMETRY_OPTOUT": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "NNCF_CI": "1"}


def run_step(description: str, command: Sequence[str | Path]) -> None:
    """The command's output goes to standard error, because standard output is for the config that is printed."""
    environment = os.environ | _NO_TELEMETRY
    environment.pop("PYTHONPATH", None)  # `PYTHONPATH` would mix this environment's packages into the exporter's.
    # A killed exporter leaves whole models in its temporary folder.
    with tempfile.TemporaryDirectory(prefix="paceline-") as temporary:
        process = subprocess.Popen(command, stdout=sys.stderr, env=environment | {"TMPDIR": temporary})
        try:
            code = process.wait()
        finally:
            if process.poll() is None:
                _kill_with_descendants(process)
    if code != 0:
        hint = "see above" if code > 0 else "is memory short?"
        raise Unloadable(f"{description} failed with exit code {code}; {hint}")


def _kill_with_descendants(process: subprocess.Popen[bytes]) -> None:
    """A descendant that lived on could write to a folder while it is being removed."""
    root = psutil.Process(process.pid)
    for member in [root, *root.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            member.kill()
    process.wait()
