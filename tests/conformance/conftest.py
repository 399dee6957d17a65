"""The engines that the suite runs against.

By default they are recordings, fakes and embedded OpenVINO. With REAL_ENGINES set, as `make test-engines` does, they
are the ones it lists: each a name that tests/engines/engines.sh starts, or NAME=URL of a server that is running.
Their kinds are left out of the config, for the gateway to recognise.
"""

import contextlib
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from testbed.servers import GatewayProcess, Rig, free_port, http
from tests.support.fakes import fastflowlm
from tests.support.fakes.recorded import Recorded, Recorder

SCRIPT = Path(__file__).parents[1] / "engines" / "engines.sh"
VISION = "vllm-vision"
RECORDED = ("vllm", "sglang", "llamacpp", "ollama", "docker-model-runner")
REAL = {name: url for name, _, url in (word.partition("=") for word in os.environ.get("REAL_ENGINES", "").split())}
# The fixture with the gateway for each name. Those that load a model or a large library are slow.
GATEWAYS = {
    "vllm": "fakes_gateway",
    "sglang": "fakes_gateway",
    "llamacpp": "fakes_gateway",
    "ollama": "fakes_gateway",
    "docker-model-runner": "fakes_gateway",
    "fastflowlm": "fakes_gateway",
    "openai": "fakes_gateway",
    VISION: "fakes_gateway",
    "litellm": "litellm_gateway",
    "openvino": "embedded_gateway",
    "paceline": "outer_gateway",
}
LIVE = {"openvino", "paceline"}
SLOW = {"litellm", *LIVE}


@dataclass
class Engine:
    name: str  # of both the model and the backend in `gateway`
    gateway: GatewayProcess
    live: bool  # a model generates the replies now, and they reach the gateway as they are made

    def __post_init__(self):
        self.client = self.gateway.client()

    def chat(self, content="What is the capital of France?", **fields):
        fields = {"max_tokens": 16, "temperature": 0} | fields
        messages = [{"role": "user", "content": content}]
        return self.client.chat.completions.create(model=self.name, messages=messages, **fields)


def start_gateway(rig, backends):
    """`backends` maps each name to its settings and its checkpoint."""
    return rig.gateway(
        {
            "backends": {name: settings for name, (settings, _) in backends.items()},
            "models": {
                name: {"variants": {"only": {"checkpoint": checkpoint, "backends": [name]}}}
                for name, (_, checkpoint) in backends.items()
            },
        }
    )


@pytest.fixture(scope="module")
def fakes_gateway(module_rig):
    def backend(fake, checkpoint="smollm2", **settings):
        return {"url": module_rig.enter_context(fake).url, **settings}, checkpoint

    backends = {kind: backend(Recorded(kind)) for kind in RECORDED} | {
        VISION: backend(Recorded(VISION), "smolvlm"),
        "fastflowlm": backend(fastflowlm.FastFlowLm(), fastflowlm.TAG),
        "openai": backend(Recorded("vllm"), kind="openai"),
    }
    return start_gateway(module_rig, backends)


@pytest.fixture(scope="module")
def litellm_gateway(module_rig):
    url = module_rig.enter_context(Recorded("vllm")).url + "/v1"
    return start_gateway(module_rig, {"litellm": ({"kind": "litellm", "url": url}, "hosted_vllm/smollm2")})


@pytest.fixture(scope="module")
def embedded_gateway(module_rig):
    return start_gateway(module_rig, {"openvino": ({"kind": "openvino"}, "builtin/smollm2-int8")})


@pytest.fixture(scope="module")
def outer_gateway(module_rig, embedded_gateway):
    """One Paceline in front of another."""
    settings = {"kind": "openai", "url": embedded_gateway.url}
    return start_gateway(module_rig, {"paceline": (settings, "builtin/smollm2-int8")})


@contextlib.contextmanager
def real_engine(name):
    with Rig() as rig:
        if not (url := REAL[name].rstrip("/").removesuffix("/v1")):
            subprocess.run([SCRIPT, "install", name], check=True)
            port = free_port()
            ready_path = "/" if name == "ollama" else "/health"
            url = rig.start([SCRIPT, "serve", name, port], port).wait(ready_path, seconds=900).url
        checkpoint = os.environ.get("SERVED_NAME") or http.get(f"{url}/v1/models").json()["data"][0]["id"]
        recording = bool(os.environ.get("RECORD"))
        if recording:
            # The first answer on each route is kept, so an engine that loads on demand must have done so.
            warm_up = {"model": checkpoint, "prompt": "Hi", "max_tokens": 1}
            http.post(f"{url}/v1/completions", json=warm_up, timeout=300).raise_for_status()
            url = rig.enter_context(Recorder(name, url)).url
        yield Engine(name, start_gateway(rig, {name: ({"url": url}, checkpoint)}), live=not recording)


@pytest.fixture(scope="module")
def engine(request):
    """One fixture for all, so that only one real engine runs at a time."""
    if REAL:
        with real_engine(request.param) as engine:
            yield engine
    else:
        gateway = request.getfixturevalue(GATEWAYS[request.param])
        yield Engine(request.param, gateway, live=request.param in LIVE)


def pytest_generate_tests(metafunc):
    wants_vision = "vision" in metafunc.function.__name__
    names = [name for name in REAL or GATEWAYS if (name == VISION) == wants_vision]
    engines = [pytest.param(name, marks=pytest.mark.slow) if name in SLOW else name for name in names]
    metafunc.parametrize("engine", engines, indirect=True)
