"""How bytes leave for a client, and how the gateway learns that it has gone."""

import asyncio
import socket
from unittest.mock import Mock, call

import pytest
from uvicorn.protocols.http.flow_control import FlowControl

from gateway.api import responder
from gateway.api.formats.base import Format
from gateway.api.link import ClientLink
from testbed.servers import config_for
from tests.api.raw import Client, chat_body, head


@pytest.fixture(scope="module")
def gateway(module_rig):
    return module_rig.gateway(config_for(module_rig.engine(log=0, step=0.01)))


def read_to_end(client):
    return b"".join(iter(lambda: client.recv(2**16), b""))


async def test_a_quiet_stream_gets_signs_of_life_unless_its_client_is_behind(monkeypatch):
    async def send(message):
        pass

    monkeypatch.setattr(responder, "KEEP_ALIVE_S", 0.001)
    client = Mock()
    flow = FlowControl(client)
    stream = responder.Responder(send, ClientLink(client, flow), "id", Format())
    assert not stream.write(b"first")
    await stream.flush()
    while client.write.call_count < 3:
        await asyncio.sleep(0.001)
    assert client.write.mock_calls[:3] == [call(b"5\r\nfirst\r\n"), *[call(b"e\r\n: keep-alive\n\n\r\n")] * 2]

    client.reset_mock()
    flow.pause_writing()
    await asyncio.sleep(0.01)
    stream.stop_keep_alive()
    assert not client.write.called


def test_watching_a_client_resumes_the_reading_that_its_large_body_paused():
    client = Mock()
    flow = FlowControl(client)
    flow.pause_reading()
    link = ClientLink(client, flow)
    on_lost = Mock()
    link.watch(on_lost)
    assert client.resume_reading.called
    link.lost()
    on_lost.assert_called_once()


async def test_a_client_that_left_before_it_was_watched_is_reported_afterwards():
    link = ClientLink(Mock(), Mock())
    link.lost()
    on_lost = Mock()
    link.watch(on_lost)
    assert not on_lost.called
    await asyncio.sleep(0)
    on_lost.assert_called_once()


def test_pipelined_requests_are_answered_in_order(gateway):
    streamed = chat_body(stream=True)
    plain = chat_body()
    with Client(gateway) as client:
        client.sendall(head(len(streamed)) + streamed + head(len(plain), "connection: close") + plain)
        _, first, second = read_to_end(client).split(b"HTTP/1.1 200 OK")
    assert first.endswith(b"data: [DONE]\n\n\r\n0\r\n\r\n")
    assert b'"usage"' in second


def test_a_client_that_stops_sending_still_gets_a_refusal_that_was_ready(gateway):
    with Client(gateway) as client:
        client.chat(model="typo").shutdown(socket.SHUT_WR)
        assert client.reply().status == 404
