"""Embeddings under one name come from one checkpoint."""

import pytest

from gateway.config.schema import Config
from gateway.errors import ClientError
from gateway.routing.catalog.vectors import for_embeddings
from tests.routing.support import catalog_of

BACKENDS = {
    "vllm": {"kind": "vllm", "url": "vllm"},
    "hosted": {"kind": "litellm"},
    "desk": {"kind": "openvino"},
    "a": {"url": "a", "discover": True},
    "b": {"url": "b", "discover": True},
}


def model(*places, **settings):
    """Each place is `CHECKPOINT@BACKEND`, and makes a variant."""
    pairs = [place.split("@") for place in places]
    variants = {f"v{n}": {"checkpoint": weights, "backends": on} for n, (weights, on) in enumerate(pairs)}
    return {"variants": variants, **settings}


def embedders(name, listings=None, **models):
    catalog = catalog_of(Config.model_validate({"backends": BACKENDS, "models": models}))
    selection = for_embeddings(catalog.with_listings(listings or {}, catalog).names.resolve(name))
    return [f"{target.spec.checkpoint}@{target.id.backend}" for target in selection.all_targets]


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("m", model("x@a", "x@desk"), ["x@a", "x@desk"]),
        ("m:v1", model("x@a", "y@b"), ["y@b"]),
        ("m@a", model("x@a", "y@b"), ["x@a"]),
        ("y", model("x@a", "y@b"), ["y@b"]),
        ("m", model("x@a", "y@desk", mix_embeddings=True), ["x@a", "y@desk"]),
    ],
)
def test_one_checkpoint_a_pin_or_the_configs_leave_is_served(name, settings, expected):
    assert embedders(name, m=settings) == expected


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("m", model("x@a", "y@b")),
        ("m", model("x@vllm", "y@a")),
        ("m", model("x@desk", "y@desk")),
        ("m@desk", model("x@desk", "y@desk")),
        ("text-embedding-3", model("x@a", "y@b", aliases="text-*")),
        ("m", model("x@vllm", "y@hosted", mix_embeddings=False)),
    ],
)
def test_variants_that_differ_need_a_pin(name, settings):
    with pytest.raises(ClientError, match=r"Ask for `m:v0` or `m:v1`, or set `mix_embeddings: true`"):
        embedders(name, m=settings)


def test_what_the_first_release_served_is_served_from_the_same_checkpoints():
    assert embedders("m", m=model("x@vllm", "y@hosted")) == ["x@vllm", "y@hosted"]
    assert embedders("m", m=model("x@vllm", "y@desk")) == ["x@vllm"]
    assert embedders("m", m=model("x@vllm", fallbacks="other"), other=model("y@hosted")) == ["x@vllm", "y@hosted"]


def test_a_fallback_stands_in_only_with_the_same_weights():
    assert embedders("m", m=model("x@a", fallbacks="other"), other=model("y@b", "x@b")) == ["x@a", "x@b"]


def test_a_name_that_several_engines_list_may_stand_for_different_weights():
    listings = {"a": ["e", "alone"], "b": ["e"]}
    assert embedders("alone", listings) == ["alone@a"]
    assert embedders("e@b", listings) == ["e@b"]
    assert embedders("e", listings, e={"mix_embeddings": True}) == ["e@a", "e@b"]
    with pytest.raises(ClientError, match="Ask for `e@a` or `e@b`"):
        embedders("e", listings)
