"""Routing by quality, through real sockets."""

import json
import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from testbed.servers import PACELINE, eventually, http
from tests.quality.support import result, write_record
from tests.support.fakes.server import Fake, as_events, chat_reply, chunk

QUALITIES = {"best": 1.0, "good": 0.96, "poor": 0.8, "new": None, "spare": 0.95, "weak": 0.5}
MODELS = {"m": ["best", "good", "poor", "new"], "weak": ["weak"], "spare": ["spare"]}


@pytest.fixture(scope="module")
def engine(module_rig):
    """It answers a plain request at once, and keeps a stream open until the tests are over."""
    tests_over = threading.Event()

    def open_stream():
        yield chunk({"role": "assistant", "content": "Hello"})
        tests_over.wait()

    def chat(request):
        return as_events(open_stream()) if request.body.get("stream") else chat_reply(request)

    engine = module_rig.enter_context(Fake())
    engine.routes["/v1/chat/completions"] = chat
    module_rig.callback(tests_over.set)
    return engine


def configured(engine, floor=0.95):
    """Each variant is on a backend of its own name."""
    backends = {name: {"kind": "openai", "url": engine.url, "max_concurrency": 1} for name in QUALITIES}
    models = {
        model: {
            "variants": {name: {"checkpoint": "m", "backends": [name], "quality": QUALITIES[name]} for name in names}
        }
        for model, names in MODELS.items()
    }
    models["m"] |= {"min_quality": floor, "fallbacks": ["weak", "spare"]}
    server = {"api_keys": [{"key": "k", "admin": True}]}
    return {"server": server, "routing": {"policy": "round-robin"}, "backends": backends, "models": models}


KEY = {"authorization": "Bearer k"}


@pytest.fixture(scope="module")
def gateway(module_rig, engine):
    return module_rig.gateway(configured(engine))


def ask(gateway, model="m", floor=None):
    headers = KEY if floor is None else KEY | {"x-paceline-min-quality": str(floor)}
    return gateway.chat(model=model, headers=headers)


def served(gateway, *request):
    """The variants that serve a request when it is sent several times."""
    return {ask(gateway, *request).headers.get("x-paceline-variant") for _ in range(8)}


def test_the_floor_excludes_what_is_below_it_or_never_measured_but_not_a_pin(gateway):
    assert served(gateway) == {"best", "good"}
    assert (served(gateway, "m:poor"), served(gateway, "m@new")) == ({"poor"}, {"new"})


def test_the_header_raises_the_floor_and_holds_for_a_pin(gateway):
    assert served(gateway, "m", 0.97) == {"best"}
    assert served(gateway, "m", 0.1) == {"best", "good"}
    assert served(gateway, "m:poor", 0.8) == {"poor"}
    for model, floor, why in [
        ("m:poor", 0.9, "m:poor has a quality of 0.8"),
        ("m:new", 0, "no measured"),
        ("m", 1.1, "m:best"),
    ]:
        reply = ask(gateway, model, floor)
        assert (reply.status_code, reply.json()["error"]["code"]) == (400, "min_quality_unmet")
        assert why in reply.json()["error"]["message"]
    for bad in ("high", "nan", "-1", "95", "0,9"):
        assert "`x-paceline-min-quality` must be" in ask(gateway, "m", bad).json()["error"]["message"]


def test_overload_spills_down_to_the_floor_and_then_queues(gateway):
    body = {"model": "m", "messages": [{"role": "user", "content": "hi"}], "stream": True}
    with (
        ThreadPoolExecutor(1) as pool,
        gateway.connect("/v1/chat/completions", body, KEY),
        gateway.connect("/v1/chat/completions", body, KEY),
    ):
        eventually(lambda: gateway.metric("paceline_inflight_requests") == 2)
        waiting = pool.submit(ask, gateway)
        eventually(lambda: gateway.metric("paceline_queued_requests") == 1)
        assert [gateway.metric("paceline_inflight_requests", backend=name) for name in QUALITIES] == [1, 1, 0, 0, 0, 0]
        assert ask(gateway, "m:poor").status_code == 200
        for name in ("best", "good"):
            assert gateway.post(f"/admin/backends/{name}/drain", headers=KEY).status_code == 200
        assert waiting.result().headers["x-paceline-variant"] == "spare"  # The first fallback is below the floor.

    try:
        reply = ask(gateway, "m", 0.96)
        assert (reply.status_code, reply.json()["error"]["code"]) == (503, "no_target")
        assert "m:best@best is drained" in reply.json()["error"]["message"]
    finally:
        for name in ("best", "good"):
            http.delete(f"{gateway.url}/admin/backends/{name}/drain", headers=KEY).raise_for_status()
        eventually(lambda: gateway.metric("paceline_inflight_requests") == 0)


def test_models_status_and_the_explanation_show_quality(gateway):
    cards = {card["id"]: card for card in gateway.get("/v1/models", headers=KEY).json()["data"]}
    assert [cards[name]["quality"] for name in ("m", "m:poor", "m:new")] == [0.96, 0.8, None]
    assert [cards[name]["min_quality"] for name in ("m", "m:poor")] == [0.95, None]
    assert cards["m:poor"]["quality_source"] == "config"

    path = f"/admin/requests/{ask(gateway).headers['x-request-id']}"
    eventually(lambda: gateway.get(path, headers=KEY).is_success)
    explained = gateway.get(path, headers=KEY).json()
    assert sorted(one["quality"] for one in explained["candidates"]) == [0.96, 1.0]
    reason = "has a quality of 0.8, below the floor of 0.95"
    assert {"target": "m:poor@poor", "quality": 0.8, "reason": reason} in explained["excluded"]

    table = subprocess.check_output(
        [*PACELINE, "status", "--url", gateway.url], env=os.environ | {"PACELINE_API_KEY": "k"}, text=True
    )
    assert "0.8 (config), excluded by the floor of 0.95" in table


def test_a_reload_reads_the_records_again_and_a_floor_that_leaves_nothing_says_so(rig, engine):
    config = configured(engine)
    config["models"] = {"m": config["models"]["m"] | {"fallbacks": [], "reference": "full.json"}}
    config["models"]["m"]["variants"] = {"v": {"checkpoint": "m", "backends": ["good"], "quality": "v.json"}}
    write_record(rig.folder / "full.json", "org/full", result(0.5))
    write_record(rig.folder / "v.json", "m", result(0.4))
    gateway = rig.gateway(config)
    reply = ask(gateway)
    assert (reply.status_code, reply.json()["error"]["code"]) == (503, "no_target")
    assert "m:v@good has a quality of 0.8, below the floor of 0.95" in reply.json()["error"]["message"]

    write_record(rig.folder / "v.json", "m", result(0.475))
    gateway.post("/admin/reload", headers=KEY).raise_for_status()
    assert ask(gateway).status_code == 200


@pytest.mark.parametrize(("floor", "code"), [(1.0, 0), (1.01, 1)])
def test_check_fails_when_a_floor_leaves_no_target(rig, engine, floor, code):
    config = configured(engine, floor)
    config["models"]["spare"]["reference"] = "spare"
    done = subprocess.run(
        [*PACELINE, "check", "--json", "--config", rig.write("c.yaml", yaml.safe_dump(config))], capture_output=True
    )
    found = json.loads(done.stdout)
    assert (done.returncode, ["`min_quality`" in error for error in found["errors"]]) == (code, [True] * code)
    assert any("`spare` has another `reference`" in warning for warning in found["warnings"])
