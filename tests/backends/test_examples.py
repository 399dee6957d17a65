from pathlib import Path

import pytest

from gateway.backends.registry import create_backend
from gateway.config.load import load_config

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.yaml"))


@pytest.fixture(params=EXAMPLES, ids=lambda path: path.name)
def config(request, monkeypatch):
    for name in ("OPS_KEY", "DEV_KEY", "BATCH_KEY"):
        monkeypatch.setenv(name, name.lower())
    return load_config(request.param)


def test_each_example_loads_and_pairs_its_checkpoints_with_engines_that_can_load_them(config):
    for name in config.backends:
        assert config.checkpoints_on(name)
        assert not create_backend(config, name).warnings


def test_the_index_lists_every_example():
    index = (EXAMPLES[0].parent / "README.md").read_text()
    assert [path.name for path in EXAMPLES if f"({path.name})" not in index] == []
