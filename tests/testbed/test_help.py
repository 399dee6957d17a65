"""Each development command explains itself, and starts no work, when it is asked for help."""

import runpy
import sys

import pytest

from testbed.servers import ROOT

BENCHMARKS = [path for path in sorted(ROOT.glob("benchmarks/**/*.py")) if '== "__main__"' in path.read_text()]
COMMANDS = [path.relative_to(ROOT).as_posix() for path in BENCHMARKS] + ["dashboards/__main__.py"]


@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS)
def test_help_is_all_that_it_prints(command, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [command, "--help"])
    with pytest.raises(SystemExit) as stopped:
        runpy.run_path(str(ROOT / command), run_name="__main__")
    assert stopped.value.code == 0
    assert capsys.readouterr().out.startswith("usage:")
