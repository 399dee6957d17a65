"""Another tool's way to name a variable is read or refused, and never becomes a key."""

import json
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.config.load import load_config
from gateway.config.variables import expand, literal
from gateway.errors import ConfigError

SECRET = "sk-team-0123456789"
KEY_PLACE = ("server", "api_keys", 0)
PLACES = [
    "server: {api_keys: TEXT}\nbackends: {b: {url: b}}",
    "server: {api_keys: [TEXT]}\nbackends: {b: {url: b}}",
    "server: {api_keys: {key: TEXT}}\nbackends: {b: {url: b}}",
    "server: {api_keys: [{name: n, key: TEXT}]}\nbackends: {b: {url: b}}",
    "backends: {b: {url: b, api_key: TEXT}}",
    "backends: {b: {url: b, headers: {x-key: TEXT}}}",
    "backends: {b: {url: TEXT}}",
]
FOREIGN = [
    "${env.TEAM_KEY}",
    "${env:TEAM_KEY}",
    "${TEAM_KEY:?unset}",
    "${TEAM_KEY-none}",
    "${ TEAM_KEY }",
    "${TEAM_KEY",
    "${UNSET_KEY:-${TEAM_KEY}}",
    "${UNSET_KEY:-$TEAM_KEY}",
    "${{ secrets.TEAM_KEY }}",
    "{{ .Values.key }}",
    "{env:TEAM_KEY}",
    "{file:~/.key}",
    "{$TEAM_KEY}",
    "$(TEAM_KEY)",
    "$TEAM_KEY",
    "$UNSET_KEY",
    "$team_key",
    "Bearer $TEAM_KEY",
    "Bearer os.environ/TEAM_KEY",
    "os.environ['TEAM_KEY']",
    "process.env.TEAM_KEY",
    "$env:TEAM_KEY",
    "env.TEAM_KEY",
    "%TEAM_KEY%",
    "<your-api-key>",
    "op://vault/item/key",
]


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setenv("TEAM_KEY", SECRET)
    monkeypatch.setenv("team_key", SECRET)

    def load(template, text):
        (tmp_path / "c.yaml").write_text(template.replace("TEXT", json.dumps(text)))
        return load_config(tmp_path / "c.yaml")

    return load


@pytest.mark.parametrize("text", FOREIGN)
def test_a_placeholder_is_refused_wherever_a_key_or_an_address_belongs(load, text):
    for place in PLACES:
        with pytest.raises(ConfigError, match=r"c.yaml:1: .*placeholder; write \$\{NAME\}") as error:
            load(place, text)
        assert text not in str(error.value)


@pytest.mark.parametrize(
    "params",
    [
        "api_key: TEXT",
        "aws_access_key_id: TEXT",
        "aws_secret_access_key: TEXT",
        "azure_ad_token: TEXT",
        "client_secret: TEXT",
        "vertex_credentials: TEXT",
        "api_base: TEXT",
        "extra_headers: {x-key: TEXT}",
    ],
)
def test_a_placeholder_is_refused_among_a_providers_credentials(load, params):
    with pytest.raises(ConfigError, match="placeholder"):
        load("backends: {b: {kind: litellm, params: {" + params + "}}}", "$TEAM_KEY")


def test_a_templates_token_is_neither_a_placeholder_nor_a_secret(load):
    model = "models: {m: {variants: {v: {checkpoint: ollama/m, backends: [b]}}}}"
    backend = load("backends: {b: {kind: litellm, params: {eos_token: TEXT}}}\n" + model, "<eos>").backends["b"]
    assert (backend.params, backend.secrets) == ({"eos_token": "<eos>"}, [])


def test_litellms_spelling_is_read(load):
    assert load(PLACES[1], "os.environ/TEAM_KEY").server.api_keys[0].key.get_secret_value() == SECRET
    with pytest.raises(ConfigError, match="the variable UNSET_KEY is not set"):
        load(PLACES[1], "os.environ/UNSET_KEY")


@pytest.mark.parametrize("key", ["$2b$10$N9qo8uLOickgx2ZMRZoMye", "$ecret", "pa$$WORD", "50%off%", "a{b}c", "env-7"])
def test_a_key_with_odd_characters_stays_a_key(load, key):
    assert load(PLACES[1], key).server.api_keys[0].key.get_secret_value() == key


def test_a_variable_may_hold_what_looks_like_a_placeholder(load, monkeypatch):
    monkeypatch.setenv("ODD_KEY", "$TEAM_KEY")
    assert load(PLACES[1], "${ODD_KEY}").server.api_keys[0].key.get_secret_value() == "$TEAM_KEY"


@pytest.mark.parametrize("text", ["{{ end }}", "$END", "os.environ/TEAM_KEY"])
def test_a_request_default_keeps_such_text(load, text):
    config = load("backends: {b: {url: b}}\nmodels: {m: {defaults: {stop: TEXT}}}", text)
    assert config.models["m"].defaults == {"stop": text}


@given(st.text(string.ascii_letters + string.digits + "-_+/=", min_size=8))
def test_a_generated_key_is_never_refused(key):
    assert expand(f"sk-{key}", KEY_PLACE) == f"sk-{key}"


@given(st.lists(st.sampled_from(["$", "{", "}", "${", "A", ":-", "${A}", "$${A}", "${A:-b}"])).map("".join))
def test_a_literal_expands_to_itself(text):
    assert expand(literal(text), ("models",)) == text
