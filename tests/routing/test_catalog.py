"""Names, and what a new config's catalog takes over from the last one's."""

import pytest

from gateway.config.schema import Config
from tests.routing.support import catalog_of, config


def test_a_whole_name_wins_over_splitting_and_a_model_over_a_checkpoint():
    def model(**checkpoints):
        return {"variants": {name: {"checkpoint": one, "backends": ["b"]} for name, one in checkpoints.items()}}

    models = {
        "m": model(big="other", small="m:q4", q4="w"),
        "m:big": model(v="w"),
        "other": model(v="x"),
        "m@b": model(v="y"),
    }
    settings = Config.model_validate({"backends": {"b": {"kind": "vllm", "url": "b"}}, "models": models})
    catalog = catalog_of(settings)
    expected = {
        "m:big": ["m:big:v@b"],
        "m:big@b": ["m:big:v@b"],
        "m@b": ["m@b:v@b"],
        "other": ["other:v@b"],
        "m:q4": ["m:small@b"],
        "w": ["m:q4@b"],
    }
    assert {name: [str(target.id) for target in catalog.names.resolve(name).targets] for name in expected} == expected


def one_target(url="a", variant="base", checkpoint="m", **settings):
    return Config.model_validate(
        {
            "backends": {"a": {"kind": "vllm", "url": url, **settings}},
            "models": {"m": {"variants": {variant: {"checkpoint": checkpoint, "backends": ["a"]}}}},
        }
    )


@pytest.mark.parametrize(
    ("change", "keeps_backend", "keeps_target"),
    [
        ({}, True, True),
        ({"role": "overflow", "max_concurrency": 3}, True, True),
        ({"variant": "renamed"}, True, True),
        ({"checkpoint": "other"}, True, False),
        ({"url": "elsewhere"}, False, False),
        ({"kind": "sglang"}, False, False),
    ],
)
def test_state_is_kept_while_the_engine_and_the_weights_stay(change, keeps_backend, keeps_target):
    earlier = catalog_of(one_target())
    [before] = earlier.targets
    [after] = catalog_of(one_target(**change), earlier).targets
    assert (after.backend is before.backend) == keeps_backend
    assert (after.state is before.state) == keeps_target
    assert after.workload is before.workload


def test_building_a_catalog_leaves_the_one_in_service_as_it_is():
    in_service = catalog_of(config(a={"max_concurrency": 2}))
    catalog_of(config(a={"max_concurrency": 9, "role": "manual"}), in_service)
    [target] = in_service.targets
    assert target.backend.capacity.limit == 2
    assert target.role == "primary"
