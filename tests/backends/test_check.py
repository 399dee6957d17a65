"""`paceline check`."""

import json
import subprocess

import pytest
import yaml

from testbed.servers import PACELINE, free_port
from tests.support.fakes.docker_model_runner import DockerModelRunner
from tests.support.fakes.recorded import Recorded


@pytest.fixture
def check(tmp_path):
    def check(backends, variants, *flags):
        config = {"backends": backends, "models": {name: {"variants": {"v": one}} for name, one in variants.items()}}
        (tmp_path / "c.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
        command = [*PACELINE, "check", "--config", tmp_path / "c.yaml", *flags]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    return check


def on(*backends, checkpoint="smollm2", **settings):
    return {"checkpoint": checkpoint, "backends": list(backends), **settings}


def test_it_prints_what_it_found_and_passes_with_an_optional_backend_down(check):
    nowhere = f"http://127.0.0.1:{free_port()}"
    with Recorded("llamacpp") as llama, DockerModelRunner(["ai/smollm2:latest"]) as runner:
        backends = {
            "cpu": {"kind": "llamacpp", "url": llama.url},
            "mac": {"kind": "docker-model-runner", "url": runner.url},
            "npu": {"kind": "fastflowlm", "url": nowhere, "optional": True},
            "gpu": {"kind": "vllm", "enabled": False},
        }
        done = check(backends, {"m": on(*backends)})
    assert done.stdout.splitlines() == [
        "cpu (llamacpp): ok, 4 at once",
        "  m:v@cpu: context 2048, inputs text",
        "mac (docker-model-runner): ok",
        "  m:v@mac: context 2048, inputs unknown, not loaded yet",
        "npu (fastflowlm): down (optional)",
        f"  No answer from {nowhere}/api/version: connection refused. "
        "Start the engine, or correct this backend's settings.",
        "gpu (vllm): disabled",
        "",
        "The config is valid.",
    ]
    assert (done.returncode, done.stderr, llama.posts, runner.posts) == (0, "", [], [])


def test_a_backend_that_cannot_serve_exits_1_with_the_remedy(check):
    with Recorded("vllm") as vllm, DockerModelRunner() as runner:
        backends = {"gpu": {"kind": "vllm", "url": vllm.url}, "mac": {"kind": "docker-model-runner", "url": runner.url}}
        done = check(backends, {"m": on(*backends, checkpoint="ai/qwen3")}, "--json")
    report = json.loads(done.stdout)
    gpu, mac = (backend["targets"][0]["problem"] for backend in report["backends"])
    assert (done.returncode, report["ok"]) == (1, False)
    assert "`smollm2`" in gpu and "served_name" in gpu and "docker model pull ai/qwen3" in mac


def test_pairs_that_cannot_work_are_named_even_while_the_engine_is_down(check):
    down = {"url": f"127.0.0.1:{free_port()}", "optional": True}
    backends = {kind: {"kind": kind, **down} for kind in ("vllm", "sglang", "docker-model-runner", "openai")}
    checkpoints = {
        "ir": "OpenVINO/Qwen3.5-35B-A3B-int4-ov",
        "npu2": "hf.co/FastFlowLM/Qwen3.6-35B-A3B-NPU2:latest",
        "nvfp4": "RedHatAI/Qwen3.6-35B-A3B-NVFP4",
    }
    done = check(backends, {name: on(*backends, checkpoint=one) for name, one in checkpoints.items()}, "--json")
    *unable, able = (backend["warnings"] for backend in json.loads(done.stdout)["backends"])
    for ir, npu2 in unable:
        assert checkpoints["ir"] in ir and "kind `openvino`" in ir
        assert checkpoints["npu2"] in npu2 and "kind `fastflowlm`" in npu2
    assert (able, done.returncode) == ([], 0)


def test_it_warns_where_config_and_engine_disagree(check, fake):
    with Recorded("llamacpp") as llama:
        backends = {
            "cpu": {"kind": "llamacpp", "url": llama.url, "max_concurrency": 8},
            "idle": {"kind": "llamacpp", "url": fake.url},
            "off": {"kind": "vllm", "enabled": False},
        }
        done = check(backends, {"m": on("cpu", context=4096, inputs=["text", "image"]), "other": on("off")})
    assert [line.partition("warning: ")[2] for line in done.stdout.splitlines() if "warning: " in line] == [
        "`max_concurrency` is 8, but the engine runs 4 at once.",
        "m:v@cpu has `context: 4096`, but the engine allows 2048.",
        "m:v@cpu has image among its `inputs`, but the engine has not.",
        "No variant lists this backend.",
        "It reports no load, so requests that others send it go unseen: start it with `--metrics`.",
        "No enabled backend serves the model `other`.",
    ]
    assert done.returncode == 0


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"url": "ftp://gpu"}, "expected an address"),
        ({"url": "http://ann:hunter2@gpu"}, "leave credentials"),
        ({"url": "gpu", "headers": {"x-key": "hunter2\r\nx: y"}}, "printable ASCII"),
        ({"url": "gpu", "tls": {"key_file": "c.yaml"}}, "needs `cert_file`"),
    ],
)
def test_a_bad_config_exits_2_and_shows_no_secret(check, settings, problem):
    done = check({"gpu": {"kind": "vllm", **settings}}, {"m": on("gpu")})
    assert (done.returncode, done.stdout) == (2, "")
    assert problem in done.stderr and "backends.gpu" in done.stderr and "hunter2" not in done.stderr
