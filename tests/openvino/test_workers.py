"""Real worker processes that die, hang or do not fit, and where checkpoints come from."""

import asyncio
import hashlib
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from gateway.backends.base import Call
from gateway.backends.openvino.process import runner
from gateway.errors import Unreachable
from gateway.wire.gauges import Load
from testbed.servers import PACELINE, eventually, free_port, http
from tests.openvino.support import (
    DENSE,
    TINY,
    create_backend,
    embedded,
    fast_forward,
    has_ended,
    model,
    started,
    status,
    web_server,
)

LONG = {"model": "m", "prompt": "a", "max_tokens": 4000, "ignore_eos": True, "stream": True}


def workers(parent=None):
    return [child for child in psutil.Process(parent).children() if "worker.main" in " ".join(child.cmdline())]


def test_the_gateways_side_imports_no_heavy_library():
    program = "import sys, gateway.backends.openvino.backend; print(*sys.modules)"
    imported = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert "gateway.backends.openvino.process.runner" in imported
    assert not imported & {"av", "gguf", "huggingface_hub", "jinja2", "numpy", "openvino", "openvino_genai", "PIL"}


@pytest.mark.slow
def test_a_killed_workers_requests_fail_over_or_end_in_an_error_and_it_comes_back(rig):
    engine = rig.engine()
    backends = {"cpu": embedded(), "other": {"kind": "vllm", "url": engine.url, "role": "overflow"}}
    models = {"m": model(DENSE, "cpu"), "both": model(DENSE, "cpu", {"backend": "other", "served_name": "m"})}
    gateway = rig.gateway({"backends": backends, "models": models})
    eventually(lambda: gateway.chat().status_code == 200)
    (worker,) = workers(gateway.process.pid)
    with (
        http.stream("POST", gateway.url + "/v1/completions", json=LONG | {"n": 4}) as response,
        ThreadPoolExecutor() as pool,
    ):
        lines = response.iter_lines()
        next(lines)
        worker.suspend()
        unanswered = pool.submit(gateway.chat, model="both")
        eventually(lambda: gateway.metric("paceline_inflight_requests", backend="cpu") == 2)
        worker.kill()
        assert any('"error"' in line and "worker was killed by SIGKILL" in line for line in lines)
    assert (unanswered.result().status_code, unanswered.result().headers["x-paceline-backend"]) == (200, "other")
    eventually(lambda: gateway.chat().status_code == 200, 60)

    (worker,) = workers(gateway.process.pid)
    worker.suspend()  # so that it cannot notice anything by itself
    gateway.process.kill()
    eventually(lambda: has_ended(worker))


@pytest.mark.slow
def test_a_signal_to_every_process_lets_streams_finish(rig):
    gateway = rig.gateway({"backends": {"cpu": embedded()}, "models": {"m": model(DENSE, "cpu")}})
    with http.stream("POST", gateway.url + "/v1/completions", json=LONG | {"max_tokens": 1000}) as response:
        lines = response.iter_lines()
        next(lines)
        family = gateway.family()
        for process in family:
            process.send_signal(signal.SIGTERM)
        assert any('"finish_reason":"length"' in line for line in list(lines))
    gateway.process.wait(30)
    assert not family[1].is_running()


@pytest.mark.slow
def test_a_memory_cap_that_is_too_small_is_explained_and_the_gateway_runs_on(rig):
    config = {"backends": {"cpu": embedded(memory_limit_gib=0.1)}, "models": {"m": model(DENSE, "cpu")}}
    gateway = rig.gateway(config, wait="/health/live")
    eventually(lambda: "`memory_limit_gib` leaves 0.10 GiB" in gateway.get("/admin/backends").text)
    assert gateway.chat().status_code == 503
    check = subprocess.run([*PACELINE, "check", "--config", rig.folder / f"{gateway.port}.yaml"], capture_output=True)
    assert (check.returncode, b"not enough memory" in check.stdout + check.stderr) == (1, True)


async def test_a_forced_load_is_stopped_at_the_cap(monkeypatch):
    monkeypatch.setattr(runner, "WATCH_INTERVAL_S", 0)  # a tiny model could load between two looks
    async with started(memory_limit_gib=0.04, force_load=True) as backend:
        assert "the load was stopped" in (await status(backend)).problem
        assert not (await status(backend)).fatal
        assert not workers()


@pytest.mark.slow
async def test_load_figures_are_exact_and_a_hung_worker_is_replaced(monkeypatch):
    async with started(max_concurrency=2) as backend:
        stream = backend.generate(Call("completions", LONG | {"n": 5}, stream=True))
        for _ in range(3):
            await anext(stream)
        probe = await backend.probe()
        assert (probe.slots, probe.load.running, probe.load.waiting) == (2, 2, 3)
        assert 0 < probe.load.cache_usage < 1
        workers()[0].suspend()
        with fast_forward(monkeypatch), pytest.raises(Unreachable, match="hung"):
            async for _ in stream:
                pass
        assert (await backend.probe()).load == Load(0, 0)
        while (await status(backend)).problem:
            await asyncio.sleep(0.1)


@pytest.mark.parametrize(
    ("checkpoint", "settings", "problem"),
    [
        pytest.param(DENSE, {"device": "TPU"}, "no device TPU", marks=pytest.mark.slow, id="device"),
        pytest.param(DENSE, {"properties": {"NO_SUCH": 1}}, "NO_SUCH", marks=pytest.mark.slow, id="property"),
        pytest.param(str(TINY / "absent"), {}, "no such file or folder", id="path"),
        pytest.param("builtin/other", {}, "builtin/smollm2-int8", marks=pytest.mark.slow, id="built-in"),
    ],
)
async def test_what_waiting_cannot_mend_is_fatal_and_names_no_path(checkpoint, settings, problem):
    async with started(checkpoint, **settings) as backend:
        found = await status(backend)
        assert (found.fatal, problem in found.problem, str(TINY) in found.problem) == (True, True, False), found


def hub(request):
    """As much of the Hugging Face hub as a download needs, for a repository with the dense fixture's files."""
    files = {file.name: file.read_bytes() for file in (TINY / "dense").iterdir()}
    ids = {name: hashlib.sha1(data).hexdigest() for name, data in files.items()}
    path, commit = request.path.partition("?")[0], "c" * 40
    if "/resolve/" in path:
        name = path.rpartition("/")[2]
        return 200, {"x-repo-commit": commit, "etag": ids[name], "content-length": str(len(files[name]))}, files[name]
    listing = [{"type": "file", "path": n, "rfilename": n, "oid": ids[n], "size": len(files[n])} for n in files]
    body = listing if "/tree/" in path else {"id": "org/tiny", "sha": commit, "siblings": listing}
    return 200, {}, json.dumps(body).encode()


def test_a_hub_checkpoint_is_described_without_its_weights(tmp_path):
    program = (
        "from gateway.backends.openvino.checkpoints.sources import describe\n"
        "checkpoint = describe('org/tiny')\n"
        "print(checkpoint.context, checkpoint.weights_bytes, checkpoint.path)"
    )
    with web_server(hub) as server:
        settings = {"HF_ENDPOINT": server.url, "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "0"}
        printed = subprocess.check_output([sys.executable, "-c", program], env=os.environ | settings, text=True)
    weights_bytes = sum(file.stat().st_size for file in (TINY / "dense").glob("*.bin"))
    assert printed.split() == ["4096", str(weights_bytes), "None"]
    assert not [path for path, _ in server.seen if path.endswith(".bin")]


@pytest.mark.slow
async def test_a_hub_checkpoint_is_checked_without_weights_and_downloaded_once(tmp_path, monkeypatch):
    with web_server(hub) as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        backend = create_backend("org/tiny")
        checked = (await backend.check()).models["m"]
        await backend.close()
        assert (checked.problem, checked.context, checked.inputs) == (None, 4096, {"text", "image", "video"})
        assert not [path for path, _ in server.seen if path.endswith(".bin")]
        for _ in range(2):
            server.seen.clear()
            async with started("org/tiny") as backend:
                assert await status(backend) == checked
        assert not server.seen


@pytest.mark.slow
def test_a_first_start_without_a_network_says_so_in_a_line(tmp_path):
    with web_server(hub) as gone:
        pass
    offline = {"HF_ENDPOINT": gone.url, "HF_HUB_CACHE": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    command = [*PACELINE, "serve", "--port", str(free_port())]
    done = subprocess.run(command, env=os.environ | offline, capture_output=True, text=True)
    assert done.returncode == 1
    assert "cannot download HuggingFaceTB/SmolLM2-135M-Instruct" in done.stderr
    assert len(done.stderr.splitlines()) <= 4, done.stderr
