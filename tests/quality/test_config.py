"""`quality`, `reference` and `min_quality` in a config."""

import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from gateway.config.load import load_config
from gateway.config.quality import Quality
from gateway.config.schema import Config
from gateway.errors import ConfigError
from tests.quality.support import result, write_record

EXAMPLE = Path(__file__).parents[2] / "examples/quality.yaml"


@pytest.fixture
def load(tmp_path):
    write_record(tmp_path / "full.json", "Org/Full", result(0.8))
    write_record(tmp_path / "small.json", "org/small", result(0.76))
    write_record(tmp_path / "other-task.json", "org/small", result(0.7, "poetry"))
    write_record(tmp_path / "run/a.json", "org/full", result(0.5, metric="accuracy"), digest="1")
    write_record(tmp_path / "run/b.json", "org/small", result(0.4, metric="accuracy"), digest="1")
    write_record(tmp_path / "rerun.json", "org/small", result(0.4, metric="accuracy"), digest="2")

    def load(small=None, full=None, **model):
        def variant(name, quality):
            return {"checkpoint": f"org/{name}", "backends": ["e"], "quality": quality}

        models = {
            "m": {"variants": {"full": variant("full", full), "small": variant("small", small)}, **model},
            "big": {
                "variants": {"bf16": variant("full", "full.json" if model.get("reference") == "big:bf16" else None)}
            },
        }
        config = {"backends": {"e": {"kind": "vllm", "url": "http://127.0.0.1:1"}}, "models": models}
        (tmp_path / "c.yaml").write_text(yaml.safe_dump(config))
        return load_config(tmp_path / "c.yaml")

    return load


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, Quality()),
        ({"small": 0.97}, Quality(0.97, "config")),
        ({"small": 0}, Quality(0, "config")),
        ({"reference": "small"}, Quality(1, "reference", "m:small")),
        ({"small": "run", "reference": "full"}, Quality(0.8, "measured", "m:full")),
        ({"small": "small.json", "full": "full.json", "reference": "full"}, Quality(0.95, "published", "m:full")),
        ({"small": "small.json", "reference": "full.json"}, Quality(0.95, "published", "Org/Full")),
        ({"small": "small.json", "reference": "big:bf16"}, Quality(0.95, "published", "big:bf16")),
        ({"small": ["small.json", "run"], "reference": "full"}, Quality(0.8, "measured", "m:full")),
        ({"small": 0.9, "reference": "full.json"}, Quality(0.9, "config", "Org/Full")),
        ({"small": "run", "reference": "full.json"}, Quality(0.5, "mixed", "Org/Full")),
    ],
)
def test_quality(load, settings, expected):
    assert load(**settings).quality_of("m", "small") == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"small": "full.json", "reference": "full"}, "small.quality: it scores Org/Full, not .* org/small"),
        ({"small": "small.json"}, "small.quality: .*give the model a `reference`"),
        ({"small": "small.json", "reference": "full"}, "small.quality: no record scores the reference, m:full"),
        ({"small": "other-task.json", "reference": "full.json"}, "small.quality: .*poetry.* share no task"),
        ({"small": "rerun.json", "full": "run", "reference": "full"}, "small.quality: .*other questions or settings"),
        ({"small": "nowhere", "reference": "full"}, "small.quality: .*nowhere: No such file"),
        ({"small": "c.yaml", "reference": "full"}, "small.quality: .*not an EEE record"),
        ({"small": "97%"}, "small.quality: .*0.97 for 97%"),
        ({"small": "nan"}, "small.quality: .*0.97 for 97%"),
        ({"min_quality": 95}, "m.min_quality: .*0.97 for 97%"),
        ({"reference": "ful"}, "m.reference: `ful` is not one of full, small"),
        ({"reference": "run"}, "m.reference: it scores org/full and org/small"),
    ],
)
def test_errors_name_the_file_the_key_and_the_fix(load, settings, message):
    with pytest.raises(ConfigError, match=rf"c\.yaml:\d+: models\..*{message}"):
        load(**settings)


def test_the_example_loads():
    assert load_config(EXAMPLE).quality_of("smollm2", "int8").recovery == 1


def test_a_config_that_was_only_validated_knows_the_qualities_that_need_no_record():
    qualities = {"full": None, "small": "0.9", "new": None}
    variants = {name: {"checkpoint": name, "backends": "e", "quality": given} for name, given in qualities.items()}
    models = {"m": {"reference": "full", "variants": variants}}
    config = Config.model_validate({"backends": {"e": {"kind": "vllm", "url": "gpu"}}, "models": models})
    assert [config.quality_of("m", name) for name in variants] == [
        Quality(1, "reference", "m:full"),
        Quality(0.9, "config", "m:full"),
        Quality(None, None, "m:full"),
    ]


def test_reading_records_imports_nothing_of_the_load_tests(load, tmp_path):
    load(small="run", reference="full")
    script = """
import pathlib, sys
from gateway.config.load import load_config
print(load_config(pathlib.Path(sys.argv[1])).quality_of("m", "small").recovery, "loadtests" in sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path / "c.yaml"], text=True)
    assert printed.split() == ["0.8", "False"]
