"""One gateway in front of two healthy engines: names, pins, fit, defaults, and what is counted and logged."""

import json
import re
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from testbed.servers import PACELINE, eventually, free_port, http

IMAGE = [{"type": "text", "text": "what?"}, {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}]
VIDEO = [{"type": "video_url", "video_url": {"url": "data:video/mp4;base64,AA=="}}]


@pytest.fixture(scope="module")
def small(module_rig):
    return module_rig.engine(model="org/small", context=200, step=0.002)


@pytest.fixture(scope="module")
def large(module_rig):
    return module_rig.engine(model="served", context=2000, step=0.002, dialect="sglang")


@pytest.fixture(scope="module")
def gateway(module_rig, small, large):
    def variants(*backends):
        return {"variants": {"only": {"checkpoint": "org/small", "backends": list(backends)}}}

    backends = {
        "small": {"kind": "vllm", "url": small.url},
        "large": {"kind": "sglang", "url": large.url + "/v1/"},
        "lab": {"kind": "vllm", "url": small.url, "role": "manual"},
        "off": {"kind": "vllm", "enabled": False},
        "gone": {"kind": "vllm", "url": f"http://127.0.0.1:{free_port()}", "optional": True},
    }
    models = {
        "m": {
            "aliases": ["team"],
            "defaults": {"top_k": 20, "top_p": 0.5, "chat_template_kwargs": {"enable_thinking": False, "a": 1}},
            "variants": {
                "text": {"checkpoint": "org/small", "inputs": ["text"], "backends": ["small", "lab", "off"]},
                "eyes": {
                    "checkpoint": "org/large:Q4",
                    "inputs": ["text", "image"],
                    "defaults": {"top_k": 40, "max_tokens": 3},
                    "backends": [{"backend": "large", "served_name": "served"}],
                },
            },
        },
        "stranded": {"fallbacks": ["modèle 2"], "variants": {"v": {"checkpoint": "x", "backends": ["gone"]}}},
        "chained": {"fallbacks": ["stranded"], "variants": {"v": {"checkpoint": "y", "backends": ["gone"]}}},
        "modèle 2": variants("small"),
    }
    return module_rig.gateway({"backends": backends, "models": models})


def served_by(reply):
    assert reply.status_code == 200, reply.text
    return tuple(reply.headers[f"x-paceline-{part}"] for part in ("model", "variant", "backend"))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("m:text", ("m", "text", "small")),
        ("team:eyes", ("m", "eyes", "large")),
        ("m@large", ("m", "eyes", "large")),
        ("team@lab", ("m", "text", "lab")),
        ("m:text@lab", ("m", "text", "lab")),
        ("org/large:Q4", ("m", "eyes", "large")),
        ("org/large:Q4@large", ("m", "eyes", "large")),
        ("stranded", ("mod%C3%A8le%202", "only", "small")),
    ],
)
def test_a_name_reaches_its_target(gateway, name, expected):
    assert served_by(gateway.chat(model=name)) == expected


def test_a_manual_backend_is_reached_only_by_a_pin(gateway):
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda name: gateway.chat(model=name, max_tokens=20), ["team", "m:text", "m:eyes"] * 8))
    assert {served_by(reply)[2] for reply in replies} == {"small", "large"}


@pytest.mark.parametrize("name", ["stranded:v", "stranded@gone", "chained"])
def test_fallbacks_are_not_for_pins_and_not_transitive(gateway, name):
    reply = gateway.chat(model=name)
    assert (reply.status_code, reply.headers["retry-after"]) == (503, "2")
    assert "connection refused" in reply.json()["error"]["message"]


@pytest.mark.parametrize("name", ["taem", "m:nope", "m@off", "m:eyes@small"])
def test_an_unknown_name_is_a_404_under_one_label(gateway, name):
    before = gateway.metric("paceline_requests_total", model="unknown", outcome="client_error")
    reply = gateway.chat(model=name)
    assert (reply.status_code, reply.json()["error"]["code"]) == (404, "model_not_found")
    assert gateway.metric("paceline_requests_total", model="unknown", outcome="client_error") == before + 1
    assert name not in gateway.get("/metrics").text


def test_the_model_routes(gateway):
    client = gateway.client()
    assert {"m", "team", "m:text", "m:eyes"} <= {model.id for model in client.models.list()}
    assert client.models.retrieve("org/large:Q4").max_model_len == 2000
    assert gateway.get("/v1/models/nope").status_code == 404


@pytest.mark.parametrize("content", [IMAGE, "word " * 500])
def test_a_request_goes_only_where_it_fits(gateway, small, content):
    before = len(small.requests())
    assert {served_by(gateway.chat(content))[1] for _ in range(5)} == {"eyes"}
    assert len(small.requests()) == before


@pytest.mark.parametrize(
    ("model", "content", "why"),
    [
        ("m", VIDEO, "m:eyes@large does not take video input"),
        ("m:text", IMAGE, "m:text@small does not take image input"),
        ("m", "word " * 2500, "context length of 2000 tokens, and the prompt has at least 2500"),
        ("m", "x" * 100_000, "context length of 2000 tokens"),
    ],
    ids=["video", "image", "words", "one word"],
)
def test_a_request_that_fits_nowhere_is_told_why(gateway, model, content, why):
    reply = gateway.chat(content, model=model, stream=True)
    assert reply.status_code == 400
    assert why in reply.json()["error"]["message"]


def test_an_engine_that_finds_a_request_too_long_passes_it_to_another(gateway):
    assert {served_by(gateway.chat(max_tokens=250))[2] for _ in range(3)} == {"large"}
    assert gateway.backend("small")["breaker"] == "closed"


def test_fields_reach_the_engine_untouched_over_the_defaults(gateway, large):
    novel = {"nested": [1, {"big": 2**70, "text": "é😀"}], "none": None}
    fields = {"novel": novel, "top_p": 0.9, "chat_template_kwargs": {"enable_thinking": True}}
    headers = {"authorization": "Bearer mine", "x-request-id": "abc-1"}
    reply = gateway.chat(model="m:eyes", max_tokens=None, max_completion_tokens=7, headers=headers, **fields)
    sent = large.requests()[-1]
    assert (reply.json()["usage"]["completion_tokens"], reply.headers["x-request-id"]) == (7, "abc-1")
    assert (sent["body"]["model"], sent["body"]["novel"]) == ("served", novel)
    assert (sent["body"]["top_k"], sent["body"]["top_p"]) == (40, 0.9)
    assert sent["body"]["chat_template_kwargs"] == {"enable_thinking": True, "a": 1}
    assert not sent["body"].get("stream")
    assert "authorization" not in sent["headers"]


@pytest.mark.parametrize("stream", [True, False])
def test_a_client_that_leaves_stops_the_generation(gateway, large, stream):
    before = gateway.metric("paceline_requests_total", outcome="cancelled")
    large.set(fault="stall")
    body = {"model": "m:eyes", "messages": [{"role": "user", "content": "hi"}], "max_tokens": 1900, "stream": stream}
    with gateway.connect("/v1/chat/completions", body):
        eventually(lambda: large.open_requests() == 1)
        assert gateway.metric("paceline_inflight_requests") == 1
    eventually(lambda: large.requests()[-1]["outcome"] == "aborted")
    large.set(fault="none")
    eventually(lambda: gateway.metric("paceline_requests_total", outcome="cancelled") == before + 1)
    assert gateway.metric("paceline_inflight_requests") == 0


def test_one_record_feeds_the_metrics_the_log_and_the_explanation(gateway):
    labels = {"model": "m", "variant": "eyes", "backend": "large", "source": "eval"}
    reply = gateway.chat(
        [*IMAGE, {"type": "text", "text": "xyzzy"}], stream=True, headers={"x-paceline-source": "eval"}
    )
    assert eventually(lambda: gateway.metric("paceline_requests_total", outcome="ok", **labels)) == 1
    assert gateway.metric("paceline_tokens_total", type="prompt", **labels) == 2
    assert gateway.metric("paceline_tokens_total", type="completion", **labels) == 4
    for name in ("time_to_first_token", "time_per_output_token", "request_duration"):
        assert gateway.metric(f"gen_ai_server_{name}_seconds_count", **labels) == 1
    assert gateway.metric("paceline_queue_wait_seconds_count", **labels) == 1
    assert gateway.metric("paceline_prediction_error_ratio_count", **labels) == 1

    request_id = reply.headers["x-request-id"]
    [line] = eventually(lambda: [line for line in gateway.log.read_text().splitlines() if request_id in line])
    logged = json.loads(line)
    assert (labels | {"outcome": "ok", "prompt_tokens": 2, "output_tokens": 4}).items() <= logged.items()
    assert 0 < logged["ttft_s"] <= logged["e2e_s"]

    explanation = gateway.get(f"/admin/requests/{request_id}")
    [excluded] = explanation.json()["excluded"]
    assert (excluded["target"], excluded["reason"]) == ("m:text@small", "does not take image input")
    assert [(one["target"], one["chosen"]) for one in explanation.json()["candidates"]] == [("m:eyes@large", True)]
    assert explanation.json()["predicted"]["e2e_s"] > 0
    assert explanation.json()["actual"]["e2e_s"] == logged["e2e_s"]
    assert "xyzzy" not in explanation.text + gateway.log.read_text()
    assert gateway.get("/admin/requests/nope").status_code == 404


def test_gauges_are_there_for_backends_that_never_had_a_request(gateway):
    page = gateway.get("/metrics").text
    assert 'paceline_backend_up{backend="gone"} 0.0' in page
    assert 'paceline_backend_up{backend="small"} 1.0' in page
    assert 'paceline_inflight_requests{backend="gone",model="chained",variant="v"} 0.0' in page
    assert 'paceline_queued_requests{model="chained"} 0.0' in page


def test_the_printed_curl_line_is_a_request_that_works(gateway):
    [line] = eventually(lambda: re.findall(r"(?m)^ *curl .*", gateway.log.read_text()))
    _, url, *_, body = shlex.split(line)
    assert http.post(url, content=body).status_code == 200


def test_status_shows_health_limits_and_learned_speeds(gateway):
    gateway.chat(model="m:eyes")
    result = subprocess.run([*PACELINE, "status", "--url", gateway.url + "/v1"], capture_output=True, text=True)
    rows = {line.split()[0]: line for line in result.stdout.splitlines() if line}
    speed = gateway.backend("large")["targets"][0]["speed"]
    assert "4096 (engine)" in rows["m:eyes@large"]
    assert f" {speed['decode_tokens_per_s']:,.1f} " in rows["m:eyes@large"]
    assert " down " in rows["stranded:v@gone"]
    assert "connection refused" in rows["gone:"]


def test_status_without_a_gateway_says_so():
    result = subprocess.run([*PACELINE, "status", "--url", f"127.0.0.1:{free_port()}"], capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.startswith("No gateway answers at")
