"""Models that come and go with what the engines list."""

import asyncio
import json

import pytest

from gateway.config.schema import Config
from gateway.errors import NotFound, Unreachable
from gateway.fleet.status import fleet_status
from gateway.wire.probe import Probe, ServedModel
from tests.dispatch.support import WHOLE_STREAM, MemoryClient
from tests.released.support import RELEASE


def config(*names, models=None, **settings):
    backends = {name: {"url": name, "health": {"failures": 1}, **settings} for name in names}
    return Config.model_validate({"backends": backends, "models": models})


def give_list(backend, names):
    async def probe():
        if backend.probe_error:
            raise backend.probe_error
        return Probe({name: ServedModel(context=99) for name in ["m", *(names or ())]}, listed=names)

    backend.probe = probe


async def probe_again(fleet):
    for member in fleet.members.values():
        member.report(await member.probe())
    await asyncio.sleep(0)


def listed(fleet):
    return [selection.name for selection in fleet.catalog.names.listed]


def backends_of(fleet, name):
    return [target.id.backend for target in fleet.catalog.names.resolve(name).targets]


async def test_one_name_on_several_backends_is_one_model(start, backends):
    give_list(backends["a"], ["x", "both"])
    give_list(backends["b"], ["both", "y"])
    fleet = await start(config("a", "b"))
    assert listed(fleet) == ["x", "both", "y"]
    assert (backends_of(fleet, "both"), backends_of(fleet, "both@b")) == (["a", "b"], ["b"])
    assert all(target.is_up and target.context == 99 for target in fleet.catalog.targets)
    assert list(fleet_status(fleet.router).queued_by_model) == ["x", "both", "y"]


@pytest.mark.parametrize(
    "name", ["smollm2:latest", "ai/smollm2:360M-Q4", "/models/My Model.gguf", "qwen@q4_k_m", "y@a", "x:a", "*", "模型"]
)
async def test_a_name_is_served_as_it_is_listed(start, backends, name):
    give_list(backends["a"], ["x"])
    give_list(backends["b"], [name])
    fleet = await start(config("a", "b"))
    for asked in (name, f"{name}@b"):
        await MemoryClient(fleet, model=asked).task
    assert [call.body["model"] for call in backends["b"].calls] == [name, name]
    with pytest.raises(NotFound):
        fleet.catalog.names.resolve("another")


@pytest.mark.parametrize("pin", ["x@a", "x:a@a"])
async def test_no_engine_can_take_the_pin_of_a_backend(start, backends, pin):
    give_list(backends["a"], ["x"])
    give_list(backends["b"], [pin])
    fleet = await start(config("a", "b"))
    assert (backends_of(fleet, pin), backends_of(fleet, f"{pin}@b")) == (["a"], ["b"])


async def test_no_engine_can_take_a_name_of_the_config(start, backends):
    names = ["m", "team", "m:v", "m@a", "weights"]
    give_list(backends["b"], [*names, "claude-own"])
    model = {"aliases": ["team", "claude-*"], "variants": {"v": {"checkpoint": "weights", "served_name": "m"}}}
    model["variants"]["v"]["backends"] = "a"
    fleet = await start(config("a", "b", models={"m": model}, discover=True))
    assert [backends_of(fleet, name) for name in [*names, "claude-4"]] == [["a"]] * 6
    assert backends_of(fleet, "claude-own") == ["b"]


async def test_backends_discover_by_default_only_if_no_model_has_variants(start, backends):
    give_list(backends["a"], ["x"])
    fleet = await start(config("a", models={"m": {"variants": {"v": {"checkpoint": "m", "backends": "a"}}}}))
    assert listed(fleet) == ["m", "m:v"]


async def test_a_model_without_variants_gives_its_settings_to_the_discovered_one(start, backends):
    give_list(backends["a"], ["x:latest", "y"])
    fleet = await start(config("a", models={"x:latest": {"aliases": "claude-*", "defaults": {"top_k": 7}}}))
    await MemoryClient(fleet, model="claude-4").task
    [call] = backends["a"].calls
    assert (call.body["model"], call.body["top_k"]) == ("x:latest", 7)
    assert listed(fleet) == ["x:latest", "y"]


async def test_a_change_keeps_what_was_learned_and_cuts_no_request(start, backends):
    give_list(backends["a"], ["stays", "goes"])
    fleet = await start(config("a"))
    [before] = fleet.catalog.names.resolve("stays").targets
    release = asyncio.Event()
    backends["a"].scripts.append([release, *WHOLE_STREAM])
    client = MemoryClient(fleet, model="goes")
    await backends["a"].called.wait()

    give_list(backends["a"], ["comes", "stays"])
    await probe_again(fleet)
    [after] = fleet.catalog.names.resolve("stays").targets
    assert listed(fleet) == ["comes", "stays"]
    assert after.state is before.state and after.workload is before.workload and after.backend is before.backend
    assert await MemoryClient(fleet, model="comes").task == b"END"
    release.set()
    assert await client.task == b"END"
    assert backends["a"].starts == 1


async def test_a_waiting_request_goes_to_a_backend_that_begins_to_list_its_model(start, backends):
    give_list(backends["a"], ["x"])
    give_list(backends["b"], [])
    fleet = await start(config("a", "b", max_concurrency=1))
    release = asyncio.Event()
    backends["a"].scripts.append([release, *WHOLE_STREAM])
    running, waiting = MemoryClient(fleet, model="x"), MemoryClient(fleet, model="x")
    await backends["a"].called.wait()
    give_list(backends["b"], ["x"])
    await probe_again(fleet)
    await waiting.task
    assert waiting.backends == ["b"]
    release.set()
    await running.task


async def test_only_a_list_that_loads_removes_a_model(start, backends):
    give_list(backends["a"], ["x"])
    fleet = await start(config("a"))
    [target] = fleet.catalog.targets

    give_list(backends["a"], None)
    await probe_again(fleet)
    assert (listed(fleet), target.is_up) == (["x"], True)

    backends["a"].probe_error = Unreachable("No answer.")
    await probe_again(fleet)
    await fleet.reload(config("a", role="overflow"))
    assert (listed(fleet), target.is_up) == (["x"], False)
    assert fleet.catalog.targets[0].state is target.state

    backends["a"].probe_error = None
    give_list(backends["a"], [])
    await probe_again(fleet)
    assert listed(fleet) == []


async def test_a_reload_forgets_the_list_of_an_engine_that_it_replaces(start, backends):
    give_list(backends["a"], ["x"])
    fleet = await start(config("a"))
    backends["a"].probe_error = Unreachable("No answer.")
    await fleet.reload(config("a", url="elsewhere"))
    assert listed(fleet) == []


async def test_models_are_discovered_while_a_reload_waits_for_a_slow_start(start, backends):
    give_list(backends["a"], [])
    fleet = await start(config("a"))
    loaded = asyncio.Event()
    backends["slow"].start = loaded.wait
    reload = asyncio.ensure_future(fleet.reload(config("a", "slow")))
    give_list(backends["a"], ["x"])
    await probe_again(fleet)
    [target] = fleet.catalog.targets
    loaded.set()
    await reload
    assert fleet.catalog.targets[0].state is target.state
    assert await MemoryClient(fleet, model="x").task == b"END"


async def test_a_like_name_is_not_the_only_hint_while_a_list_is_missing(start, backends):
    give_list(backends["a"], ["smollm2:latest"])
    backends["b"].probe_error = Unreachable("No answer.")
    fleet = await start(config("a", "b"))
    with pytest.raises(NotFound, match=r"has not listed its models yet\. Did you mean `smollm2:latest`"):
        fleet.catalog.names.resolve("smollm2")


async def test_an_engine_that_comes_up_later_is_served_then(start, backends, caplog):
    give_list(backends["a"], ["x"])
    backends["a"].probe_error = Unreachable("No answer.")
    fleet = await start(config("a"))
    assert "Backend a is down: No answer." in caplog.text
    with pytest.raises(NotFound, match="has not listed its models yet"):
        fleet.catalog.names.resolve("x")
    backends["a"].probe_error = None
    await probe_again(fleet)
    assert await MemoryClient(fleet, model="x").task == b"END"


async def test_a_discovered_target_is_calibrated(start, backends, tmp_path):
    calibration = json.loads((RELEASE / "bench/calibration.json").read_text())
    calibration["targets"][0] |= {"model": "x", "variant": "a", "backend": "a"}
    (tmp_path / "calibration.json").write_text(json.dumps(calibration))
    give_list(backends["a"], ["x", "y"])
    settings = {"backends": {"a": {"url": "a"}}, "routing": {"calibration": tmp_path}}
    fleet = await start(Config.model_validate(settings))
    assert [bool(target.state.speed.observations) for target in fleet.catalog.targets] == [True, False]
