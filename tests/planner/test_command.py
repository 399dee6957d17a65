"""`paceline plan` as a user runs it, on a real gateway's log."""

import json
import os
import subprocess

import pytest

from gateway.stored.calibration import MeasuredTarget, Sample, write_calibration
from testbed.servers import PACELINE, config_for, eventually
from tests.planner.support import line

DOCUMENT = "secret " * 300


def plan(*flags, key=""):
    command = [*PACELINE, "plan", *map(str, flags)]
    env = os.environ | {"PACELINE_API_KEY": key}
    return subprocess.run(command, env=env, capture_output=True, text=True, check=False)


def logged(gateway):
    return [json.loads(text) for text in gateway.log.read_text().splitlines() if '"prompt_tokens"' in text]


@pytest.fixture(scope="module")
def gateway(module_rig):
    config = config_for(module_rig.engine(step=0.002, prefill_rate=50_000, cache_tokens=10_000))
    config["models"]["m"]["aliases"] = ["claude-*"]
    gateway = module_rig.gateway(config)
    opening = [{"role": "user", "content": DOCUMENT}]
    sequel = [*opening, {"role": "assistant", "content": "yes"}, {"role": "user", "content": "and so"}]
    terms = {"x-paceline-priority": "low", "x-paceline-ttft-ms": "60000"}
    gateway.chat(messages=opening, stream=True)
    gateway.chat(messages=sequel, model="claude-secret", headers=terms, stream=True)
    gateway.chat("other " * 300, stream=True)
    eventually(lambda: len(logged(gateway)) == 3)
    return gateway


def test_the_log_has_what_a_replay_needs_and_none_of_the_clients_text(gateway):
    first, second, third = logged(gateway)
    assert (first["asked_for"], first["priority"], first["ttft_limit_s"]) == ("m", "normal", None)
    assert (second["asked_for"], second["priority"], second["ttft_limit_s"]) == ("claude-*", "low", 60)
    assert (second["prefix_of"], second["prefix_tokens"]) == (first["id"], 300)
    assert first["prefix_of"] is third["prefix_of"] is None
    assert "secret" not in gateway.log.read_text()


def test_a_key_learns_nothing_of_another_keys_prompts(rig):
    gateway = rig.gateway(config_for(rig.engine()) | {"server": {"api_keys": ["one", "two"]}})
    for key in ("one", "two", "two"):
        gateway.chat(DOCUMENT, headers={"authorization": f"Bearer {key}"})
    eventually(lambda: len(logged(gateway)) == 3)
    lines = logged(gateway)
    assert [line["prefix_of"] for line in lines] == [None, None, lines[1]["id"]]


def test_a_plan_of_a_running_gateway_sends_no_traffic(gateway, tmp_path):
    page = tmp_path / "plan.html"
    done = plan("--trace", gateway.log, "--url", gateway.url, "--add", "e0", "--scale", 2, "--out", page)
    assert done.returncode == 0, done.stderr
    for text in (done.stdout, page.read_text()):
        assert "2 times the traffic, one more e0" in text
        assert "Checked against the log" in text
        assert "use of e0-2" in text
    assert "<svg" in page.read_text()
    assert len(logged(gateway)) == 3


def test_a_restarted_gateway_gives_its_saved_speeds_and_an_admin_its_aliases_and_keys(rig, tmp_path):
    config = config_for(rig.engine(step=0.002, prefill_rate=50_000))
    config["models"]["m"]["aliases"] = ["claude-*"]
    keys = [{"key": "ops", "admin": True}, {"key": "team", "name": "batch", "max_concurrency": 1}]
    config["server"] = {"state": str(tmp_path / "state"), "api_keys": keys}
    before = rig.gateway(config)
    before.chat(DOCUMENT, stream=True, headers={"authorization": "Bearer ops"})
    eventually(lambda: logged(before))
    before.process.terminate()
    before.process.wait()

    log = tmp_path / "requests.log"
    lines = [line(0, id=name, key="batch", asked_for="claude-*") for name in "abc"]
    log.write_text("".join([*lines, line(9, asked_for="claude-*", model=None)]))
    flags = ("--trace", log, "--url", rig.gateway(config).url, "--json")
    admins, others = (json.loads(plan(*flags, key=key).stdout) for key in ("ops", "team"))
    assert (admins["requests"], admins["today"]["backends"][0]["largest_batch"]) == (4, 1)
    assert (others["requests"], others["today"]["backends"][0]["largest_batch"]) == (3, 3)
    assert any("An admin key would get them" in notice for notice in others["notices"])


def test_a_config_needs_a_calibration_and_then_takes_a_public_trace(tmp_path):
    config = tmp_path / "paceline.yaml"
    config.write_text("backends: {gpu: {url: 'http://gpu.invalid', max_concurrency: 1}}")
    trace = tmp_path / "azure.csv"
    rows = [f"2024-05-12 09:30:{second:02}.0,1000,41\n" for second in range(30)]
    trace.write_text("".join(["TIMESTAMP,ContextTokens,GeneratedTokens\n", *rows]))
    refused = plan("--trace", trace, "--config", config)
    assert refused.returncode == 2
    assert f"paceline bench --config {config}" in refused.stderr

    samples = [Sample(1000, 41, concurrency=1, ttft_s=0.11, tpot_s=0.01)] * 30
    write_calibration(tmp_path, [MeasuredTarget(url="http://gpu.invalid", served_name="m", samples=samples)])
    answer = json.loads(plan("--trace", trace, "--config", config, "--calibration", tmp_path, "--json").stdout)
    assert (answer["requests"], answer["self_check"]) == (30, None)
    assert answer["e2e_mean_s"] == pytest.approx(0.5, rel=0.05)
    assert answer["ttft_p95_s"] == pytest.approx(0.1, rel=0.1)
    assert 2 < answer["max_scale"] < 2.5


def test_a_file_that_is_no_log_is_refused(gateway, tmp_path):
    path = tmp_path / "notes.txt"
    path.write_text("Buy a GPU.\n")
    done = plan("--trace", path, "--url", gateway.url)
    assert done.returncode == 2
    assert f"{path}: no requests with token counts" in done.stderr
