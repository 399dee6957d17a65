"""Start-up messages, reloading and draining a backend."""

import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from testbed.servers import PACELINE, config_for, eventually, http
from tests.api.raw import Client

ADMIN = {"authorization": "Bearer ops-secret"}


@pytest.fixture(scope="module")
def engines(module_rig):
    return [module_rig.engine(step=0.005) for _ in range(2)]


@pytest.fixture(scope="module")
def shared(module_rig, engines):
    return module_rig.gateway(config_for(*engines))


@pytest.fixture
def file(module_rig, shared):
    return module_rig.config_file(shared)


@pytest.fixture
def reload(shared, file):
    def reload(config):
        file.write_text(config if isinstance(config, str) else yaml.safe_dump(config))
        return shared.post("/admin/reload", headers=ADMIN)

    return reload


@pytest.fixture
def gateway(shared, reload, engines):
    yield shared
    assert reload(config_for(*engines)).status_code == 200


def test_sighup_brings_in_new_models_with_their_metrics_and_keeps_learned_speeds(gateway, file, engines):
    gateway.chat(model="m@e0", stream=True, max_tokens=20)
    speed = gateway.backend("e0")["targets"][0]["speed"]
    config = config_for(*engines)
    config["models"]["new"] = {"variants": {"base": {"checkpoint": "m", "backends": ["e1"]}}}
    file.write_text(yaml.safe_dump(config))
    gateway.process.send_signal(signal.SIGHUP)
    eventually(lambda: gateway.get("/v1/models/new").status_code == 200)
    assert 'paceline_requests_total{backend="e1",model="new"' in gateway.get("/metrics").text
    assert speed is not None
    assert gateway.backend("e0")["targets"][0]["speed"] == speed


def test_no_request_is_dropped_while_backends_come_and_go(gateway, reload, engines):
    def keep_asking():
        """These replies end before the engine's stall would begin."""
        while not done.is_set():
            statuses.append(gateway.chat(max_tokens=3).status_code)

    done = threading.Event()
    statuses = []
    engines[1].set(fault="stall")
    with Client(gateway) as client, ThreadPoolExecutor(4) as pool:
        stream = client.chat(model="m@e1", stream=True, max_tokens=10).reply()
        askers = [pool.submit(keep_asking) for _ in range(4)]
        try:
            for count in (1, 2, 1, 2, 1):
                enough = len(statuses) + 8
                assert reload(config_for(*engines[:count])).status_code == 200
                eventually(lambda enough=enough: len(statuses) >= enough)
        finally:
            done.set()
            engines[1].set(fault="none")
        assert b" w9" in stream.read()
    assert [asker.exception() for asker in askers] == [None] * 4
    assert set(statuses) == {200}


def test_keys_limits_and_origins_are_read_again(gateway, reload, engines):
    keys = [{"key": "ops-secret", "admin": True}]
    reload(
        config_for(*engines) | {"server": {"api_keys": keys, "cors_origins": "*", "limits": {"max_body_bytes": 200}}}
    )
    assert gateway.chat().status_code == 401
    reply = gateway.chat("x" * 200, headers=ADMIN | {"origin": "https://chat.example.com"})
    assert (reply.status_code, reply.headers["access-control-allow-origin"]) == (413, "*")


def test_the_request_log_is_opened_afresh(gateway, reload, engines, tmp_path):
    log = tmp_path / "requests.jsonl"
    config = config_for(*engines) | {"server": {"request_log": str(log)}}
    reload(config)
    before = gateway.chat().headers["x-request-id"]
    rotated = log.rename(tmp_path / "old.jsonl")
    reload(config)
    after = gateway.chat().headers["x-request-id"]
    eventually(lambda: after in log.read_text() and before in rotated.read_text())


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("backends: [", "not valid YAML"),
        ({"routing": {"polcy": "predicted"}}, "did you mean `policy`"),
        ({"server": {"api_keys": "k", "request_log": "no/such/folder"}}, "request_log"),
        ({"server": {"api_keys": "k"}, "routing": {"calibration": "nowhere"}}, "calibration"),
    ],
)
def test_a_bad_file_changes_nothing_and_says_why(gateway, reload, engines, change, reason):
    reply = reload(change if isinstance(change, str) else config_for(*engines) | change)
    assert (reply.status_code, reply.json()["error"]["code"]) == (400, "invalid_config")
    assert reason in reply.json()["error"]["message"]
    said = gateway.log.read_text().count(reason)
    gateway.process.send_signal(signal.SIGHUP)
    eventually(lambda: gateway.log.read_text().count(reason) > said)
    assert gateway.chat().status_code == 200


def test_a_drained_backend_finishes_its_requests_and_gets_no_more_until_it_is_put_back(gateway, reload, engines):
    with Client(gateway) as client:
        engines[0].set(fault="stall")
        stream = client.chat(model="m@e0", stream=True, max_tokens=10).reply()
        assert gateway.post("/admin/backends/e0/drain").json() == {"name": "e0", "drained": True, "inflight": 1}
        engines[0].set(fault="none")
        assert b" w9" in stream.read()
    reload(config_for(*engines))
    assert gateway.backend("e0")["state"] == "drained"
    assert {gateway.chat().headers["x-paceline-backend"] for _ in range(10)} == {"e1"}
    assert gateway.chat(model="m@e0").status_code == 503
    http.delete(gateway.url + "/admin/backends/e0/drain")
    assert gateway.chat(model="m@e0").status_code == 200
    assert gateway.post("/admin/backends/nope/drain").status_code == 404


def test_a_port_in_use_gives_one_line(gateway, file):
    command = [*PACELINE, "serve", "--config", file, "--port", str(gateway.port)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    [line] = result.stderr.splitlines()
    assert (result.returncode, f"{gateway.port}: address already in use" in line) == (1, True)


def test_listening_beyond_loopback_without_keys_warns(rig, gateway, engines):
    exposed = rig.gateway(config_for(*engines), "--host", "0.0.0.0")
    assert "without `server.api_keys`" in exposed.log.read_text()
    assert "without `server.api_keys`" not in gateway.log.read_text()


@pytest.mark.parametrize(
    ("path", "hint"), [("/chat/completions", "ends in /v1"), ("/v1/v1/messages", "leave it out of the base URL")]
)
def test_a_wrong_base_url_gets_a_hint(gateway, path, hint):
    assert hint in gateway.post(path, {}).json()["error"]["message"]
