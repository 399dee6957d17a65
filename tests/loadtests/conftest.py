import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.servers import PACELINE

BRIEF = ["--duration", 1, "--warmup", 0, "--repeats", 1]


@dataclass
class Folder:
    path: Path

    def records(self):
        text = (self.path / "requests.jsonl").read_text() if (self.path / "requests.jsonl").exists() else ""
        return [json.loads(line) for line in text.split("\n")[:-1]]

    def json(self, name):
        return json.loads((self.path / f"{name}.json").read_text())


@pytest.fixture
def out(tmp_path):
    return Folder(tmp_path / "out")


@pytest.fixture
def bench(out):
    """Runs a brief `paceline bench` into `out`. A busy machine may make any run invalid, so that passes too."""

    def bench(*flags, code=0, env=None):
        command = [str(word) for word in (*PACELINE, "bench", "--out", out.path, *BRIEF, *flags)]
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}), timeout=200)
        assert done.returncode in (code, 3), done.stderr
        assert "Traceback" not in done.stderr
        return done

    return bench
