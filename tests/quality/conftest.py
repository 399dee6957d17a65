import argparse

import pytest

from loadtests.cli import eval as eval_command


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs the command in this process, checks its exit code and returns what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, code=0):
        parser = argparse.ArgumentParser()
        eval_command.configure(parser)
        assert eval_command.run(parser.parse_args([str(argument) for argument in arguments])) == code
        return capsys.readouterr()

    return run
