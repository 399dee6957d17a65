"""What a reload, a client's mistake or an unreadable reply does to routing, through real sockets."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from testbed.servers import config_for, eventually
from tests.support.fakes.server import Fake, as_json, chat_reply

CHAT = "/v1/chat/completions"
IN_TURN = {"routing": {"policy": "round-robin"}}


@pytest.fixture
def fake():
    with Fake() as fake:
        yield fake


@pytest.fixture
def held(fake):
    """The fake holds each chat until this is set, and then asks for a pause."""
    release = threading.Event()

    def pause_when_released(_request):
        release.wait(60)
        return as_json({"error": {"message": "busy"}}, 429, retry_after="30")

    fake.routes[CHAT] = pause_when_released
    yield release
    release.set()


def reload(rig, gateway, config):
    rig.config_file(gateway).write_text(json.dumps(config))
    assert gateway.post("/admin/reload").status_code == 200


def test_a_slow_client_error_teaches_no_speed(rig, fake):
    def refuse_slowly(_request):
        time.sleep(0.3)
        return as_json({"error": {"message": "wrong"}}, 400)

    fake.routes[CHAT] = refuse_slowly
    gateway = rig.gateway(config_for(fake, kind="openai"))
    assert gateway.chat().status_code == 400
    assert gateway.backend("e0")["targets"][0]["speed"] is None


def test_a_failure_and_a_pause_survive_a_reload(rig, fake, held):
    config = config_for(fake, kind="openai")
    gateway = rig.gateway(config)
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(gateway.chat)
        eventually(lambda: fake.posts)
        reload(rig, gateway, config)
        held.set()
    assert reply.result().status_code == 429
    assert len(fake.posts) == 1
    assert gateway.backend("e0")["state"] == "paused"


def test_one_reload_changes_a_role(rig, fake):
    gateway = rig.gateway(config_for(fake, kind="openai"))
    reload(rig, gateway, config_for(fake, kind="openai", role="manual"))
    assert gateway.chat().status_code == 503
    reload(rig, gateway, config_for(fake, kind="openai"))
    assert gateway.chat().status_code == 200


def test_a_reload_that_disables_the_only_backend_answers_those_who_wait(rig, fake, held):
    gateway = rig.gateway(config_for(fake, kind="openai", max_concurrency=1))
    with ThreadPoolExecutor(2) as pool:
        pool.submit(gateway.chat)
        eventually(lambda: fake.posts)
        waiting = pool.submit(gateway.chat)
        eventually(lambda: gateway.metric("paceline_queued_requests") == 1)
        reload(rig, gateway, config_for(fake, kind="openai", enabled=False))
        still_queued = gateway.metric("paceline_queued_requests")
        held.set()
    assert still_queued == 0
    assert waiting.result().status_code == 503


def test_a_backend_that_fails_to_start_is_down_and_holds_nothing_up(rig, fake):
    rig.write("litellm.py", "raise ImportError('a broken install')")
    config = config_for(fake, kind="openai")
    config["backends"]["hosted"] = {"kind": "litellm"}
    config["models"]["other"] = {"variants": {"v": {"checkpoint": "openai/x", "backends": ["hosted"]}}}
    gateway = rig.gateway(config, env={"PYTHONPATH": str(rig.folder)}, wait="/health/live")
    eventually(lambda: gateway.get("/health/ready").status_code == 200)
    assert gateway.backend("hosted")["state"] == "down"
    assert "a broken install" in gateway.log.read_text()
    reload(rig, gateway, config)


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("path", "prompt"),
    [
        ("/v1/messages", {"messages": [{"role": "user", "content": "hi"}], "max_tokens": 4}),
        ("/v1/responses", {"input": "hi"}),
    ],
)
def test_a_reply_that_cannot_be_translated_fails_over(rig, fake, path, prompt, stream):
    fake.routes[CHAT] = lambda request: chat_reply(request, content=[{"type": "odd"}])
    with Fake() as good:
        gateway = rig.gateway(config_for(fake, good, kind="openai") | IN_TURN)
        reply = gateway.post(path, {"model": "m", "stream": stream, **prompt})
    assert reply.status_code == 200
    assert reply.headers["x-paceline-backend"] == "e1"
    assert "Hello" in reply.text
    assert gateway.metric("paceline_failovers_total", backend="e0") == 1
