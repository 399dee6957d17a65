"""The Compose files pass Compose's own check, and agree with each other and with what they mount."""

import json
import os
import re
from urllib.parse import urlsplit

import pytest

from gateway.config.load import load_config
from gateway.config.without_file import embedded_config
from testbed.servers import eventually, free_port
from tests.stack.support import (
    BOARDS,
    GATEWAY_CONFIG,
    OVERLAYS,
    ROOT,
    compose,
    environment,
    flag,
    on_host,
    read_yaml,
    stage,
    swap,
)
from tests.support.fakes.docker_model_runner import DockerModelRunner

pytestmark = pytest.mark.slow

RUNNER = "http://model-runner.docker.internal/v1/"  # as Compose injects it


@pytest.fixture
def services():
    return compose(*OVERLAYS, profile="locust")["services"]


@pytest.fixture
def config_under(monkeypatch):
    def load(*overlays):
        gateway = compose(*overlays)["services"]["gateway"]
        injected = {model["endpoint_var"]: RUNNER for model in gateway.get("models", {}).values()}
        monkeypatch.setattr(os, "environ", environment(gateway) | injected)
        return load_config(on_host(gateway, os.environ["PACELINE_CONFIG"]))

    return load


def enabled(config):
    return {name: backend for name, backend in config.backends.items() if backend.enabled}


@pytest.mark.parametrize(
    ("overlay", "backends"),
    [
        ("vllm", {"local", "vllm"}),
        ("sglang", {"local", "sglang"}),
        ("model-runner", {"local", "model-runner"}),
        ("intel-gpu", {"local"}),
    ],
)
def test_an_overlay_turns_on_its_backend_and_no_other(config_under, overlay, backends):
    on = enabled(config_under(overlay))
    assert on.keys() == backends
    assert not any(backend.optional for backend in on.values())
    assert on["local"].device == ("GPU" if overlay == "intel-gpu" else "CPU")


def test_the_bare_stack_serves_the_embedded_default(config_under):
    assert compose()["services"].keys() == {"gateway", "prometheus", "grafana"}
    config, default = config_under(), embedded_config(None, "CPU")
    assert enabled(config) == default.backends
    assert config.checkpoints_on("local") == default.checkpoints_on("local")


def test_images_are_pinned_and_ports_stay_on_loopback(services):
    for name, service in services.items():
        assert "build" in service or re.search(r":v?\d+\.\d+\.\d+$", service["image"]), name
        assert {port["host_ip"] for port in service.get("ports", [])} <= {"127.0.0.1"}, name
        assert "build" in service or service["healthcheck"]["test"], name
        for volume in service.get("volumes", []):
            assert volume["type"] == "volume" or (volume["read_only"] and (ROOT / volume["source"]).is_dir()), name
    assert services["grafana"]["environment"]["GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION"] == "true"


def test_health_checks_ask_the_port_that_is_served(services):
    for name in ("prometheus", "grafana", "locust", "vllm", "sglang"):
        service = services[name]
        port = service["ports"][0]["target"] if "ports" in service else flag(service["command"], "--port")
        assert f"127.0.0.1:{port}" in service["healthcheck"]["test"][-1], name


@pytest.mark.parametrize("name", ["vllm", "sglang"])
def test_the_gateway_finds_a_gpu_engine_and_its_checkpoint(services, config_under, name):
    config, engine = config_under(name), services[name]
    assert config.backends[name].url == f"http://{name}:{flag(engine['command'], '--port')}"
    assert list(config.checkpoints_on(name)) == [engine["command"][0].removeprefix("--model-path=")]
    assert engine["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
    assert "HF_TOKEN" in engine["environment"] and engine["shm_size"]


def test_the_gateway_knows_the_slots_of_vllm_and_the_model_of_the_runner(services, config_under):
    config = config_under(*OVERLAYS)
    assert config.backends["vllm"].max_concurrency == int(flag(services["vllm"]["command"], "--max-num-seqs"))
    assert [model["model"] for model in compose(*OVERLAYS)["models"].values()] == [
        *config.checkpoints_on("model-runner")
    ]
    assert float(services["gateway"]["stop_grace_period"].removesuffix("s")) > config.server.grace_period_s


def test_prometheus_and_locust_find_their_peers(services):
    runtime, master = dict(stage("runtime")), services["locust"]["command"]
    port = json.loads(runtime["CMD"])[-1]
    assert str(services["gateway"]["ports"][0]["target"]) == runtime["EXPOSE"] == port
    scrapes = read_yaml(on_host(services["prometheus"], "/etc/prometheus/prometheus.yml"))["scrape_configs"]
    assert {job["job_name"]: job["static_configs"][0]["targets"] for job in scrapes} == {
        "paceline": [f"gateway:{port}"],
        "locust": [f"locust:{flag(master, '--metrics-port')}"],
    }
    assert services["gateway"]["environment"]["PACELINE_URL"] == f"http://127.0.0.1:{port}"
    assert flag(master, "--host") == f"http://gateway:{port}"
    assert flag(master, "--web-port") == str(services["locust"]["ports"][0]["target"])
    worker = services["locust-worker"]
    assert flag(worker["command"], "--master-host") == "locust"
    assert not worker.keys() & {"ports", "container_name"}  # either would stop it from scaling


def test_the_image_has_what_compose_expects_of_it(services):
    assert stage(services["gateway"]["build"]["target"])[-1] == ("USER", dict(stage("runtime"))["USER"])
    for name in ("gateway", "locust"):
        volumes = {one["target"] for one in services[name]["volumes"] if one["type"] == "volume"}
        assert volumes <= set(dict(stage("runtime"))["RUN"].split())


def test_grafana_finds_its_data_source_and_dashboards(services):
    grafana, prometheus = services["grafana"], services["prometheus"]
    (source,) = read_yaml(on_host(grafana, "/etc/grafana/provisioning/datasources/prometheus.yaml"))["datasources"]
    assert urlsplit(source["url"]).netloc == f"prometheus:{prometheus['ports'][0]['target']}"
    scraping = read_yaml(on_host(prometheus, "/etc/prometheus/prometheus.yml"))["global"]
    assert source["jsonData"]["timeInterval"] == scraping["scrape_interval"]
    named = re.findall(r'"datasource": ({.*?})', json.dumps(BOARDS))
    assert set(named) == {json.dumps({"type": source["type"], "uid": source["uid"]})}

    (provider,) = read_yaml(on_host(grafana, "/etc/grafana/provisioning/dashboards/paceline.yaml"))["providers"]
    assert {path.stem for path in on_host(grafana, provider["options"]["path"]).iterdir()} == BOARDS.keys()
    assert on_host(grafana, grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]).is_file()


def test_the_gateway_is_ready_while_engines_load_and_serves_each_once_it_is_up(rig):
    env = environment(compose("vllm", "sglang", "model-runner")["services"]["gateway"])
    ports = {"vllm": free_port(), "sglang": free_port()}
    addresses = {"vllm:8000": f"127.0.0.1:{ports['vllm']}", "sglang:30000": f"127.0.0.1:{ports['sglang']}"}
    env["PACELINE_CONFIG"] = str(rig.write("paceline.yaml", swap(GATEWAY_CONFIG.read_text(), addresses)))
    env["MODEL_RUNNER_URL"] = rig.enter_context(DockerModelRunner(["ai/smollm2:135M-Q4_K_M"])).url + "/v1/"
    gateway = rig.gateway(env=env)

    assert gateway.chat(model="smollm2:gguf").headers["x-paceline-backend"] == "model-runner"
    assert gateway.chat(model="qwen3.6-35b").status_code == 503
    for name, port in ports.items():
        rig.engine(port, dialect=name, model="RedHatAI/Qwen3.6-35B-A3B-NVFP4")
        eventually(lambda name=name: gateway.chat(model=f"qwen3.6-35b@{name}").is_success)
    assert not [card for card in gateway.get("/v1/models").json()["data"] if "qwen3.5" in card["id"]]
