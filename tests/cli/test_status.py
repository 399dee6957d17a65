"""`paceline status`, against a server that plays the gateway."""

import argparse
import json

import pytest

from gateway.cli import status
from tests.support.fakes.server import Fake, as_json, as_text

SPEED = {"observations": 3, "prefill_tokens_per_s": 1234.4, "decode_tokens_per_s": 56.78, "step_s": 1, "sequence_s": 0}


def target(name, **changes):
    return {
        "name": f"m:{name}@gpu",
        "model": "m",
        "variant": name,
        "checkpoint": "org/m",
        "up": True,
        "problem": None,
        "cold": False,
        "inputs": None,
        "context": None,
        "quality": 1.0,
        "quality_source": "config",
        "reference": None,
        "inflight": 0,
        "speed": None,
    } | changes


BACKEND = {
    "name": "gpu",
    "kind": "vllm",
    "role": "primary",
    "optional": False,
    "up": True,
    "state": "up",
    "problem": None,
    "breaker": "closed",
    "inflight": 2,
    "limit": 8,
    "limit_source": "config",
    "foreign_requests": 0,
    "slowdown": 1,
    "engine": {"running": 2, "waiting": None, "cache_usage": None},
    "requests": {"live": 5},
    "targets": [
        target("busy", inflight=2, speed=SPEED),
        target("idle", cold=True, quality=0.8),
        target("lost", up=False, problem="It is not listed.", quality=None, quality_source=None),
    ],
}
FLEET = {
    "version": "0.1.0",
    "policy": "predicted",
    "queued": 4,
    "queued_by_model": {"m": 4},
    "min_quality_by_model": {"m": 0.9},
    "max_queue": 64,
    "backends": [BACKEND],
    "added_by_a_later_release": True,
}


@pytest.fixture
def gateway():
    with Fake() as fake:
        fake.routes["/admin/backends"] = lambda request: as_json(FLEET)
        yield fake


def run(url, *flags):
    parser = argparse.ArgumentParser()
    status.configure(parser)
    return status.run(parser.parse_args(["--url", url, *flags]))


def test_the_table_has_a_row_for_each_target(gateway, capsys):
    assert run(gateway.url) == 0
    assert [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()] == [
        "target kind state open limit engine run/wait prefill tok/s decode tok/s quality",
        "m:busy@gpu vllm up 2 8 (config) 2/- 1,234 56.8 1 (config)",
        "m:idle@gpu vllm cold 0 8 (config) 2/- - - 0.8 (config), excluded by the floor of 0.9",
        "m:lost@gpu vllm down 0 8 (config) 2/- - - -, excluded by the floor of 0.9",
        "",
        "Policy predicted, 4 queued.",
        "gpu: It is not listed.",
    ]


def test_an_engines_words_cannot_steer_the_terminal(gateway, capsys):
    backend = BACKEND | {"targets": [target("lost", up=False, problem="It \x1b[2Jfailed.")]}
    gateway.routes["/admin/backends"] = lambda request: as_json(FLEET | {"backends": [backend]})
    run(gateway.url)
    assert capsys.readouterr().out.endswith("gpu: It  [2Jfailed.\n")


def test_json_is_all_that_the_gateway_returned(gateway, capsys):
    assert run(gateway.url.removeprefix("http://") + "/v1/", "--json") == 0
    assert json.loads(capsys.readouterr().out) == FLEET


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY", "all_proxy"])
def test_a_proxy_never_receives_the_key(gateway, monkeypatch, variable):
    monkeypatch.setenv("PACELINE_API_KEY", "sk-secret")
    for name in ("no_proxy", "NO_PROXY", "http_proxy", "HTTP_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with Fake() as proxy:
        monkeypatch.setenv(variable, proxy.url)
        code = run(gateway.url)
    assert proxy.received == []
    assert code == 0
    assert gateway.received[0].headers["authorization"] == "Bearer sk-secret"


def test_the_space_around_a_key_is_dropped(gateway, monkeypatch):
    monkeypatch.setenv("PACELINE_API_KEY", " sk-secret\r\n")
    assert run(gateway.url) == 0
    assert gateway.received[0].headers["authorization"] == "Bearer sk-secret"


@pytest.mark.parametrize("key", ["sk-secret\nsecond line", "sk-secret\N{RIGHT DOUBLE QUOTATION MARK}"])
def test_a_key_that_cannot_be_sent_is_named_but_never_printed(gateway, monkeypatch, caplog, key):
    monkeypatch.setenv("PACELINE_API_KEY", key)
    assert run(gateway.url) == 1
    assert "PACELINE_API_KEY" in caplog.text
    assert "sk-secret" not in caplog.text


@pytest.mark.parametrize("spelling", ["http://me:sk-secret@{address}", "http://{address}/?key=sk-secret"])
def test_a_secret_in_the_url_is_refused_and_never_printed(gateway, caplog, spelling):
    assert run(spelling.format(address=gateway.url.removeprefix("http://"))) == 1
    assert "sk-secret" not in caplog.text
    assert gateway.received == []


@pytest.mark.parametrize("reply", [as_json({}, 404), as_text("<html>"), as_json({"backends": "none"})])
def test_another_kind_of_server_is_not_taken_for_a_gateway(gateway, caplog, reply):
    gateway.routes["/admin/backends"] = lambda request: reply
    assert run(gateway.url) == 1
    assert "it is not Paceline" in caplog.text
