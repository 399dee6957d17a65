"""Aliases such as `claude-*`, by which clients reach a model under names of their own."""

import pytest

from gateway.config.schema import Config
from gateway.errors import NotFound
from tests.routing.support import catalog_of


def names(**aliases):
    """Each model has the variants `int4`, on the backend `a`, and `int8`, on `b`. Only `local` is on `c`."""

    def model(name):
        places = {"int4": "c"} if name == "local" else {"int4": "a", "int8": "b"}
        variants = {variant: {"checkpoint": f"{name}-{variant}", "backends": on} for variant, on in places.items()}
        return {"aliases": aliases.get(name, []), "variants": variants}

    backends = {name: {"kind": "vllm", "url": name} for name in "abc"}
    models = {name: model(name) for name in ("big", "small", "local")}
    return catalog_of(Config.model_validate({"backends": backends, "models": models})).names


NAMES = names(big=["claude-*", "gpt-?", "o[13]", "sonnet[1m]"], small=["claude-*-haiku-*", "claude-own"])
BIG = ["big:int4@a", "big:int8@b"]
SMALL = ["small:int4@a", "small:int8@b"]


@pytest.mark.parametrize(
    ("name", "targets"),
    [
        ("claude-opus-4", BIG),
        ("claude-3-haiku-2024", SMALL),
        ("claude-own", SMALL),
        ("gpt-5", BIG),
        ("o3", BIG),
        ("sonnet[1m]", BIG),
        ("claude-opus-4@20250514", BIG),
        ("claude-opus-4-v1:0", BIG),
        ("claude-opus-4@b", ["big:int8@b"]),
        ("claude-opus-4:int4", ["big:int4@a"]),
        ("gpt-5:int8@b", ["big:int8@b"]),
    ],
)
def test_a_whole_name_wins_and_then_the_longest_pattern(name, targets):
    assert [str(target.id) for target in NAMES.resolve(name).targets] == targets


@pytest.mark.parametrize("name", ["Claude-4", "my-claude-4", "gpt-55", "o2", "claude-4@c", "claude-4:int4@b"])
def test_other_names_and_pins_that_cannot_hold_are_not_found(name):
    with pytest.raises(NotFound):
        NAMES.resolve(name)


def test_a_pattern_for_everything_takes_neither_known_names_nor_huge_ones():
    anything = names(big=["*"])
    assert anything.resolve("whatever").model == "big"
    assert anything.resolve("small").model == "small"
    for name in ("local@a", "x" * 100_000):
        with pytest.raises(NotFound):
            anything.resolve(name)


def test_the_names_that_clients_choose_share_one_selection():
    assert NAMES.resolve("claude-1") is NAMES.resolve("claude-2")
    assert NAMES.resolve("claude-1").name == "claude-*"


def test_wildcards_are_not_listed():
    listed = {selection.name for selection in NAMES.listed}
    assert {"claude-own", "sonnet[1m]"} <= listed
    assert listed.isdisjoint({"claude-*", "gpt-?"})
