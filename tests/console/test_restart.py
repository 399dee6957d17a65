"""What lasts when a real gateway is killed and started again."""

import json
import subprocess
from collections import Counter
from types import SimpleNamespace

import pytest
import yaml

from gateway.stored.state_file import StateFile
from loadtests.client.connect import find_gateway
from testbed.servers import PACELINE, config_for, eventually, http

pytestmark = pytest.mark.slow

OPS = {"authorization": "Bearer ops-secret"}
TEAM = {"authorization": "Bearer team-secret"}
KEYS = [{"name": "ops", "key": "ops-secret", "admin": True}, {"key": "team-secret"}]


def speeds(gateway):
    backends = gateway.get("/admin/backends", headers=OPS).json()["backends"]
    return {backend["name"]: backend["targets"][0]["speed"] for backend in backends}


def usage(gateway, headers=OPS):
    return gateway.get("/admin/usage", headers=headers).json()["usage"]


def backends_of(gateway, requests):
    return [gateway.chat(headers=OPS, stream=True).headers["x-paceline-backend"] for _ in range(requests)]


@pytest.fixture(scope="module")
def before(module_rig):
    """A gateway that has served a slow engine, e0, and a fast one, and was then killed."""
    folder, log = module_rig.folder / "state", module_rig.folder / "requests.log"
    config = config_for(module_rig.engine(step=0.2), module_rig.engine(step=0.002))
    gateway = module_rig.gateway(config | {"server": {"api_keys": KEYS, "state": "state", "request_log": str(log)}})
    gateway.chat("xyzzy", headers=TEAM).raise_for_status()
    gateway.chat(model="no-such-model", headers=TEAM)
    gateway.chat()
    last_backends = backends_of(gateway, 6)[-3:]
    eventually(lambda: sum(counts.requests for _, counts in StateFile(folder).usage("")) == 9)
    learned = speeds(gateway)
    lines = eventually(lambda: len(lines := log.read_text().splitlines()) == 9 and lines)
    gateway.stop()
    config["server"] = {"api_keys": KEYS, "state": str(folder)}
    return SimpleNamespace(config=config, folder=folder, speeds=learned, last_backends=last_backends, log=lines)


def test_usage_agrees_with_the_log_and_the_first_requests_go_where_the_last_did(rig, before, monkeypatch):
    gateway = rig.gateway(before.config)
    logged, counted = Counter(), Counter()
    for rows, totals in ((map(json.loads, before.log), logged), (usage(gateway), counted)):
        for row in rows:
            for field in ("requests", "prompt_tokens", "output_tokens"):
                totals[row["key"], row["model"], field] += row.get(field, 1) or 0
    assert counted == logged and logged["ops", "m", "output_tokens"] == 24
    assert speeds(gateway) == before.speeds
    assert backends_of(gateway, 3) == before.last_backends == ["e1"] * 3

    monkeypatch.setenv("PACELINE_API_KEY", "ops-secret")
    command = [*PACELINE, "usage", "--url", gateway.url]
    assert json.loads(subprocess.check_output([*command, "--json"]))["usage"] == usage(gateway)
    assert subprocess.check_output(command, text=True).splitlines()[-1].split()[:2] == ["total", "12"]
    assert "`days`" in gateway.get("/admin/usage?days=0", headers=OPS).json()["error"]["message"]

    gateway.process.terminate()  # It saves once more as it stops.
    gateway.process.wait()
    assert sum(counts.requests for _, counts in StateFile(before.folder).usage("")) == 12


def test_speeds_follow_the_engine_and_usage_follows_the_key(rig, before):
    slow, fast = before.config["backends"].values()
    variants = {"base": {"checkpoint": "m", "backends": ["e1"]}, "other": {"checkpoint": "n", "backends": ["e0"]}}
    server = before.config["server"] | {"api_keys": [KEYS[1], "new-secret", KEYS[0]]}
    gateway = rig.gateway(
        {"server": server, "backends": {"e0": fast, "e1": slow}, "models": {"m": {"variants": variants}}}
    )
    assert speeds(gateway) == {"e0": None, "e1": before.speeds["e0"]}
    assert [(row["key"], row["model"]) for row in usage(gateway, TEAM)] == [("key-2", None), ("key-2", "m")]
    assert usage(gateway, {"authorization": "Bearer new-secret"}) == []


def test_a_named_key_keeps_its_usage_under_a_new_secret(rig, before):
    server = before.config["server"] | {"api_keys": [{"name": "ops", "key": "rotated"}]}
    gateway = rig.gateway(before.config | {"server": server})
    assert {row["key"] for row in usage(gateway, {"authorization": "Bearer rotated"})} == {"ops"}


def test_a_gateway_without_keys_does_not_show_the_keys_usage(rig, before):
    gateway = rig.gateway(before.config | {"server": {"state": str(before.folder)}})
    assert [row["key"] for row in usage(gateway)] == [None]


def test_the_file_holds_no_prompt_reply_or_key(before):
    content = StateFile(before.folder).path.read_bytes()
    assert b"ops" in content and not any(word in content for word in (b"xyzzy", b"w0 w1", b"secret"))


def test_a_gateway_serves_and_counts_without_a_folder_that_it_can_use(rig, before):
    gateway = rig.gateway(before.config, "--state", rig.write("a-file", "") / "state")
    assert "e0" in backends_of(gateway, 2), "with nothing saved, it has to try the slow engine"
    assert [row["requests"] for row in usage(gateway)] == [2]
    assert "left out" in gateway.get("/admin/usage", headers=OPS).json()["problem"]
    assert gateway.get("/admin/usage?format=csv", headers=OPS).status_code == 503
    assert "cannot be used: Not a directory" in gateway.log.read_text()
    problems = [gateway.get("/admin/backends", headers=key).json()["state_problem"] for key in (OPS, TEAM)]
    assert "Not a directory" in problems[0] and problems[1] is None


def test_a_benchmarks_own_gateway_neither_reads_nor_writes_the_state(rig, before):
    content = StateFile(before.folder).path.read_bytes()
    config = rig.write("paceline.yaml", yaml.safe_dump(before.config))
    with find_gateway(None, str(config), or_default=False) as own:
        http.post(f"{own.url}/v1/chat/completions", json={})
        assert [row["requests"] for row in http.get(f"{own.url}/admin/usage", headers=OPS).json()["usage"]] == [1]
    assert StateFile(before.folder).path.read_bytes() == content
