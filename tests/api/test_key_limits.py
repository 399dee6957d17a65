"""A key's limits, and its view of the gateway, through real sockets. Each test has keys of its own."""

import anthropic
import openai
import pytest
import yaml

from gateway.api.routes import ROUTES
from gateway.config.load import load_config
from gateway.errors import ConfigError
from testbed.servers import config_for, eventually

KEYS = {
    "ops": {"admin": True},
    "alice": {},
    "bob": {},
    "once": {"requests_per_minute": 1},
    "declined": {"requests_per_minute": 1, "tokens_per_minute": 100},
    "reloaded": {"requests_per_minute": 1},
    "small": {"tokens_per_minute": 100},
    "leaver": {"tokens_per_minute": 1000},
    "single": {"max_concurrency": 1},
    "narrow": {"models": "team"},
    "humble": {"max_priority": "normal"},
}
UNNAMED = ["first-unnamed", {"key": "second-unnamed", "requests_per_minute": 1}]
MESSAGES = [{"role": "user", "content": "Hello"}]
BODIES = {
    "/v1/chat/completions": {"messages": MESSAGES},
    "/v1/completions": {"prompt": "Hello"},
    "/v1/embeddings": {"input": "Hello"},
    "/v1/rerank": {"query": "Hello", "documents": ["Hi"]},
    "/tokenize": {"prompt": "Hello"},
    "/v1/responses": {"input": "Hello"},
    "/v1/messages": {"messages": MESSAGES, "max_tokens": 2},
}


def key(name):
    return {"x-api-key": f"sk-{name}"}


def settings(engine, unnamed=UNNAMED):
    config = config_for(engine)
    config["models"]["secret"] = dict(config["models"]["m"])
    config["models"]["m"]["aliases"] = ["team"]
    named = [{"name": name, "key": f"sk-{name}", **limits} for name, limits in KEYS.items()]
    return config | {"server": {"api_keys": [*named, *unnamed]}}


@pytest.fixture(scope="module")
def engine(module_rig):
    return module_rig.engine(step=0.002)


@pytest.fixture(scope="module")
def gateway(module_rig, engine):
    return module_rig.gateway(settings(engine))


def test_past_a_rate_every_route_answers_429_in_its_own_shape(gateway):
    gateway.chat(headers=key("once")).raise_for_status()
    for path in ROUTES:
        reply = gateway.post(path, {"model": "m", **BODIES[path]}, headers=key("once"))
        assert (reply.status_code, reply.json()["error"]["type"]) == (429, "rate_limit_error")
        assert "`requests_per_minute`" in reply.json()["error"]["message"]
        assert 1 <= int(reply.headers["retry-after"]) <= 60
    with pytest.raises(openai.RateLimitError):
        gateway.client("sk-once").responses.create(model="m", input="Hello", stream=True)
    with pytest.raises(anthropic.RateLimitError):
        client = anthropic.Anthropic(base_url=gateway.url, api_key="sk-once", max_retries=0)
        client.messages.create(model="m", max_tokens=2, messages=MESSAGES)
    assert gateway.metric("paceline_key_refusals_total", key="once", reason="requests_per_minute") == len(ROUTES) + 2
    assert gateway.metric("paceline_key_queue_wait_seconds_count", key="once") == 1
    assert gateway.chat(headers=key("alice")).status_code == 200


def test_a_request_that_the_gateway_declines_uses_no_allowance(gateway):
    mine = key("declined")
    assert gateway.chat(headers=mine | {"x-paceline-ttft-ms": "0.001"}).json()["error"]["code"] == "deadline_exceeded"
    assert gateway.chat(headers=mine | {"x-paceline-min-quality": "0.99"}).status_code == 400
    assert gateway.chat(headers=mine, model="nothing").status_code == 404
    too_large = gateway.chat("word " * 1000, headers=mine)
    assert (too_large.status_code, "retry-after" in too_large.headers) == (413, False)
    assert gateway.chat(headers=mine, max_tokens=90).status_code == 200


def test_tokens_are_settled_from_usage(gateway):
    assert gateway.chat(headers=key("small"), max_tokens=150).json()["usage"]["completion_tokens"] == 150
    assert gateway.chat(headers=key("small")).json()["error"]["code"] == "tokens_per_minute"


def test_an_open_request_holds_its_estimate_until_its_client_leaves(gateway, engine):
    body = {"model": "m", "messages": MESSAGES, "max_tokens": 990, "ignore_eos": True, "stream": True}
    engine.set(fault="stall")
    with gateway.connect("/v1/chat/completions", body, key("leaver")) as client:
        assert b" 200 " in client.recv(100)
        too_soon = gateway.chat(headers=key("leaver"), max_tokens=900, ignore_eos=True)
        assert too_soon.status_code == 429
    eventually(lambda: gateway.metric("paceline_key_requests_total", key="leaver", outcome="cancelled"))
    engine.set(fault="none", step=0)
    assert gateway.chat(headers=key("leaver"), max_tokens=900, ignore_eos=True).status_code == 200


def test_the_metrics_show_what_a_key_runs_waits_for_and_has_used(gateway, engine):
    def open_requests():
        states = ("running", "waiting_for_fleet", "waiting_for_limit")
        return [gateway.metric("paceline_key_open_requests", key="single", state=state) for state in states]

    assert 'paceline_key_engine_seconds_total{key="single"} 0.0' in gateway.get("/metrics").text
    request = ("/v1/chat/completions", {"model": "m", "messages": MESSAGES, "max_tokens": 9}, key("single"))
    engine.set(fault="stall", step=0.002)
    with gateway.connect(*request), gateway.connect(*request), gateway.connect(*request):
        eventually(lambda: open_requests() == [1, 0, 2])
        engine.set(fault="none")
        eventually(lambda: gateway.metric("paceline_key_requests_total", key="single", outcome="ok") == 3)
    assert open_requests() == [0, 0, 0]
    assert gateway.metric("paceline_key_engine_seconds_total", key="single") > 0
    assert gateway.metric("paceline_key_queue_wait_seconds_sum", key="single") > 0


def test_a_reload_that_renumbers_the_keys_leaves_each_its_own_allowance_and_requests(module_rig, gateway, engine):
    first, second = {"x-api-key": "first-unnamed"}, {"x-api-key": "second-unnamed"}
    gateway.chat(headers=key("reloaded")).raise_for_status()
    path = "/admin/requests/" + gateway.chat(headers=second).raise_for_status().headers["x-request-id"]
    module_rig.config_file(gateway).write_text(yaml.safe_dump(settings(engine, UNNAMED[::-1])))
    gateway.post("/admin/reload", headers=key("ops")).raise_for_status()
    assert [gateway.chat(headers=one).status_code for one in (key("reloaded"), second, first)] == [429, 429, 200]
    assert [gateway.get(path, headers=one).status_code for one in (second, first)] == [200, 404]


def test_a_model_outside_a_key_s_list_is_found_by_no_route(gateway):
    for path, body in (BODIES | {"/v1/messages/count_tokens": {"messages": MESSAGES}}).items():
        assert gateway.post(path, {"model": "secret", **body}, headers=key("narrow")).status_code == 404
    assert gateway.get("/v1/models/secret", headers=key("narrow")).status_code == 404
    for path in ("/v1/models", "/admin/backends"):
        assert "secret" in gateway.get(path, headers=key("alice")).text
        shown = gateway.get(path, headers=key("narrow")).text
        assert "secret" not in shown and "m:base" in shown
    assert gateway.chat(headers=key("narrow")).status_code == 200


def test_a_priority_above_the_key_s_highest_is_lowered_and_the_reply_says_so(gateway):
    def adjusted(name, priority):
        reply = gateway.chat(headers=key(name) | {"x-paceline-priority": priority}).raise_for_status()
        return reply.headers.get("x-paceline-adjusted")

    assert [adjusted("humble", priority) for priority in ("high", "normal", "low")] == ["priority", None, None]
    assert adjusted("alice", "high") is None


def test_a_key_without_admin_sees_only_its_own_requests_even_under_the_same_id(gateway):
    def owner_shown_to(name):
        return gateway.get("/admin/requests/job-1", headers=key(name)).json().get("key")

    gateway.chat(headers=key("alice") | {"x-request-id": "job-1"})
    assert [owner_shown_to(name) for name in ("alice", "bob", "ops")] == ["alice", None, "alice"]
    gateway.chat(headers=key("bob") | {"x-request-id": "job-1"})
    assert [owner_shown_to(name) for name in ("alice", "bob", "ops")] == ["alice", "bob", "bob"]


def test_refused_keys_are_all_counted_but_logged_once_and_never_quoted(gateway):
    for number in range(10):
        gateway.chat(headers=key(f"guess-{number}"))
        gateway.get("/v1/models", headers=key(f"guess-{number}"))
    gateway.post("/admin/reload", headers=key("bob"))
    assert gateway.metric("paceline_denied_requests_total", reason="invalid_api_key") == 20
    assert gateway.metric("paceline_denied_requests_total", reason="admin_key_required") == 1
    eventually(lambda: "denied: admin_key_required" in gateway.log.read_text())
    assert gateway.log.read_text().count("from 127.0.0.1 was denied: invalid_api_key") == 1
    assert "guess" not in gateway.log.read_text()


@pytest.mark.parametrize(
    "limit",
    [{"share": 0}, {"share": float("inf")}, {"tokens_per_minute": 0}, {"max_priority": "top"}, {"models": []}],
)
def test_a_limit_that_makes_no_sense_is_a_config_error(rig, engine, limit):
    config = config_for(engine) | {"server": {"api_keys": [{"key": "k", **limit}]}}
    with pytest.raises(ConfigError, match=next(iter(limit))):
        load_config(rig.write("config.yaml", yaml.safe_dump(config)))
