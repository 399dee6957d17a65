"""Engines that fail, hang, die and come back."""

import asyncio
import json
import signal
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import openai
import pytest

from testbed.chaos import IMPATIENT, chaos
from testbed.servers import config_for, eventually, free_port, http

FAULTS_BEFORE_OUTPUT = ["http400", "http500", "http429", "reset", "error-event", "empty"]
OFTEN_PROBED = {"interval_s": 0.1}
NO_TRIALS = {"cooldown_s": 600}
SOON_GIVEN_UP = {"interval_s": 0.1, "timeout_s": 0.5, "failures": 2}


def replicas(rig, count=2, **first_backend):
    """Round-robin, so that the first replica, which is the faulty one, is sure to be tried.

    Only that one gets the settings. A short time limit on a healthy replica would fail on a busy machine.
    """
    engines = [rig.engine(step=0.002) for _ in range(count)]
    config = config_for(*engines) | {"routing": {"policy": "round-robin"}}
    config["backends"]["e0"] |= first_backend
    return rig.gateway(config), *engines


def events(reply):
    return [json.loads(line[6:]) for line in reply.text.splitlines() if line.startswith("data: {")]


def load(gateway, requests, **fields):
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(lambda n: gateway.chat(stream=n % 2 == 0, **fields), range(requests)))


def open_stream(gateway):
    return gateway.client().chat.completions.create(
        model="m", messages=[{"role": "user", "content": "hi"}], max_tokens=9, stream=True
    )


@pytest.mark.parametrize("fault", FAULTS_BEFORE_OUTPUT)
def test_a_failing_replica_fails_no_request_and_is_taken_out(rig, fault):
    gateway, bad, good = replicas(rig, health=NO_TRIALS)
    load(gateway, 8)
    bad.set(fault=fault)
    replies = load(gateway, 60)
    assert {(reply.status_code, reply.headers["x-paceline-backend"]) for reply in replies} == {(200, "e1")}
    assert all(" w3" in reply.text and "error" not in reply.text for reply in replies)
    assert gateway.backend("e0")["breaker"] == "open"
    assert len(bad.requests()) < len(good.requests()) / 2
    eventually(lambda: gateway.metric("paceline_requests_total", outcome="ok") == 68)
    assert gateway.metric("paceline_failovers_total", backend="e0") >= 3


@pytest.mark.parametrize("fault", FAULTS_BEFORE_OUTPUT)
def test_a_replica_that_was_taken_out_is_put_back_when_it_recovers(rig, fault):
    gateway, bad, _ = replicas(rig, health={"cooldown_s": 0.05})
    bad.set(fault=fault)
    assert {gateway.chat().headers["x-paceline-backend"] for _ in range(8)} == {"e1"}
    assert gateway.backend("e0")["breaker"] != "closed"

    bad.set(fault="none")
    eventually(lambda: gateway.chat().headers["x-paceline-backend"] == "e0")
    assert gateway.backend("e0")["breaker"] == "closed"


def test_a_killed_replica_fails_only_streams_that_had_begun(rig):
    def four_requests(stream):
        """Returns once two of them have stalled on the doomed replica, after their first tokens."""
        expected = len(doomed.requests()) + 2
        replies = [pool.submit(gateway.chat, stream=stream, max_tokens=30) for _ in range(4)]
        eventually(lambda: sum("first_token_at" in request for request in doomed.requests()) == expected)
        return replies

    gateway, doomed, _ = replicas(rig, health=OFTEN_PROBED)
    doomed.set(fault="stall")
    with ThreadPoolExecutor(8) as pool:
        under_way = four_requests(stream=True) + four_requests(stream=False)
        doomed.stop()
        replies = load(gateway, 16, max_tokens=30) + [reply.result() for reply in under_way]
    assert {reply.status_code for reply in replies} == {200}
    broken = [reply for reply in replies if " w29" not in reply.text]
    assert len(broken) == 2
    assert all(" w0" in reply.text and "error" in events(reply)[-1] for reply in broken)
    eventually(lambda: gateway.metric("paceline_backend_up", backend="e0") == 0)

    rig.engine(port=doomed.port)
    eventually(lambda: gateway.chat().headers["x-paceline-backend"] == "e0")


@pytest.mark.parametrize(
    ("fault", "stall_s", "words"),
    [("cut", 600, "backend"), ("truncate", 600, "backend"), ("stall", 0.2, "stall_s")],
)
def test_a_stream_that_breaks_after_output_ends_in_an_error_and_is_not_retried(rig, fault, stall_s, words):
    gateway, bad, spare = replicas(rig, timeouts={"stall_s": stall_s})
    bad.set(fault="stall", tokens_per_chunk=3)
    choices = []
    with pytest.raises(openai.APIError, match=words):
        for chunk in open_stream(gateway):
            choices.append(chunk.choices[0])
            if chunk.choices[0].delta.content:
                bad.set(fault=fault)
    assert "".join(choice.delta.content for choice in choices) == " w0 w1 w2"
    assert not any(choice.finish_reason for choice in choices)
    eventually(lambda: gateway.metric("paceline_requests_total", outcome="backend_error") == 1)
    assert not spare.requests()


def test_an_engine_that_keeps_failing_after_its_first_tokens_is_taken_out(rig):
    def fails():
        """The error waits for the client to have its first tokens. If both came at once, the gateway could retry."""
        bad.set(fault="stall")
        body = {"model": "m", "messages": [{"role": "user", "content": "hi"}], "max_tokens": 4, "stream": True}
        with http.stream("POST", gateway.url + "/v1/chat/completions", json=body) as reply:
            bad.set(fault="late-error")
            return b"injected fault" in reply.read()

    gateway, bad, _ = replicas(rig, health=NO_TRIALS)
    assert sum(fails() for _ in range(20)) == 3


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
    gateway, engine = replicas(rig, count=1, health=NO_TRIALS)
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
    gateway, hung, _ = replicas(rig, timeouts={limit: 0.2})
    hung.set(fault="hang")
    assert gateway.chat(stream=stream).headers["x-paceline-backend"] == "e1"
    reply = gateway.chat(model="m@e0", stream=stream)
    assert reply.status_code == 504
    assert f"0.2 s (`timeouts.{limit}`)" in reply.json()["error"]["message"]


def test_a_frozen_engine_is_noticed_long_before_any_request_would_time_out(rig):
    gateway, frozen, _ = replicas(rig, health=SOON_GIVEN_UP)
    frozen.process.send_signal(signal.SIGSTOP)
    assert gateway.chat().headers["x-paceline-backend"] == "e1"
    assert "health.timeout_s" in gateway.backend("e0")["problem"]


def test_a_frozen_primary_hands_its_requests_to_the_fallback(rig):
    frozen, spare = rig.engine(), rig.engine()
    config = config_for(frozen, spare)
    config["backends"]["e0"]["health"] = SOON_GIVEN_UP
    config["models"] = {
        "m": {"fallbacks": ["other"], "variants": {"v": {"checkpoint": "m", "backends": ["e0"]}}},
        "other": {"variants": {"v": {"checkpoint": "m", "backends": ["e1"]}}},
    }
    gateway = rig.gateway(config)
    frozen.process.send_signal(signal.SIGSTOP)
    assert gateway.chat().headers["x-paceline-model"] == "other"


def test_the_gateway_starts_before_its_backend(rig):
    port = free_port()
    absent = SimpleNamespace(url=f"http://127.0.0.1:{port}")
    gateway = rig.gateway(config_for(absent, health=OFTEN_PROBED), wait="/health/live")
    eventually(lambda: gateway.get("/health/ready").json() == {"status": "no target is up"})
    assert (gateway.chat().status_code, gateway.get("/health/ready").status_code) == (503, 503)
    rig.engine(port=port)
    assert gateway.wait("/health/ready").chat().status_code == 200


@pytest.mark.slow
def test_a_request_that_comes_before_the_first_probe_ends_waits_for_it(rig):
    """The gateway holds such a request for 2 s of real time, within which the engine has to wake and be probed."""
    engine = rig.engine()
    engine.process.send_signal(signal.SIGSTOP)
    gateway = rig.gateway(config_for(engine, health={"timeout_s": 60}), wait="/health/live")
    body = {"model": "m", "messages": [{"role": "user", "content": "hi"}]}
    with gateway.connect("/v1/chat/completions", body) as connection:
        assert gateway.get("/health/ready").json() == {"status": "starting"}
        engine.process.send_signal(signal.SIGCONT)
        assert connection.recv(12) == b"HTTP/1.1 200"


@pytest.mark.parametrize("requests", [300, pytest.param(1000, marks=pytest.mark.slow)])
def test_every_request_is_counted_once_through_random_faults_and_disconnects(rig, requests):
    engines = [rig.engine(log=0, step=0.001) for _ in range(3)]
    gateway = rig.gateway(config_for(*engines, max_concurrency=8, timeouts=IMPATIENT))
    endings = asyncio.run(chaos(gateway, engines, requests, seed=1))
    assert {200, 400, 404, "left"} <= set(endings)
    eventually(lambda: gateway.metric("paceline_requests_total") == requests)
    assert endings[200] <= gateway.metric("paceline_requests_total", outcome="ok") <= endings[200] + endings["left"]
    assert gateway.metric("paceline_inflight_requests") == gateway.metric("paceline_queued_requests") == 0
    assert "Traceback" not in gateway.log.read_text()
