"""Starting, replacing and reporting on backends."""

import asyncio

import msgspec

from gateway.errors import Unreachable
from gateway.fleet.status import VERSION, fleet_status
from gateway.stored.status import Health
from tests.dispatch.support import WHOLE_STREAM, MemoryBackend, MemoryClient
from tests.routing.support import config


def health(fleet):
    return {backend.name: backend.state for backend in fleet_status(fleet.router).backends}


async def test_a_reload_hands_on_an_unchanged_backend_and_replaces_a_changed_one(start, backends):
    fleet = await start(config(kept={}, changed={}))
    replaced = backends.pop("changed")
    await fleet.reload(config(kept={"role": "overflow"}, changed={"api_key": "new"}))
    await replaced.closed.wait()
    assert backends["changed"].starts == 1
    assert backends["kept"].starts == 1
    assert not backends["kept"].closed.is_set()


async def test_a_removed_backend_is_closed_only_after_its_last_request(start, backends):
    fleet = await start(config(a={}))
    release = asyncio.Event()
    backends["a"].scripts.append([release, *WHOLE_STREAM])
    client = MemoryClient(fleet)
    await backends["a"].called.wait()
    await fleet.reload(config(b={}))
    await MemoryClient(fleet).task
    assert not backends["a"].closed.is_set()
    release.set()
    assert await client.task == b"END"
    await backends["a"].closed.wait()


async def test_the_old_config_serves_while_a_new_backend_starts(start, backends):
    fleet = await start(config(a={}))
    loaded = asyncio.Event()
    backends["b"].start = loaded.wait
    reload = asyncio.ensure_future(fleet.reload(config(b={})))
    client = MemoryClient(fleet)
    await client.task
    assert client.backends == ["a"]
    loaded.set()
    await reload
    assert health(fleet) == {"b": Health.UP}


async def test_a_backend_that_failed_to_start_is_down_until_a_reload_builds_it_again(start, backends, caplog):
    backends["a"].start_error = ImportError("a broken install")
    fleet = await start(config(a={}))
    assert health(fleet) == {"a": Health.DOWN}
    assert "a broken install" in caplog.text
    backends["a"] = MemoryBackend()
    await fleet.reload(config(a={}))
    assert health(fleet) == {"a": Health.UP}


async def test_the_status_has_the_released_json(start, backends):
    backends["a"].probe_error = Unreachable("No answer.")
    fleet = await start(config(a={"max_concurrency": 2}))
    target = {
        "name": "m:base@a",
        "model": "m",
        "variant": "base",
        "checkpoint": "m",
        "up": False,
        "problem": "No answer.",
        "cold": False,
        "inputs": None,
        "context": None,
        "quality": None,
        "quality_source": None,
        "reference": None,
        "inflight": 0,
        "latency": None,
        "speed": None,
    }
    backend = {
        "name": "a",
        "kind": "vllm",
        "role": "primary",
        "optional": False,
        "up": False,
        "state": "down",
        "problem": "No answer.",
        "breaker": "closed",
        "inflight": 0,
        "limit": 2,
        "limit_source": "config",
        "slots": 2,
        "foreign_requests": 0.0,
        "slowdown": 1.0,
        "engine": None,
        "requests": {"live": 0, "bench": 0, "eval": 0},
        "targets": [target],
        "lifecycle": None,
    }
    assert msgspec.to_builtins(fleet_status(fleet.router)) == {
        "version": VERSION,
        "policy": "predicted",
        "queued": 0,
        "queued_by_model": {"m": 0},
        "min_quality_by_model": {"m": None},
        "max_queue": 1024,
        "backends": [backend],
        "rules": None,
        "caller": None,
        "state_problem": None,
    }


async def test_a_reload_goes_by_probes_that_were_made_after_the_slowest_start(start, backends):
    fleet = await start(config(dies={"health": {"failures": 1}}))
    backends["boots"].probe_error = Unreachable("No answer.")
    is_loading = asyncio.Event()
    loaded = asyncio.Event()

    async def load():
        is_loading.set()
        await loaded.wait()

    backends["slow"].start = load
    reload = asyncio.ensure_future(fleet.reload(config(dies={"health": {"failures": 1}}, boots={}, slow={})))
    await is_loading.wait()
    backends["dies"].probe_error = Unreachable("No answer.")
    backends["boots"].probe_error = None
    loaded.set()
    await reload
    assert health(fleet) == {"dies": Health.DOWN, "boots": Health.UP, "slow": Health.UP}


async def test_a_reload_weighs_the_queue_against_the_new_config_only(start, backends):
    fleet = await start(config(a={"max_concurrency": 1}))
    release = asyncio.Event()
    backends["a"].scripts.append([release, *WHOLE_STREAM])
    running, waiting = MemoryClient(fleet), MemoryClient(fleet)
    await backends.pop("a").called.wait()
    backends["a"].start_error = ImportError("a broken install")
    await fleet.reload(config(a={"max_concurrency": 1, "api_key": "new"}, b={}))
    release.set()
    await asyncio.gather(running.task, waiting.task)
    assert waiting.backends == ["b"]
