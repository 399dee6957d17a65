"""The gateway's container, as `docker compose up` starts it."""

import json
import re
import shlex
from concurrent.futures import ThreadPoolExecutor

from testbed.servers import eventually, http
from tests.containers.project import ask
from tests.stack.support import ROOT


def test_no_process_runs_as_root_or_can_change_the_program(project, gateway):
    statuses = project.execute("gateway", "sh", "-c", "grep -hs '^Uid:' /proc/[0-9]*/status; true").splitlines()
    assert len(statuses) > 3  # Beside this shell are init, the gateway and its workers.
    assert {uid for status in statuses for uid in status.split()[1:]} == {"10001"}
    assert project.execute("gateway", "find", "/opt/paceline", "-writable") == ""


def test_the_request_in_the_greeting_gets_a_good_answer(project, gateway):
    lines = eventually(lambda: re.findall(r"curl http.*", project.compose("logs", "gateway")))
    body = json.loads(shlex.split(lines[-1])[-1])
    assert body["model"] == "smollm2:int8"
    reply = http.post(f"{gateway}/v1/chat/completions", json=body).json()
    assert "Paris" in reply["choices"][0]["message"]["content"]


def test_the_console_is_served_whole(gateway):
    source = ROOT / "gateway/api/static"
    assert http.get(gateway).content == (source / "index.html").read_bytes()
    for path in source.glob("[!.]*"):
        assert http.get(f"{gateway}/console/{path.name}").content == path.read_bytes(), path.name


def test_speeds_usage_and_models_outlast_down_and_up(project, gateway):
    def kept():
        (backend,) = http.get(f"{gateway}/admin/backends").json()["backends"]
        (int8,) = [target for target in backend["targets"] if target["variant"] == "int8"]
        return {
            "observations": int8["speed"]["observations"],
            "usage": http.get(f"{gateway}/admin/usage").json()["usage"],
            "models": project.execute("gateway", "find", "/models", "-name", "*.gguf", "-printf", "%p %T@\n"),
        }

    ask(gateway)
    before, old_container = kept(), project.container("gateway")["Id"]
    assert all(before.values())

    project.compose("down")
    project.up("gateway")
    assert project.container("gateway")["Id"] != old_container
    assert kept() == before


def test_a_stop_finishes_the_open_stream_and_exits_with_0(project, gateway):
    ask(gateway)
    (backend,) = http.get(f"{gateway}/admin/backends").json()["backends"]
    (int8,) = [target for target in backend["targets"] if target["variant"] == "int8"]
    # A reply of about 5 s is longer than Compose takes to send its signal, and well within the grace period.
    tokens = round(5 * int8["speed"]["decode_tokens_per_s"])
    body = {"model": "smollm2:int8", "prompt": "One", "max_tokens": tokens, "ignore_eos": True, "stream": True}

    with ThreadPoolExecutor() as pool, http.stream("POST", f"{gateway}/v1/completions", json=body) as reply:
        stopping = pool.submit(project.compose, "stop", "gateway")
        assert b'"length"' in reply.read()
    stopping.result()
    assert project.container("gateway")["State"]["ExitCode"] == 0
