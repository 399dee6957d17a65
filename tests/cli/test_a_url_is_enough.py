"""From an engine's URL to an answer, with the real commands: `serve --backend`, `check`, `reload` and `drain`."""

import argparse
import json
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest
import yaml

from gateway.cli import check, drain, reload, status
from gateway.config.without_file import engines_config
from gateway.errors import ConfigError
from testbed.servers import PACELINE, eventually
from tests.support.fakes.recorded import Recorded
from tests.support.fakes.server import as_json, chat_reply
from tests.support.fakes.shelf import Shelf

ODD_NAMES = ["smollm2:latest", "ai/smollm2:360M-Q4", "/models/my model.gguf", 'q"\\@模型']


def run(command, *words):
    parser = argparse.ArgumentParser()
    command.configure(parser)
    return command.run(parser.parse_args([str(word) for word in words]))


def names(gateway):
    return [card["id"] for card in gateway.get("/v1/models").json()["data"]]


def test_serve_needs_only_urls(rig):
    with Shelf("shared", *ODD_NAMES, "bad\r\nx-injected: 1") as first, Shelf("shared") as second:
        gateway = rig.gateway(None, "--backend", first.url, "--backend", f"{second.url}/v1")
        assert names(gateway) == ["shared", *ODD_NAMES]
        for name in ODD_NAMES:
            reply = gateway.chat(model=name)
            assert (reply.status_code, first.posts[-1].body["model"]) == (200, name)
            assert reply.headers["x-paceline-model"] == quote(name, safe="/:@")
            assert gateway.get(f"/v1/models/{quote(name)}").json()["id"] == name
            assert gateway.metric("paceline_target_up", model=name) == 1

        unpinned = gateway.post("/v1/embeddings", {"model": "shared", "input": "x"})
        assert (unpinned.status_code, unpinned.json()["error"]["code"]) == (400, "pin_required")
        pin = f"shared@local-{second.url.rpartition(':')[2]}"
        assert gateway.post("/v1/embeddings", {"model": pin, "input": "x"}).status_code == 200
        assert [request.path for request in second.posts] == ["/v1/embeddings"]


def test_serve_waits_for_an_engine_that_has_no_models_yet(rig):
    with Shelf() as engine:
        gateway = rig.gateway(None, "--backend", engine.url, wait="/health/live")
        eventually(lambda: "no target is up yet" in gateway.log.read_text())
        assert gateway.get("/health/ready").json() == {"status": "no target is up"}


def test_backends_are_named_after_their_addresses():
    urls = ["http://localhost:1", "http://127.0.0.1:1/v1", "http://gpu:8000", "http://gpu:8000/b", "https://api.test"]
    assert list(engines_config(urls).backends) == ["local-1", "gpu-8000", "gpu-8000-2", "api.test"]


def test_a_url_with_a_secret_is_refused_and_not_shown():
    done = subprocess.run([*PACELINE, "check", "--backend", "http://me:hunter2@gpu"], capture_output=True, text=True)
    assert done.returncode == 2
    assert "leave credentials" in done.stderr and "hunter2" not in done.stderr


@pytest.fixture
def checked(tmp_path, monkeypatch, capsys):
    """Checks a config that lies in the working folder under the usual name."""
    monkeypatch.chdir(tmp_path)

    def checked(backend, models=None):
        (tmp_path / "paceline.yaml").write_text(yaml.safe_dump({"backends": {"b": backend}, "models": models}))
        return run(check), capsys.readouterr().out

    return checked


def test_check_finds_the_file_and_shows_what_is_recognised_and_discovered(checked):
    with Recorded("llamacpp") as engine:
        code, said = checked({"url": engine.url})
    assert (code, said.splitlines()[:2]) == (
        0,
        ["b (llamacpp): ok, 4 at once", "  smollm2:b@b: context 2048, inputs text"],
    )


@pytest.mark.parametrize(
    ("kind", "real_kind"), [("vllm", "llamacpp"), ("llamacpp", "ollama"), ("docker-model-runner", "ollama")]
)
def test_check_fails_on_a_kind_that_does_not_match_and_gives_no_other_advice(checked, kind, real_kind):
    with Recorded(real_kind) as engine:
        code, said = checked({"url": engine.url, "kind": kind})
    assert code == 1
    assert f"the engine is `{real_kind}`: correct `kind`" in said
    assert "`url`" not in said and "warning" not in said


def test_check_fails_on_a_path_that_serves_nothing(checked):
    with Shelf("m") as engine:
        engine.routes["/api/v1/models"] = engine.routes["/api/v1/chat/completions"] = lambda request: as_json({}, 404)
        code, said = checked({"url": f"{engine.url}/api/v1"})
    assert code == 1
    assert f"set `url` to {engine.url}/v1" in said
    assert "warning" not in said


def test_check_fails_when_nothing_can_be_discovered(checked):
    with Shelf() as engine:
        engine.routes["/v1/models"] = lambda request: as_json({}, 404)
        code, said = checked({"url": engine.url})
    assert code == 1
    assert "name its models under `models`" in said


def test_check_fails_on_a_model_that_no_engine_lists(checked):
    with Shelf("smollm2:latest") as engine:
        code, said = checked({"url": engine.url}, {"smollm2": {"aliases": "claude-*"}})
    assert code == 1
    assert "No backend lists `smollm2`; they list smollm2:latest." in said


@pytest.fixture(scope="module")
def engine():
    with Shelf("m") as engine:
        yield engine


@pytest.fixture(scope="module")
def gateway(module_rig, engine):
    return module_rig.gateway({"backends": {"gpu/0": {"url": engine.url}}})


def test_reload_applies_a_good_file_and_names_the_mistake_in_a_bad_one(module_rig, gateway, capsys):
    path = module_rig.config_file(gateway)
    good = path.read_text() + "models: {m: {aliases: team}}\n"
    path.write_text(good.replace("aliases", "alias"))
    with pytest.raises(ConfigError, match="did you mean `aliases`"):
        run(reload, "--url", gateway.url)
    path.write_text(good)
    assert run(reload, "--url", gateway.url, "--json") == 0
    assert json.loads(capsys.readouterr().out) == {"status": "reloaded"}
    assert names(gateway) == ["m", "team"]


def test_drain_waits_for_open_requests_and_can_be_undone(gateway, engine, capsys):
    release = threading.Event()
    engine.routes["/v1/chat/completions"] = lambda request: release.wait(60) and chat_reply(request)
    with ThreadPoolExecutor() as threads:
        reply = threads.submit(gateway.chat)
        eventually(lambda: engine.posts)
        assert run(drain, "gpu/0", "--url", gateway.url) == 0
        assert capsys.readouterr().out == "gpu/0 takes no new requests, and has 1 open request.\n"

        waiting = threads.submit(run, drain, "gpu/0", "--wait", "--json", "--url", gateway.url)
        refusal = gateway.chat()
        assert refusal.status_code == 503
        assert "@gpu/0 is drained" in refusal.json()["error"]["message"]
        assert not waiting.done()
        release.set()
        assert (waiting.result(), reply.result().status_code) == (0, 200)
    assert json.loads(capsys.readouterr().out) == {"name": "gpu/0", "drained": True, "inflight": 0}
    run(status, "--url", gateway.url)
    assert capsys.readouterr().out.splitlines()[1].split()[2] == "drained"

    assert run(drain, "gpu/0", "--undo", "--url", gateway.url) == 0
    assert gateway.chat().status_code == 200


def test_drain_names_a_backend_that_does_not_exist(gateway, caplog):
    assert run(drain, "gup?", "--url", gateway.url) == 1
    assert "No backend is called `gup?`" in caplog.text
