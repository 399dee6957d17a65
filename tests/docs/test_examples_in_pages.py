"""The configs and other files that the pages show can be read, and the annotated ones are whole."""

import json
import tomllib
from typing import get_args

import msgspec
import pytest
import yaml
from pydantic import BaseModel

from gateway.config.load import load_config
from gateway.config.schema import Config
from loadtests.quality.task_file import read_task
from loadtests.workload.profile import Profile
from loadtests.workload.profile_files import read_settings, to_profile
from testbed.servers import ROOT
from tests.docs.pages import MANUAL, blocks, code_spans, page

REFERENCE = ROOT / "examples/reference.yaml"
PROFILE = ROOT / "examples/profiles/annotated.yaml"


@pytest.fixture(autouse=True)
def variables(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "a-key")
    monkeypatch.setenv("BATCH_KEY", "another-key")
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)


def keys_of(annotation):
    """The keys of every section that a type may hold, however deep."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        fields = annotation.model_fields
        return set(fields).union(*(keys_of(field.annotation) for field in fields.values()))
    return set().union(*map(keys_of, get_args(annotation)))


def keys_in(document):
    if isinstance(document, dict):
        return set(document).union(*map(keys_in, document.values()))
    if isinstance(document, list):
        return set().union(*map(keys_in, document))
    return set()


@pytest.mark.parametrize("example", blocks(MANUAL, "yaml"), ids=lambda example: example.split()[1])
def test_each_config_loads(tmp_path, example):
    (tmp_path / "paceline.yaml").write_text(example)
    assert load_config(tmp_path / "paceline.yaml").backends


def test_the_agents_settings_name_the_model_of_their_example():
    [model] = load_config(ROOT / "examples/agent.yaml").models
    [codex] = blocks(page("walkthroughs"), "toml")
    [opencode] = blocks(page("walkthroughs"), "json")
    assert tomllib.loads(codex)["model"] == model
    assert json.loads(opencode)["model"] == f"paceline/{model}"


def test_the_questions_are_a_task(tmp_path):
    [questions] = blocks(page("quality"), "json")
    (tmp_path / "task.jsonl").write_text(questions)
    assert len(read_task(tmp_path / "task.jsonl", None).questions) == len(questions.splitlines())


def test_every_config_key_is_in_the_manual():
    named = {key for span in code_spans(MANUAL) for key in span.split(":")[0].split(".")}
    assert keys_of(Config) - named == set()


def test_the_reference_config_has_every_key():
    assert keys_of(Config) - keys_in(yaml.safe_load(REFERENCE.read_text())) == set()


def test_the_reference_config_gives_the_defaults():
    reference = load_config(REFERENCE)
    backends = {"remote": {"url": "http://gpu:8000"}, "embedded": {"kind": "openvino"}}
    bare = Config.model_validate({"backends": backends})
    assert reference.routing == bare.routing
    assert reference.server.model_copy(update={"api_keys": []}) == bare.server
    assert {name: reference.backends[name] for name in backends} == bare.backends


def test_the_annotated_profile_gives_every_key_with_its_default():
    assert yaml.safe_load(PROFILE.read_text()).keys() == {field.name for field in msgspec.structs.fields(Profile)}
    assert to_profile(read_settings(str(PROFILE)), PROFILE.name) == Profile()
