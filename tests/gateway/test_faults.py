"""Engines that fail, hang, die and come back."""

import asyncio
import json
import signal
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from testbed.chaos import IMPATIENT, chaos
from testbed.servers import config_for, eventually, free_port

QUICK = {"interval_s": 0.1, "cooldown_s": 0.2}


def replicas(rig, count=2, **settings):
    """Round-robin, so that the faulty replica is sure to be tried."""
    engines = [rig.engine(step=0.002) for _ in range(count)]
    config = config_for(*engines, **({"health": QUICK} | settings)) | {"routing": {"policy": "round-robin"}}
    return rig.gateway(config), *engines


def events(reply):
    return [json.loads(line[6:]) for line in reply.text.splitlines() if line.startswith("data: {")]


def load(gateway, requests, **fields):
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(lambda n: gateway.chat(stream=n % 2 == 0, **fields), range(requests)))


@pytest.mark.parametrize("fault", ["http500", "http429", "reset", "error-event"])
def test_a_failing_replica_fails_no_request_and_is_taken_out_until_it_recovers(rig, fault):
    gateway, bad, good = replicas(rig, health={"cooldown_s": 1})
    load(gateway, 8)
    bad.set(fault=fault)
    replies = load(gateway, 60)
    assert {(reply.status_code, reply.headers["x-paceline-backend"]) for reply in replies} == {(200, "e1")}
    assert all(" w3" in reply.text and "error" not in reply.text for reply in replies)
    assert gateway.backend("e0")["breaker"] != "closed"
    assert len(bad.requests()) < len(good.requests()) / 2
    assert gateway.metric("paceline_requests_total", outcome="ok") == 68
    assert gateway.metric("paceline_failovers_total", backend="e0") >= 3

    bad.set(fault="none")
    eventually(lambda: gateway.chat().headers["x-paceline-backend"] == "e0")
    assert gateway.backend("e0")["breaker"] == "closed"


def test_a_killed_replica_fails_only_streams_that_had_begun(rig):
    gateway, doomed, _ = replicas(rig)
    with ThreadPoolExecutor(1) as pool:
        traffic = pool.submit(load, gateway, 120, max_tokens=30)
        eventually(lambda: len(doomed.requests()) > 10)
        doomed.stop()
    for reply in traffic.result():
        assert reply.status_code == 200
        assert " w29" in reply.text or (" w0" in reply.text and "error" in events(reply)[-1])
    eventually(lambda: gateway.metric("paceline_backend_up", backend="e0") == 0)

    rig.engine(port=doomed.port)
    eventually(lambda: gateway.chat().headers["x-paceline-backend"] == "e0")


@pytest.mark.parametrize("fault", ["cut", "truncate", "stall"])
def test_a_stream_that_breaks_after_output_ends_in_an_error_and_is_not_retried(rig, fault):
    gateway, bad, spare = replicas(rig, timeouts={"stall_s": 1})
    bad.set(fault=fault)
    stream = gateway.client().chat.completions.create(
        model="m", messages=[{"role": "user", "content": "hi"}], max_tokens=9, stream=True
    )
    choices = []
    with pytest.raises(openai.APIError, match="stall_s" if fault == "stall" else "backend"):
        choices.extend(chunk.choices[0] for chunk in stream)
    assert "".join(choice.delta.content for choice in choices) == " w0 w1 w2"
    assert not any(choice.finish_reason for choice in choices)
    assert gateway.metric("paceline_requests_total", outcome="backend_error") == 1
    assert not spare.requests()


def test_an_engine_that_keeps_failing_after_its_first_tokens_is_taken_out(rig):
    gateway, bad, _ = replicas(rig, health={"cooldown_s": 60})
    bad.set(fault="late-error")
    assert sum("injected fault" in gateway.chat(stream=True).text for _ in range(20)) == 3


def test_an_error_on_every_replica_blames_none(rig):
    gateway, *engines = replicas(rig)
    for engine in engines:
        engine.set(fault="http500")
    assert {(reply.status_code, reply.json()["error"]["message"]) for reply in load(gateway, 20)} == {
        (500, "injected fault")
    }
    assert [len(engine.requests()) for engine in engines] == [20, 20]
    assert gateway.metric("paceline_breaker_state") == 0


def test_the_last_target_is_kept_and_gets_no_storm(rig):
    gateway, engine = replicas(rig, count=1, health={"cooldown_s": 60})
    engine.set(fault="reset")
    assert {gateway.chat().status_code for _ in range(50)} == {502}
    assert 50 < len(engine.requests()) <= 70
    engine.set(fault="none")
    assert gateway.chat().status_code == 200


def test_a_pin_never_fails_over(rig):
    gateway, bad, spare = replicas(rig)
    bad.set(fault="http500")
    assert gateway.chat(model="m@e0").status_code == 500
    assert not spare.requests()


def test_a_backend_that_asks_for_a_pause_gets_it_and_the_client_hears_of_it(rig):
    gateway, engine = replicas(rig, count=1)
    engine.set(fault="http429", retry_after=50)
    first, second = gateway.chat(), gateway.chat()
    assert (first.status_code, first.headers["retry-after"], second.status_code) == (429, "50", 429)
    assert 0 < int(second.headers["retry-after"]) <= 50
    assert len(engine.requests()) == 1


@pytest.mark.parametrize(("stream", "limit"), [(True, "first_token_s"), (False, "reply_s")])
def test_a_timeout_moves_on_or_names_the_limit(rig, stream, limit):
    gateway, hung, _ = replicas(rig, timeouts={limit: 1.5})
    hung.set(fault="hang")
    assert gateway.chat(stream=stream).headers["x-paceline-backend"] == "e1"
    reply = gateway.chat(model="m@e0", stream=stream)
    assert reply.status_code == 504
    assert f"1.5 s (`timeouts.{limit}`)" in reply.json()["error"]["message"]


def test_a_frozen_engine_is_noticed_long_before_any_request_would_time_out(rig):
    gateway, frozen, _ = replicas(rig, health={"interval_s": 0.1, "timeout_s": 1, "failures": 2})
    frozen.process.send_signal(signal.SIGSTOP)
    assert gateway.chat().headers["x-paceline-backend"] == "e1"
    assert "health.timeout_s" in gateway.backend("e0")["problem"]


def test_a_frozen_primary_hands_its_requests_to_the_fallback(rig):
    frozen, spare = rig.engine(), rig.engine()
    config = config_for(frozen, spare, health={"interval_s": 0.1, "timeout_s": 1, "failures": 2})
    config["models"] = {
        "m": {"fallbacks": ["other"], "variants": {"v": {"checkpoint": "m", "backends": ["e0"]}}},
        "other": {"variants": {"v": {"checkpoint": "m", "backends": ["e1"]}}},
    }
    gateway = rig.gateway(config)
    frozen.process.send_signal(signal.SIGSTOP)
    assert gateway.chat().headers["x-paceline-model"] == "other"


def test_the_gateway_starts_before_its_backend(rig):
    port = free_port()
    config = config_for(rig.engine(), health=QUICK)
    config["backends"]["e0"]["url"] = f"http://127.0.0.1:{port}"
    gateway = rig.gateway(config, wait="/health/live")
    eventually(lambda: gateway.get("/health/ready").json() == {"status": "no target is up"})
    assert (gateway.chat().status_code, gateway.get("/health/ready").status_code) == (503, 503)
    rig.engine(port=port)
    assert gateway.wait("/health/ready").chat().status_code == 200


def test_a_request_that_comes_before_the_first_probe_ends_waits_for_it(rig):
    engine = rig.engine()
    engine.process.send_signal(signal.SIGSTOP)
    gateway = rig.gateway(config_for(engine, health={"timeout_s": 60}), wait="/health/live")
    body = {"model": "m", "messages": [{"role": "user", "content": "hi"}]}
    with gateway.connect("/v1/chat/completions", body) as connection:
        assert gateway.get("/health/ready").json() == {"status": "starting"}
        engine.process.send_signal(signal.SIGCONT)
        assert connection.recv(12) == b"HTTP/1.1 200"


def test_every_request_is_counted_once_through_random_faults_and_disconnects(rig):
    engines = [rig.engine(log=0, step=0.001) for _ in range(3)]
    gateway = rig.gateway(config_for(*engines, max_concurrency=8, timeouts=IMPATIENT))
    endings = asyncio.run(chaos(gateway, engines, 1000, seed=1))
    assert {200, 400, 404, "left"} <= set(endings)
    eventually(lambda: gateway.metric("paceline_requests_total") == 1000)
    assert endings[200] <= gateway.metric("paceline_requests_total", outcome="ok") <= endings[200] + endings["left"]
    assert gateway.metric("paceline_inflight_requests") == gateway.metric("paceline_queued_requests") == 0
    assert "Traceback" not in gateway.log.read_text()
