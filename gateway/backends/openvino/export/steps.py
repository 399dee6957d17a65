"""Runs one command of an export, and leaves no process or temporary file behind."""

import os
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from gateway.backends.openvino.checkpoints.checkpoint import Unloadable
from gateway.backends.processes import keeper
from gateway.backends.processes.keeper import Orders, Report

_NO_TELEMETRY = {"OPENVINO_TELEMETRY_OPTOUT": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "NNCF_CI": "1"}


def run_step(description: str, command: Sequence[str | Path]) -> None:
    """The command's output goes to standard error, because standard output is for the config that is printed."""
    environment = os.environ | _NO_TELEMETRY
    environment.pop("PYTHONPATH", None)  # `PYTHONPATH` would mix this environment's packages into the exporter's.
    # A killed exporter leaves whole models in its temporary folder.
    with tempfile.TemporaryDirectory(prefix="paceline-") as temporary:
        ending = _run_kept(Orders([str(word) for word in command], environment | {"TMPDIR": temporary}))
    if ending.exit_code is None:
        raise Unloadable(f"{description} could not be run: {ending.error or 'its keeper was killed'}")
    if ending.exit_code != 0:
        hint = "see above" if ending.exit_code > 0 else "is memory short?"
        raise Unloadable(f"{description} failed with exit code {ending.exit_code}; {hint}")


def _run_kept(orders: Orders) -> Report:
    """However it is left, every process has gone. One that lived on could write to a folder that is being removed."""
    process = subprocess.Popen(keeper.COMMAND, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
    assert process.stdin and process.stdout
    with process.stdout:
        try:
            process.stdin.write(orders.encode())
            process.stdin.flush()
            reports = process.stdout.readlines()
        finally:
            process.stdin.close()
            process.wait()
    return Report.decode(reports[-1]) if reports else Report()
