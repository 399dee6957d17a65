"""Several gateways: behind the nginx example, and as the kustomize base describes them."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from benchmarks.replicas import Replicas
from testbed.servers import eventually, http
from tests.stack.support import ROOT, run, stage, swap, tool

pytestmark = pytest.mark.slow

BODY = {"model": "m", "messages": [{"role": "user", "content": "hello"}], "max_tokens": 20}


@pytest.fixture(scope="module")
def engine(module_rig):
    return module_rig.engine(step=0.01)


@pytest.fixture(scope="module")
def replicas(module_rig, engine):
    tool("nginx")
    return Replicas(module_rig, [engine])


def test_restarting_replicas_in_turn_fails_no_request_and_repeats_none(replicas, engine):
    done, replies, earlier = threading.Event(), [], len(engine.requests())

    def keep_asking(stream):
        while not done.is_set():
            replies.append(http.post(f"{replicas.url}/v1/chat/completions", json=BODY | {"stream": stream}))

    with ThreadPoolExecutor(6) as pool:
        clients = [pool.submit(keep_asking, stream) for stream in (True, False) * 3]
        try:
            for index in (0, 1):
                eventually(lambda: all(one.metric("paceline_inflight_requests") for one in replicas.gateways))
                replicas.restart(index)
        finally:
            done.set()
    for client in clients:
        client.result()
    assert [reply.text for reply in replies if not (reply.is_success and '"length"' in reply.text)] == []
    assert len(engine.requests()) == earlier + len(replies)


def test_a_trace_reaches_the_engine_through_nginx_and_the_gateway(replicas, engine):
    trace = {"traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01", "tracestate": "vendor=value"}
    http.post(f"{replicas.url}/v1/chat/completions", json=BODY, headers=trace).raise_for_status()
    assert trace.items() <= engine.requests()[-1]["headers"].items()


def test_the_kustomize_base_builds_and_its_pod_would_serve(rig):
    built = yaml.safe_load_all(run(tool("kubectl"), "kustomize", ROOT / "deploy/kubernetes"))
    objects = {each["kind"]: each for each in built}
    deployment, service, files = objects["Deployment"]["spec"], objects["Service"]["spec"], objects["ConfigMap"]
    pod, labels = deployment["template"]["spec"], deployment["template"]["metadata"]["labels"]
    (container,) = pod["containers"]
    (port,) = container["ports"]
    assert deployment["replicas"] > 1
    assert labels == service["selector"] == deployment["selector"]["matchLabels"]
    assert labels == objects["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"]
    assert service["ports"][0]["targetPort"] == port["name"]
    assert str(port["containerPort"]) == json.loads(dict(stage("runtime"))["CMD"])[-1]

    (volume,) = [one["name"] for one in pod["volumes"] if one.get("configMap") == {"name": files["metadata"]["name"]}]
    (folder,) = [one["mountPath"] for one in container["volumeMounts"] if one["name"] == volume]
    env = {one["name"]: swap(one.get("value", "secret"), {folder: rig.folder}) for one in container["env"]}
    engine = rig.engine(model="RedHatAI/Qwen3.6-35B-A3B-NVFP4")
    ((name, text),) = files["data"].items()
    rig.write(name, swap(text, {"http://vllm:8000": engine.url}))
    gateway = rig.gateway(env=env)

    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
        assert container[probe]["httpGet"]["port"] == port["name"]
        assert gateway.get(container[probe]["httpGet"]["path"]).is_success
    assert gateway.chat(model="qwen3.6-35b").status_code == 401
    assert gateway.chat(model="qwen3.6-35b", headers={"authorization": "Bearer secret"}).is_success
    drain_s = container["lifecycle"]["preStop"]["sleep"]["seconds"] + yaml.safe_load(text)["server"]["grace_period_s"]
    assert drain_s < pod["terminationGracePeriodSeconds"]
