"""A gateway whose output is not read, whose disk is full or whose descriptors have run out goes on serving."""

import contextlib
import json
import os
import resource
import subprocess
import sys

import psutil
import pytest
import yaml

from testbed.servers import PACELINE, config_for, eventually, free_port, http
from tests.api.raw import Client, chat_body, head

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux can change a running process's limits")


def fill(pipe_path):
    """Opening the pipe anew makes only this end non-blocking."""
    filler = os.open(pipe_path, os.O_WRONLY | os.O_NONBLOCK)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(filler, b"\n")
    os.close(filler)


@pytest.mark.slow
def test_a_stalled_reader_of_both_outputs_stops_neither_requests_nor_shutdown(rig, script):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    config = rig.write("config.yaml", yaml.safe_dump(config_for(script, kind="openai")))
    reader, writer = os.pipe()
    rig.callback(os.close, reader)
    rig.callback(os.close, writer)
    command = [*PACELINE, "serve", "--config", config, "--port", str(port)]
    process = rig.enter_context(subprocess.Popen(command, stdout=writer, stderr=writer))
    rig.callback(process.kill)
    eventually(lambda: b"is ready" in os.read(reader, 65536))
    fill(f"/proc/self/fd/{writer}")

    assert http.get(url + "/v1/models", headers={"origin": "null"}).status_code == 403  # This is logged.
    body = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
    assert http.post(url + "/v1/chat/completions", json=body).status_code == 200
    process.terminate()
    assert process.wait(60) == 0


def test_reloads_lose_none_of_the_lines_that_wait_for_a_stalled_reader(rig, script):
    log = rig.folder / "requests.log"
    os.mkfifo(log)
    reader = rig.enter_context(log.open("r+b", buffering=0))
    fill(log)
    gateway = rig.gateway(config_for(script, kind="openai") | {"server": {"request_log": str(log)}})
    ids = []
    for _ in range(3):
        ids += [gateway.chat().headers["x-request-id"] for _ in range(2)]
        assert gateway.post("/admin/reload").status_code == 200
    assert gateway.metric("paceline_dropped_log_lines_total") == 0
    lines = filter(bytes.strip, reader)
    assert [json.loads(next(lines))["id"] for _ in ids] == ids


def test_a_full_disk_costs_whole_lines_which_are_counted(rig, script):
    log = rig.write("requests.log", "{}\n" * 10_000)
    gateway = rig.gateway(config_for(script, kind="openai") | {"server": {"request_log": str(log)}})
    process = psutil.Process(gateway.process.pid)

    process.rlimit(resource.RLIMIT_FSIZE, (log.stat().st_size + 100, resource.RLIM_INFINITY))
    assert {gateway.chat().status_code for _ in range(3)} == {200}
    eventually(lambda: gateway.metric("paceline_dropped_log_lines_total", log="requests") == 3)
    process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    gateway.chat(headers={"x-request-id": "after"})

    eventually(lambda: "after" in log.read_text() and "losing lines" in gateway.log.read_text())
    assert [json.loads(line)["id"] for line in log.read_text().splitlines()[10_000:]] == ["after"]


def test_without_descriptors_new_clients_are_refused_and_idle_ones_make_room(rig, script):
    gateway = rig.gateway(config_for(script, kind="openai"))
    psutil.Process(gateway.process.pid).rlimit(resource.RLIMIT_NOFILE, (128, 128))
    body = chat_body()
    busy = rig.enter_context(Client(gateway))
    busy.sendall(head(len(body)))
    idle = [rig.enter_context(Client(gateway)) for _ in range(112)]

    refusal = idle[-1].reply()
    assert (refusal.status, refusal.headers["retry-after"]) == (503, "1")
    busy.sendall(body)
    assert busy.reply().status == 200
    assert [client.recv(1) for client in idle[:50]] == [b""] * 50
    assert gateway.metric("paceline_refused_connections_total") >= 1
    assert eventually(lambda: gateway.log.read_text().count("file descriptors")) == 1
