"""The names that a key with `models` may use."""

import pytest

from gateway.config.schema import Config
from gateway.errors import NotFound
from gateway.routing import permission
from gateway.routing.decisions import Declined
from tests.routing.support import Desk, chat

OPEN = frozenset({"open"})


def variant(name, checkpoint, backend):
    return {name: {"checkpoint": checkpoint, "served_name": "m", "backends": [backend]}}


@pytest.fixture
def desk():
    models = {
        "secret": {
            "aliases": ["hidden", "claude-opus-*"],
            "variants": variant("fp8", "shared", "a") | variant("q4", "org/secret", "b"),
        },
        "open": {"aliases": ["team", "claude-*"], "fallbacks": ["secret"], "variants": variant("q8", "shared", "b")},
    }
    backends = {name: {"kind": "vllm", "url": name} for name in "ab"}
    return Desk(Config.model_validate({"backends": backends, "models": models}))


@pytest.mark.parametrize(
    "name",
    [
        *("secret", "hidden", "claude-opus-4", "org/secret"),
        *("secret:fp8", "hidden:q4", "claude-opus-4:fp8"),
        *("secret@b", "secret:q4@b", "claude-opus-4@a", "org/secret@b", "shared@a"),
        *("secrte", "nothing"),
    ],
)
def test_no_spelling_of_another_model_is_found_or_told_from_an_unknown_name(desk, name):
    error = desk.submit(chat(model=name), permitted_models=OPEN).decision.error
    assert isinstance(error, NotFound)
    assert error.message == f"The model `{name}` does not exist for this key. GET /v1/models lists the names."


@pytest.mark.parametrize("name", ["open", "team", "claude-haiku", "open:q8", "team@b", "shared", "shared@b"])
def test_each_spelling_of_its_own_model_selects_only_that_model(desk, name):
    selection = permission.resolve(desk.router.catalog.names, name, OPEN)
    assert (selection.model, [str(target.id) for target in selection.all_targets]) == ("open", ["open:q8@b"])


def test_only_its_own_names_are_listed(desk):
    listed = permission.listed(desk.router.catalog.names, OPEN)
    assert [selection.name for selection in listed] == ["open", "team", "open:q8"]


def test_a_request_falls_back_only_to_a_model_that_the_key_may_use(desk):
    desk.router.drained(desk.backend("b"), True)
    refused = desk.submit(chat(model="open"), permitted_models=OPEN).decision
    assert isinstance(refused, Declined)
    assert "secret" not in refused.error.message
    assert desk.submit(chat(model="open"), permitted_models=OPEN | {"secret"}).backend == "a"
