import argparse
import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from loadtests.cli import bench as bench_command
from testbed.servers import PACELINE

BRIEF = ["--duration", 1, "--warmup", 0, "--repeats", 1]


@dataclass
class Folder:
    path: Path

    def records(self):
        text = (self.path / "requests.jsonl").read_text() if (self.path / "requests.jsonl").exists() else ""
        return [json.loads(line) for line in text.split("\n")[:-1]]

    def json(self, name):
        return json.loads((self.path / f"{name}.json").read_text())

    def check_exit(self, code, expected, output):
        """A busy machine may make any run that measured something invalid, but only by lag or CPU."""
        if code == 3 and expected != 2:
            faults = self.json("summary")["faults"]
            assert faults and all("generator lagged" in fault or "CPU-bound" in fault for fault in faults), output
        else:
            assert code == expected, output
        assert "Traceback" not in output


@pytest.fixture
def write(tmp_path):
    def write(name, text, encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


@pytest.fixture
def out(tmp_path):
    return Folder(tmp_path / "out")


@pytest.fixture
def bench(out):
    """Runs a brief `paceline bench` into `out`."""

    def bench(*flags, code=0, env=None):
        command = [str(word) for word in (*PACELINE, "bench", "--out", out.path, *BRIEF, *flags)]
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}), timeout=200)
        out.check_exit(done.returncode, code, done.stderr)
        return done

    return bench


@pytest.fixture
def refusal(out, caplog):
    """Runs a `paceline bench` that stops before it makes any load, in this process. Returns what it logged."""

    def refusal(*flags, code):
        parser = argparse.ArgumentParser()
        bench_command.configure(parser)
        caplog.clear()
        assert bench_command.run(parser.parse_args([str(word) for word in ("--out", out.path, *flags)])) == code
        return caplog.text

    return refusal
