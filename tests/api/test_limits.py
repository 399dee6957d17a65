"""Requests that are too large, too deep or too slow, and clients that do not read."""

import contextlib
import json
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from gateway.api.body import MAX_DEPTH, MAX_VALUES
from testbed.servers import config_for, eventually
from tests.api.raw import Client, chat_body, head

MIB = 2**20
LONG_REPLY = [{"content": "~" * 2**16}] * 640  # more than the sockets' buffers hold
PATHS = ["/v1/chat/completions", "/v1/responses", "/v1/messages", "/v1/messages/count_tokens"]


@pytest.fixture(scope="module")
def engine(module_rig):
    return module_rig.engine(log=0, step=0.01)


@pytest.fixture(scope="module")
def gateway(module_rig, engine):
    limits = {"max_body_bytes": 8 * MIB, "max_buffered_bytes": 10 * MIB}
    return module_rig.gateway(config_for(engine) | {"server": {"limits": limits}})


@pytest.fixture(scope="module")
def impatient(module_rig, module_script):
    """A sound request never races these limits here, because each is small enough to arrive in one read."""
    limits = {"receive_timeout_s": 0.2, "send_timeout_s": 0.2}
    return module_rig.gateway(config_for(module_script, kind="openai") | {"server": {"limits": limits}})


@pytest.mark.parametrize("path", PATHS)
def test_a_declared_size_past_the_limit_is_refused_before_any_of_it_is_sent(gateway, path):
    with Client(gateway) as client:
        client.sendall(head(2**40, path=path))
        reply = client.reply()
        assert reply.status == 413
        assert "max_body_bytes" in json.load(reply)["error"]["message"]


def test_a_chunked_body_is_refused_once_it_passes_the_limit(gateway):
    with Client(gateway) as client:
        client.sendall(head(None) + b"%x\r\n%b\r\n" % (MIB, b" " * MIB) * 9)
        assert client.reply().status == 413


@pytest.mark.parametrize("connection", ["keep-alive", "close"])
def test_a_client_that_reads_only_after_sending_everything_still_gets_its_refusal(gateway, connection):
    with Client(gateway) as client:
        assert client.chat(f"connection: {connection}", padding="x" * 20 * MIB).reply().status == 413


@pytest.mark.parametrize(("depth", "status"), [(MAX_DEPTH, 200), (MAX_DEPTH + 1, 400), (900, 400), (100_000, 400)])
def test_nesting(gateway, depth, status):
    body = chat_body(extra=None).replace(b"null", b"[" * (depth - 1) + b"]" * (depth - 1))
    assert gateway.post(PATHS[0], content=body).status_code == status


def test_brackets_in_text_are_not_nesting(gateway):
    assert gateway.chat("[{" * 5000).status_code == 200


def test_a_small_body_that_would_be_huge_once_decoded_is_refused(gateway):
    body = chat_body(extra=None).replace(b"null", b"[%b0]" % (b"{}," * MAX_VALUES))
    assert gateway.post(PATHS[0], content=body).status_code == 413


def test_a_full_buffer_refuses_large_requests_until_there_is_room(gateway):
    def large():
        return gateway.chat(padding="x" * 4 * MIB)

    with Client(gateway) as holder:
        holder.chat(stream=True, max_tokens=20_000, padding="x" * 7 * MIB).reply()
        refused = large()
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
        assert gateway.chat().status_code == 200
    eventually(lambda: large().status_code == 200)
    assert [large().status_code for _ in range(3)] == [200] * 3


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_a_flood_of_large_requests_fits_under_a_memory_cap(gateway):
    def status(number):
        with Client(gateway) as client:  # it leaves mid-stream, or is refused
            client.sendall(head(len(body := bodies[number % 2])) + body)
            return client.reply().status

    bodies = [chat_body(model=model, stream=True, max_tokens=1000, padding="x" * 7 * MIB) for model in ("m", "typo")]
    process = psutil.Process(gateway.process.pid)
    soft, hard = process.rlimit(psutil.RLIMIT_AS)
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + 100 * MIB, hard))
    try:
        with ThreadPoolExecutor(24) as pool:
            assert {429} <= set(pool.map(status, range(48))) <= {200, 404, 429}
        for number in range(24):
            assert eventually(lambda number=number: {status(number)} - {429}) <= {200, 404}
    finally:
        process.rlimit(psutil.RLIMIT_AS, (soft, hard))


def test_a_request_that_does_not_arrive_in_time_gets_408_and_loses_its_connection(impatient):
    beginnings = [b"POST /v1/chat/completions HTTP/1.1\r\nhost:", head(100), head(100) + b'{"model"']
    with contextlib.ExitStack() as stack:
        clients = {sent: stack.enter_context(Client(impatient)) for sent in beginnings}
        for sent, client in clients.items():
            client.sendall(sent)
        for sent, client in clients.items():
            reply = client.reply()
            assert reply.status == 408, sent
            assert "0.2 s" in json.load(reply)["error"]["message"], sent
            assert client.recv(1) == b"", sent


@pytest.mark.parametrize(
    ("sent", "status"),
    [(b"GET / HTTP/1.1\r\ncookie: " + b"x" * 70_000, 431), (b"hello\r\n\r\n", 400)],
    ids=["endless head", "not HTTP"],
)
def test_what_is_not_a_request_is_refused(gateway, sent, status):
    with Client(gateway) as client:
        client.sendall(sent)
        reply = client.reply()
        assert (reply.status, json.load(reply)["error"]["type"]) == (status, "invalid_request_error")


def test_an_offer_of_http2_is_declined_and_the_request_served(gateway):
    with Client(gateway) as client:
        for _ in range(2):
            reply = client.chat("connection: Upgrade, HTTP2-Settings", "upgrade: h2c", "http2-settings: AA").reply()
            assert json.load(reply)["usage"]["completion_tokens"] == 2


def test_a_client_that_pauses_holds_back_only_its_own_stream_and_then_gets_all_of_it(scripted_gateway, script):
    script.say(*LONG_REPLY)
    with Client(scripted_gateway) as client:
        reply = client.chat(stream=True).reply()
        assert scripted_gateway.chat(stream=True).text.count("~") == 40 * MIB
        # The first is still open, so it has not been read ahead into memory.
        eventually(lambda: scripted_gateway.metric("paceline_inflight_requests") == 1)
        assert reply.read().count(b"~") == 40 * MIB


@pytest.mark.parametrize(("stream", "connection"), [(True, "keep-alive"), (False, "close")])
def test_a_client_that_never_reads_is_dropped(impatient, script, stream, connection):
    def is_connected():
        return any(one.raddr == client.getsockname() for one in psutil.Process(impatient.process.pid).net_connections())

    script.say(*LONG_REPLY)
    with Client(impatient) as client:
        assert client.chat(f"connection: {connection}", stream=stream).reply().status == 200
        eventually(lambda: not is_connected())
    eventually(lambda: impatient.metric("paceline_inflight_requests") == 0)
