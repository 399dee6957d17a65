"""Engines that the gateway runs itself, as real processes."""

import asyncio
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait

import psutil
import pytest
import yaml

from benchmarks.swap_soak import SERVED, Soak
from benchmarks.swaps import model_per_backend
from gateway.backends.processes.keeper import Orders
from gateway.backends.processes.tree import ProcessTree
from gateway.config.load import load_config
from gateway.errors import ConfigError
from loadtests.client.gateway import GatewayClient
from loadtests.client.loading import load_engines
from loadtests.client.targets import resolve
from loadtests.errors import TargetSkipped
from loadtests.workload.conversations import BenchWorkload
from loadtests.workload.profile import Profile
from testbed.loading_engine import Device
from testbed.servers import PACELINE, ROOT, eventually, http

ADMIN = {"authorization": "Bearer admin-key"}
USER = {"authorization": "Bearer user-key"}
KEYS = {"api_keys": [{"key": "admin-key", "admin": True}, {"key": "user-key"}]}


def python(code, **settings):
    return {"command": [sys.executable, "-c", code, "{port}"], **settings}


def phase(gateway, name):
    return gateway.backend(name)["lifecycle"]["phase"]


@pytest.fixture
def device(rig):
    return Device(rig.folder / "device")


@pytest.fixture(scope="module")
def gpu(module_rig):
    return Device(module_rig.folder / "device")


@pytest.fixture(scope="module")
def gateway(module_rig, gpu):
    backends = {
        "a": gpu.backend("a", "--worker", "--step", 0.01, group="gpu"),
        "stubborn": gpu.backend("stubborn", "--worker", "--ignore-sigterm", group="gpu", timeouts={"stop_s": 0.2}),
        "unstoppable": gpu.backend("unstoppable", group="gpu", stop_command="sh -c 'echo no such container; exit 3'"),
        "missing": {"command": "/no/such/folder/engine --port {port}"},
        "silent": python("import time; print('downloading', flush=True); time.sleep(99)", timeouts={"start_s": 0.5}),
        "remote": {"url": module_rig.engine(model="remote").url},
    }
    config = model_per_backend(backends)
    config["models"]["a"]["aliases"] = ["gpt-*"]
    return module_rig.gateway(config)


def test_listing_probing_and_scraping_start_nothing(gateway, gpu):
    assert {"a", "stubborn"} <= {card["id"] for card in gateway.get("/v1/models").json()["data"]}
    assert gateway.metric("paceline_backend_up", backend="a") == 1
    assert gateway.metric("paceline_backend_phase", backend="a", group="gpu", phase="stopped") == 1
    assert gateway.backend("a")["state"] == "stopped"
    assert not gpu.starts


def test_engines_take_turns_and_each_finds_the_whole_last_one_gone(gateway, gpu):
    for model in ("stubborn", "a", "stubborn", "a"):
        reply = gateway.chat(model=model)
        assert reply.status_code == 200
    assert (len(gpu.starts), gpu.clashes) == (4, 0)
    explanation = gateway.get(f"/admin/requests/{reply.headers['x-request-id']}").json()
    assert explanation["swap_wait_s"] >= 0.19  # The stubborn one had to be killed.
    assert 0 < explanation["load_s"] <= explanation["queue_s"] - explanation["swap_wait_s"] + 0.001
    assert gateway.metric("paceline_backend_starts_total", backend="a", outcome="ok") == 2
    assert gateway.metric("paceline_backend_load_seconds", backend="a") > 0


def test_a_stop_lets_the_open_reply_finish_and_returns_when_nothing_is_left(gateway, gpu):
    assert gateway.post("/admin/backends/a/start").json()["state"] == "running"
    assert gateway.post("/admin/backends/a/start").json()["load_s"] == 0
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(gateway.chat, model="a", max_tokens=50)
        eventually(lambda: gateway.backend("a")["inflight"] or reply.done())
        assert gateway.post("/admin/backends/a/stop").json() == {"name": "a", "state": "stopped"}
    assert reply.result().json()["usage"]["completion_tokens"] == 50
    assert not gpu.users()


def test_the_load_tests_have_an_engine_started_only_if_it_is_not_running(gateway):
    assert load_engines(gateway.url, "a") > 0
    assert load_engines(gateway.url, "a:base@a") is None
    assert load_engines(gateway.url, "remote") is None
    with pytest.raises(TargetSkipped, match=r"not ready within 0.5 s \(`timeouts.start_s`\)"):
        load_engines(gateway.url, "silent")


def test_the_load_tests_find_the_engine_behind_an_alias(gateway):
    gateway.post("/admin/backends/a/stop")
    [target] = resolve(["gpt-4o"], GatewayClient(gateway.url), BenchWorkload(Profile())).usable
    assert target.checkpoint == "a"
    assert load_engines(gateway.url, target.model) > 0
    assert phase(gateway, "a") == "running"


@pytest.mark.slow
def test_eval_scores_a_group_in_one_run_and_gives_each_load_or_why_it_failed(gateway, gpu, tmp_path):
    (tmp_path / "task.jsonl").write_text('{"question": "Say w0.", "answer": "w0"}')
    gateway.post("/admin/backends/a/stop")
    earlier = len(gpu.starts)
    flags = ["--url", gateway.url, "--task", "task.jsonl", "--seeds", "2", "--max-tokens", "1", "--json"]
    flags += [f"--target={name}" for name in ("a", "stubborn", "missing")]
    done = subprocess.run([*PACELINE, "eval", *flags], capture_output=True, text=True, cwd=tmp_path)
    summary = json.loads(done.stdout)
    assert [start.model for start in gpu.starts[earlier:]] == ["a", "stubborn"] * 2
    assert [(one["answered"], bool(one["load_s"])) for one in summary["variants"]] == [(2, True), (2, True), (0, False)]
    assert "`engine` could not be run" in " ".join(summary["notices"])


def test_a_request_survives_the_crash_of_its_engine(gateway, gpu):
    gateway.post("/admin/backends/a/start").raise_for_status()
    doomed = gpu.starts[-1]
    http.post(f"http://127.0.0.1:{doomed.port}/_set", json={"fault": "stall"}).raise_for_status()
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(gateway.chat, model="a", max_tokens=10)
        eventually(lambda: gateway.backend("a")["inflight"])
        psutil.Process(doomed.pid).kill()
    assert reply.result().status_code == 200
    assert eventually(lambda: gateway.metric("paceline_backend_crashes_total", backend="a")) == 1
    assert not gpu.clashes


@pytest.mark.slow
def test_a_failed_stop_command_is_logged_but_the_output_of_a_good_run_is_not_shown(gateway):
    gateway.post("/admin/backends/unstoppable/start").raise_for_status()
    gateway.post("/admin/backends/unstoppable/stop")
    eventually(lambda: "its `stop_command` exited with code 3: no such container" in gateway.log.read_text())
    assert gateway.backend("unstoppable")["lifecycle"]["last_output"] == []


@pytest.mark.slow
def test_the_last_output_of_an_engine_that_hangs_is_shown(rig, device):
    settings = {"health": {"interval_s": 0.05, "timeout_s": 1, "failures": 2}, "timeouts": {"stop_s": 0.1}}
    gateway = rig.gateway(model_per_backend({"unwell": device.backend("unwell", **settings)}))
    gateway.post("/admin/backends/unwell/start").raise_for_status()
    psutil.Process(device.starts[-1].pid).suspend()
    assert "Loading unwell" in eventually(lambda: gateway.backend("unwell")["lifecycle"]["last_output"])
    eventually(lambda: "unwell last printed:\n  Loading unwell" in gateway.log.read_text())


def test_a_missing_program_is_named_without_its_folder(gateway):
    reply = gateway.chat(model="missing")
    assert reply.status_code == 503
    assert "`engine` could not be run (no such file or directory)" in reply.text
    assert "/no/such" not in reply.text
    eventually(lambda: gateway.backend("missing")["up"])
    status = subprocess.run([*PACELINE, "status", "--url", gateway.url], capture_output=True, text=True)
    assert "missing: It failed to start: `engine` could not be run" in status.stdout


def test_a_backend_that_the_gateway_does_not_run_cannot_be_started(gateway):
    assert gateway.post("/admin/backends/remote/start").status_code == 409
    assert gateway.post("/admin/backends/other/stop").status_code == 404


def test_a_commands_last_lines_go_to_the_log_and_to_admins_only(rig, monkeypatch):
    code = """import os, sys
print("x" * 10**6)
print(*sys.argv[2:], os.environ["HF_TOKEN"], os.environ["INHERITED_KEY"], flush=True)
sys.exit("no memory")"""
    monkeypatch.setenv("INHERITED_KEY", "secret-1")
    backend = python(code, env={"HF_TOKEN": "secret-2"})
    backend["command"] += ["; touch", "$(id)", "--api-key", "secret-3", "--hf-token=secret-4", "--tokens", "4096"]
    gateway = rig.gateway(model_per_backend({"m": backend}) | {"server": KEYS})
    reply = gateway.chat(headers=USER)
    assert "exited with code 1" in reply.text
    assert "no memory" not in reply.text + gateway.get("/admin/backends", headers=USER).text
    [status] = gateway.get("/admin/backends", headers=ADMIN).json()["backends"]
    masked = "; touch $(id) --api-key *** --hf-token=*** --tokens 4096 *** ***"
    assert status["lifecycle"]["last_output"][-2:] == [masked, "no memory"]
    eventually(lambda: "  no memory" in gateway.log.read_text())
    assert gateway.post("/admin/backends/m/start", headers=USER).status_code == 403


def output_after_stop(script, folder):
    """It stops the script once that has printed something."""

    async def run():
        tree = await ProcessTree.spawn(Orders(["sh", "-c", script], dict(os.environ), str(folder), grace_s=30))
        while not tree.last_lines:
            await asyncio.sleep(0.01)
        await tree.end()
        return tree.last_lines

    return asyncio.run(run())


def test_what_a_script_runs_to_clean_up_after_sigterm_is_left_to_finish(tmp_path):
    script = "trap 'sleep 0.2 && echo clean; exit' TERM; mkfifo never; echo ready; read line <> never"
    assert output_after_stop(script, tmp_path) == ["ready", "clean"]


def test_only_the_last_drawing_of_a_progress_bar_is_kept(tmp_path):
    script = r"printf 'a 1\ra 2\r\nb 1\rb 2'; exec sleep 99"
    assert output_after_stop(script, tmp_path) == ["a 2", "b 2"]


@pytest.mark.parametrize("signal_name", [pytest.param("terminate", marks=pytest.mark.slow), "kill"])
def test_no_process_outlives_the_gateway_and_the_stop_command_runs(rig, device, signal_name):
    stop_command = ["sh", "-c", "echo Stopping; printf {port} > stopped"]
    settings = {"start": "always", "stop_command": stop_command, "timeouts": {"stop_s": 1}}
    gateway = rig.gateway(model_per_backend({"m": device.backend("m", "--worker", "--ignore-sigterm", **settings)}))
    assert len(device.users()) >= 2
    getattr(gateway.process, signal_name)()
    gateway.process.wait()
    assert signal_name == "kill" or not device.users()
    eventually(lambda: not device.users())
    assert (rig.folder / "stopped").read_text() == str(device.starts[0].port)


def test_a_reload_restarts_only_a_changed_command_and_stops_a_removed_one(rig):
    devices = {name: Device(rig.folder / name) for name in ("kept", "changed", "removed")}
    backends = {name: device.backend(name, start="always") for name, device in devices.items()}
    gateway = rig.gateway(model_per_backend(backends))
    backends["kept"] |= {"timeouts": {"connect_s": 9}, "group": "new", "kind": "openai"}
    backends["changed"]["command"] += ["--context", "999"]
    del backends["removed"]
    rig.config_file(gateway).write_text(yaml.safe_dump(model_per_backend(backends)))
    gateway.post("/admin/reload").raise_for_status()
    assert [gateway.chat(model=name).status_code for name in backends] == [200, 200]
    assert [len(device.starts) for device in devices.values()] == [1, 2, 1]
    assert gateway.backend("changed")["targets"][0]["context"] == 999
    assert not devices["changed"].clashes
    eventually(lambda: not devices["removed"].users())


@pytest.mark.slow
def test_a_second_reload_does_not_hand_on_the_device_of_a_removed_engine_that_is_still_stopping(rig, device):
    slow_to_stop = ["sh", "-c", "until [ -e released ]; do sleep 0.02; done"]
    old = device.backend("old", group="gpu", start="always", stop_command=slow_to_stop, timeouts={"stop_s": 60})
    gateway = rig.gateway(model_per_backend({"old": old}))
    rig.config_file(gateway).write_text(yaml.safe_dump(model_per_backend({"new": device.backend("new", group="gpu")})))
    for _ in range(2):
        gateway.post("/admin/reload").raise_for_status()
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(gateway.chat, model="new")
        wait([reply], timeout=0.5)
        phase_meanwhile = phase(gateway, "new")
        (rig.folder / "released").touch()
    assert (phase_meanwhile, reply.result().status_code, device.clashes) == ("stopped", 200, 0)


@pytest.mark.slow
def test_without_models_each_engine_runs_once_and_its_list_outlasts_it(rig, device):
    backends = {name: device.backend(f"model-{name}", group="gpu", idle_stop_s=0.1) for name in "ab"}
    gateway = rig.gateway({"backends": backends})
    eventually(lambda: not device.users())
    assert {"model-a", "model-b"} <= {card["id"] for card in gateway.get("/v1/models").json()["data"]}
    assert gateway.chat(model="model-a").status_code == 200


@pytest.mark.slow
def test_a_server_that_already_has_the_fixed_port_is_not_taken_for_the_engine(rig):
    backend = {"command": [sys.executable, "-c", "input()"], "url": rig.engine().url}
    assert "another server already answers" in rig.gateway(model_per_backend({"m": backend})).chat().text


@pytest.mark.slow
def test_an_embedded_engine_takes_turns_with_a_command_and_stops_when_idle(rig, device):
    embedded = {"kind": "openvino", "group": "gpu", "idle_stop_s": 1, "cache_tokens": 1024}
    config = model_per_backend({"a": device.backend("a", group="gpu"), "tiny": embedded})
    config["models"]["tiny"]["variants"]["base"]["checkpoint"] = str(ROOT / "tests/fixtures/tiny-qwen35/dense")
    gateway = rig.gateway(config)
    assert len(gateway.family()) == 1
    for model in ("tiny", "a", "tiny"):
        assert gateway.chat(model=model).status_code == 200
        assert bool(device.users()) == (model == "a")
        if model == "a":
            assert not any("worker.main" in " ".join(process.cmdline()) for process in gateway.family())
    eventually(lambda: phase(gateway, "tiny") == "stopped")
    assert len(gateway.family()) == 1


@pytest.mark.slow
def test_swaps_among_crashes_departures_and_reloads_lose_and_leave_nothing(rig):
    findings = Soak(rig, swaps=12, seed=1).run()
    assert not any(findings.faults.values()), findings
    assert findings.outcomes[SERVED]


def loaded(tmp_path, backend, more=""):
    (tmp_path / "paceline.yaml").write_text(f"backends:\n  e: {backend}\n{more}")
    return load_config(tmp_path / "paceline.yaml")


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("[run, -fa, off, -t, 0.50, --port, {port}]", ["run", "-fa", "off", "-t", "0.50", "--port", "{port}"]),
        (
            """'run -m "My Models/a.gguf" -np ${SLOTS:-4} {port}'""",
            ["run", "-m", "My Models/a.gguf", "-np", "4", "{port}"],
        ),
        (r'"run \\\n  --port={port}\n"', ["run", "--port={port}"]),
    ],
)
def test_a_command_is_read_as_it_was_written(tmp_path, command, words):
    assert loaded(tmp_path, f"{{command: {command}}}").backends["e"].command == words


@pytest.mark.parametrize(
    ("backend", "more", "advice"),
    [
        ("{command: run --port 8000}", "", "put `{port}` where"),
        ("{command: 'run {port}', url: 'http://a:1'}", "", "leave `url` out"),
        ("{url: 'http://a:1', group: gpu}", "", "add `command`"),
        ("""{command: 'run "{port}'}""", "", "no closing quotation"),
        ("{command: 'HF_TOKEN=hf_secret run {port}'}", "", "put variables under `env`"),
        ("{command: []}", "", "at least one entry"),
        ("{command: 'run {port}', start: always, idle_stop_s: 5}", "", "remove one"),
        ("&e {command: 'run {port}', start: always, group: g}", "  f: *e", "only one of a group can"),
        ("{command: 'run {port}'}", "routing: {max_queue: 0}", "no request can wait"),
    ],
)
def test_a_mistake_is_refused_with_its_fix(tmp_path, backend, more, advice):
    with pytest.raises(ConfigError) as refusal:
        loaded(tmp_path, backend, more)
    assert advice in str(refusal.value)
    assert "hf_secret" not in str(refusal.value)


@pytest.mark.slow
def test_check_looks_for_the_program_and_starts_nothing(tmp_path, device):
    backends = {"found": device.backend("m"), "lost": {"command": "no-such-engine {port}"}}
    backends["unstoppable"] = device.backend("m", stop_command="dokker stop m")
    (tmp_path / "paceline.yaml").write_text(yaml.safe_dump({"backends": backends}))
    done = subprocess.run([*PACELINE, "check", "--json", "--config", tmp_path / "paceline.yaml"], capture_output=True)
    found, lost, unstoppable = json.loads(done.stdout)["backends"]
    assert (found["ok"], found["warnings"]) == (True, [])
    assert "no program `no-such-engine`" in lost["problem"]
    assert "no program `dokker`: correct `stop_command`" in unstoppable["problem"]
    assert not device.starts
