"""SIGTERM: readiness turns off, whatever can still arrive is served, and the gateway exits 0."""

import contextlib
import json
import signal
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from testbed.servers import config_for, eventually
from tests.api.raw import Client


@pytest.fixture(scope="module")
def module_engine(module_rig):
    return module_rig.engine(step=0.005, log=0)


@pytest.fixture
def engine(module_engine):
    module_engine.set(fault="none")
    return module_engine


def terminate(gateway):
    gateway.process.terminate()
    eventually(lambda: gateway.get("/health/ready").json() == {"status": "draining"})


def port_is_closed(gateway):
    try:
        Client(gateway).close()
    except ConnectionError:
        return True
    return False


def is_ready(gateway):
    try:
        return gateway.get("/health/ready").is_success
    except httpx.TransportError:
        return False


def test_an_open_stream_outlasts_the_readiness_and_finishes(rig, engine):
    gateway = rig.gateway(config_for(engine) | {"server": {"grace_period_s": 600}})
    engine.set(fault="stall")
    with Client(gateway) as client:
        stream = client.chat(stream=True, max_tokens=10).reply()
        gateway.process.terminate()
        eventually(lambda: not is_ready(gateway))
        engine.set(fault="none")
        assert b" w9" in stream.read()
    assert gateway.process.wait(30) == 0


@pytest.mark.slow
def test_open_streams_finish_and_latecomers_are_served_and_told_to_leave(rig, engine):
    """The gateway takes new connections for 5 s of real time, and then keeps an idle one for 1 s."""
    gateway = rig.gateway(config_for(engine) | {"server": {"grace_period_s": 120}})
    with Client(gateway) as streaming, Client(gateway) as pooled:
        pooled.chat().reply().read()
        engine.set(fault="stall")  # after three tokens
        stream = streaming.chat(stream=True, max_tokens=10).reply()
        terminate(gateway)
        for client in (pooled, Client(gateway)):
            with client:
                reply = client.chat().reply()
                assert (reply.status, reply.headers["connection"]) == (200, "close")

        eventually(lambda: port_is_closed(gateway))
        engine.set(fault="none")
        assert b" w9" in stream.read()
        # This stream began with a promise of keep-alive, so its client may well send another request at once.
        assert json.load(streaming.chat().reply())["usage"]["completion_tokens"] == 2
    assert gateway.process.wait(30) == 0


@pytest.mark.slow
def test_under_steady_traffic_the_drain_ends_and_only_new_connections_are_refused(rig, engine):
    gateway = rig.gateway(config_for(engine) | {"server": {"grace_period_s": 120}})
    body = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 20, "stream": True}

    def send_until_refused():
        served = 0
        with httpx.Client(trust_env=False, timeout=60) as client, contextlib.suppress(httpx.ConnectError):
            while True:
                assert " w19" in client.post(gateway.url + "/v1/chat/completions", json=body).text
                served += 1
        return served

    with ThreadPoolExecutor(8) as pool:
        clients = [pool.submit(send_until_refused) for _ in range(8)]
        eventually(lambda: gateway.metric("paceline_requests_total") > 16)
        gateway.process.terminate()
        assert gateway.process.wait(60) == 0
        assert all(client.result() for client in clients)


@pytest.mark.parametrize(
    ("grace_period_s", "signals"), [(0.2, [signal.SIGTERM]), (600, [signal.SIGTERM, signal.SIGINT])]
)
def test_the_end_of_the_grace_period_or_a_second_signal_ends_streams_in_an_error(rig, engine, grace_period_s, signals):
    gateway = rig.gateway(config_for(engine) | {"server": {"grace_period_s": grace_period_s}})
    with Client(gateway) as client:
        stream = client.chat(stream=True, max_tokens=25_000).reply()
        for one in signals:
            gateway.process.send_signal(one)
        assert b'"code":"shutting_down"' in stream.read()
    assert gateway.process.wait(30) == 0
    assert "Traceback" not in gateway.log.read_text()


@pytest.mark.slow
def test_idle_connections_do_not_hold_it_up(rig, engine):
    gateway = rig.gateway(config_for(engine) | {"server": {"grace_period_s": 600}})
    with Client(gateway) as used, Client(gateway), Client(gateway) as unfinished:
        used.chat().reply().read()
        unfinished.sendall(b"POST /v1")
        gateway.process.terminate()
        assert gateway.process.wait(30) == 0
