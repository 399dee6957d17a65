"""Without a Docker engine: the Dockerfile's install steps in a clean folder, then its command as Compose runs it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from testbed.servers import GatewayProcess, config_for, eventually, free_port, http
from tests.stack.support import ROOT, compose, environment, on_host, run, stage, swap

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def install(folder, paths):
    """Only what .dockerignore lets through can be copied."""
    allowed = {line[1:] for line in (ROOT / ".dockerignore").read_text().split() if line.startswith("!")}
    env = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PIP_NO_COMPILE": "0",  # pip reads this as "compile: no", which saves most of the time
    }
    folder.mkdir()
    for verb, rest in stage("build"):
        if verb == "COPY":
            *sources, destination = rest.split()
            for source in sources:
                assert source in allowed
                (shutil.copytree if (ROOT / source).is_dir() else shutil.copy)(ROOT / source, folder / destination)
        elif verb == "RUN":
            run("sh", "-c", swap(rest, paths), cwd=folder, env=env)
    shutil.rmtree(folder)


def test_the_image_serves_from_an_empty_volume_and_stops_cleanly(rig):
    service, runtime, port = compose()["services"]["gateway"], dict(stage("runtime")), free_port()
    assert not service.keys() & {"command", "entrypoint", "user"} and runtime["USER"] not in ("0", "root")
    paths = {"/opt/paceline": rig.folder / "opt", "/models": rig.folder / "models", "/state": rig.folder / "state"}
    install(rig.folder / "src", paths)

    here = paths | {"$PATH": os.environ["PATH"], "0.0.0.0": "127.0.0.1", "4000": port}
    env = dict(pair.split("=") for pair in swap(runtime["ENV"], here).split()) | environment(service)
    env["PACELINE_CONFIG"] = str(on_host(service, env["PACELINE_CONFIG"]))
    command = json.loads(runtime["ENTRYPOINT"]) + json.loads(swap(runtime["CMD"], here))
    health_check = json.loads(swap(runtime["HEALTHCHECK"].partition("CMD")[2], here))

    def healthy():
        return subprocess.run(health_check, env=os.environ | env, capture_output=True).returncode == 0

    absent = SimpleNamespace(url=f"http://127.0.0.1:{free_port()}")
    not_ready = rig.gateway(config_for(absent), port=port, wait="/health/live")
    assert not healthy()
    not_ready.stop()

    gateway = rig.start_as(GatewayProcess, command, port, env).wait("/health/ready", seconds=600)
    assert healthy()
    assert gateway.get("/").is_success and gateway.get("/console/main.js").is_success
    assert all(str(paths["/opt/paceline"]) in member.cmdline()[0] for member in gateway.family())
    assert len(list(paths["/models"].rglob("*.gguf"))) == 2
    eventually(lambda: """-d '{"model": "smollm2:int8",""" in gateway.log.read_text())  # The greeting suggests it.
    answer = gateway.chat("What is the capital of France?", "smollm2:int8", max_tokens=12).json()
    assert "Paris" in answer["choices"][0]["message"]["content"]

    shutil.copy(ROOT / runtime["COPY"].split()[0], rig.folder)
    smoke = ["--headless", "--host", gateway.url, "--profile=smoke", "--target=smollm2:int8", "--out=results"]
    subprocess.run(["locust", *smoke], cwd=rig.folder, env=os.environ | env, capture_output=True)
    assert json.loads((rig.folder / "results/requests.jsonl").read_text().splitlines()[0])["ok"]

    workers = gateway.family()[1:]
    body = {"model": "smollm2:int8", "prompt": "One", "max_tokens": 24, "ignore_eos": True, "stream": True}
    with http.stream("POST", f"{gateway.url}/v1/completions", json=body) as reply:
        gateway.process.terminate()
        assert b'"length"' in reply.read()
    assert gateway.process.wait(30) == 0
    assert (paths["/state"] / "paceline/state.sqlite3").is_file()
    eventually(lambda: not any(worker.is_running() for worker in workers))
