"""The examples in docs/configuration.md, and its list of ports."""

import re

import pytest

from gateway.cli.init import USUAL_PORTS
from gateway.config.load import load_config
from testbed.servers import ROOT

PAGE = (ROOT / "docs/configuration.md").read_text()


@pytest.mark.parametrize("example", re.findall(r"```yaml\n(backends:.*?)```", PAGE, re.DOTALL))
def test_each_example_loads(tmp_path, example):
    (tmp_path / "paceline.yaml").write_text(example)
    assert load_config(tmp_path / "paceline.yaml").backends


def test_it_names_the_ports_that_init_looks_at():
    [sentence] = re.findall(r"this machine's ports ([^.]*)\.", PAGE)
    assert tuple(map(int, re.findall(r"\d+", sentence))) == USUAL_PORTS
