"""Keys and CORS."""

import os
import subprocess

import pytest
import yaml

from gateway.config.load import load_config
from gateway.errors import ConfigError
from testbed.servers import PACELINE, config_for, eventually, http
from tests.support.fakes.server import Fake, as_json

TEAM, OPS, ENGINE = "team-secret", "ops-secret", "engine-secret"
ORIGIN = "https://chat.example.com"
HELLO = {"model": "m", "max_tokens": 2, "messages": [{"role": "user", "content": "Hello"}]}
KEYED = [
    *(("POST", f"/v1/{name}") for name in ("chat/completions", "completions", "embeddings", "responses", "messages")),
    ("POST", "/v1/messages/count_tokens"),
    *(("GET", path) for path in ("/v1/models", "/v1/models/m", "/admin/backends", "/admin/requests/x", "/metrics")),
    *(("GET", path) for path in ("/admin/requests", "/admin/usage")),
]
ADMIN_ONLY = [("POST", "/admin/reload"), ("POST", "/admin/backends/e0/drain"), ("DELETE", "/admin/backends/e0/drain")]


def bearer(key):
    return {"authorization": f"Bearer {key}"}


@pytest.fixture(scope="module")
def engine(module_rig):
    return module_rig.engine()


@pytest.fixture(scope="module")
def gateway(module_rig, engine):
    server = {
        "api_keys": [TEAM, {"name": "ops", "key": OPS, "admin": True}],
        "guard_metrics": True,
        "cors_origins": "https://Chat.example.com:443/",
    }
    return module_rig.gateway(config_for(engine, api_key=ENGINE) | {"server": server})


@pytest.mark.parametrize(("method", "path"), KEYED + ADMIN_ONLY)
def test_a_missing_or_wrong_key_is_refused(gateway, method, path):
    for headers in ({}, bearer(TEAM[:-1]), bearer(ENGINE), {"x-api-key": ""}, {"authorization": f"Basic {TEAM}"}):
        reply = http.request(method, gateway.url + path, json=HELLO, headers=headers)
        assert (reply.status_code, reply.headers["www-authenticate"]) == (401, "Bearer")
        kind = "authentication_error" if "messages" in path else "invalid_request_error"
        assert reply.json()["error"]["type"] == kind


@pytest.mark.parametrize(("method", "path"), ADMIN_ONLY)
def test_reload_and_drain_need_an_admin_key(gateway, method, path):
    assert http.request(method, gateway.url + path, headers=bearer(TEAM)).status_code == 403
    assert http.request(method, gateway.url + path, headers=bearer(OPS)).status_code == 200
    http.delete(gateway.url + "/admin/backends/e0/drain", headers=bearer(OPS))


@pytest.mark.parametrize("path", ["/health/live", "/health/ready", "/docs", "/openapi.json"])
def test_health_and_the_api_page_stay_open(gateway, path):
    assert gateway.get(path).status_code == 200


def test_the_spec_lists_every_route_and_its_examples_are_served(gateway):
    spec = gateway.get("/openapi.json").json()
    assert {path for method, path in KEYED if method == "POST"} <= set(spec["paths"])
    for path in ("/v1/chat/completions", "/v1/responses", "/v1/messages", "/v1/messages/count_tokens"):
        body = spec["paths"][path]["post"]["requestBody"]["content"]["application/json"]
        assert "model" in spec["components"]["schemas"][body["schema"]["$ref"].rpartition("/")[2]]["required"]
        assert gateway.post(path, body["example"] | {"model": "m"}, headers=bearer(TEAM)).status_code == 200


@pytest.mark.parametrize("headers", [bearer(TEAM), {"x-api-key": TEAM}, {"x-api-key": TEAM} | bearer("other")])
def test_either_header_carries_a_key_and_keys_stay_on_their_own_side(gateway, engine, headers):
    reply = gateway.post("/v1/messages", HELLO, headers=headers).raise_for_status()
    seen = engine.requests()[-1]
    assert seen["headers"]["authorization"] == f"Bearer {ENGINE}"
    assert TEAM not in str(seen)
    paths = ("/admin/backends", "/metrics", f"/admin/requests/{reply.headers['x-request-id']}")
    shown = [reply.text, str(reply.headers), *(gateway.get(p, headers=bearer(TEAM)).text for p in paths)]
    eventually(lambda: reply.headers["x-request-id"] in gateway.log.read_text())
    assert not any(key in text for key in (TEAM, OPS, ENGINE) for text in [*shown, gateway.log.read_text()])


def test_an_engine_that_quotes_its_key_does_not_show_it_to_the_client(rig, script):
    script.refuse(401, f"Incorrect API key provided: {ENGINE}")
    gateway = rig.gateway(config_for(script, kind="openai", api_key=ENGINE))
    for path in ("/v1/chat/completions", "/v1/messages"):
        reply = gateway.post(path, HELLO)
        assert reply.is_server_error
        assert ENGINE not in reply.text


def test_a_key_that_an_engine_quotes_to_a_probe_does_not_reach_the_log(rig):
    engine = rig.enter_context(Fake())
    engine.routes["/v1/models"] = lambda request: as_json({}, 302, location=f"/login/{ENGINE}")
    gateway = rig.gateway(config_for(engine, kind="openai", api_key=ENGINE), wait="/health/live")
    eventually(lambda: "/login/***" in gateway.log.read_text())
    assert ENGINE not in gateway.log.read_text()


def test_usage_is_counted_by_key_name(gateway):
    gateway.chat(headers=bearer(OPS), max_tokens=7)
    lines = gateway.get("/metrics", headers=bearer(TEAM)).text.splitlines()
    [tokens] = [line for line in lines if line.startswith('paceline_key_tokens_total{key="ops"') and "compl" in line]
    assert tokens.endswith(" 7.0")


def test_status_takes_its_key_from_the_environment(gateway):
    def status(**env):
        command = [*PACELINE, "status", "--url", gateway.url]
        return subprocess.run(command, env=os.environ | env, capture_output=True, text=True)

    assert "PACELINE_API_KEY" in status().stderr
    assert "m:base@e0" in status(PACELINE_API_KEY=TEAM).stdout


@pytest.mark.parametrize(
    "server",
    [
        {"api_keys": "${EMPTY}"},
        {"api_keys": ["${EMPTY}"]},
        {"api_keys": [TEAM, {"name": "ops", "key": "${EMPTY}"}]},
        {"api_keys": [" "]},
        {"cors_origins": "chat.example.com"},
        {"cors_origins": "https://chat.example.com/app"},
    ],
)
def test_an_empty_key_or_a_malformed_origin_is_a_config_error(rig, engine, monkeypatch, server):
    monkeypatch.setenv("EMPTY", "")
    with pytest.raises(ConfigError, match=f"server.{next(iter(server))}"):
        load_config(rig.write("config.yaml", yaml.safe_dump(config_for(engine) | {"server": server})))


def preflight(gateway, origin):
    asked = {"access-control-request-method": "POST", "access-control-request-headers": "authorization,x-stainless-os"}
    return http.options(gateway.url + "/v1/chat/completions", headers=asked | {"origin": origin})


def test_a_preflight_needs_no_key_and_passes_only_for_a_listed_origin(gateway):
    reply = preflight(gateway, ORIGIN)
    assert (reply.status_code, reply.headers["access-control-allow-origin"]) == (200, ORIGIN)
    assert "x-stainless-os" in reply.headers["access-control-allow-headers"]
    assert "access-control-allow-origin" not in preflight(gateway, "https://other.example.com").headers


@pytest.mark.parametrize(("key", "fields"), [(TEAM, {}), (TEAM, {"stream": True}), (TEAM, {"model": "x"}), ("no", {})])
def test_replies_streams_and_errors_carry_cors_headers_once(gateway, key, fields):
    reply = gateway.chat(headers=bearer(key) | {"origin": ORIGIN}, **fields)
    assert reply.headers.get_list("access-control-allow-origin") == [ORIGIN]
    assert "x-paceline-backend" in reply.headers["access-control-expose-headers"]


def test_by_default_pages_elsewhere_can_neither_read_replies_nor_drain(scripted_gateway, script):
    replies = [preflight(scripted_gateway, ORIGIN), scripted_gateway.chat(headers={"origin": ORIGIN})]
    assert not any("access-control-allow-origin" in reply.headers for reply in replies)
    posted = scripted_gateway.post("/admin/backends/e0/drain", headers={"sec-fetch-site": "cross-site"})
    assert posted.status_code == 403
