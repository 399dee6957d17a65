"""The HTTP client, against a server that writes exactly the bytes it is given."""

import asyncio
import contextlib
import itertools
import socket
from unittest.mock import Mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from yarl import URL

from gateway.backends.http.connection import IdleConnections
from gateway.backends.http.transport import Transport
from gateway.config.remote import HttpBackendConfig
from gateway.errors import HostSilent, Unreachable

SIZED = b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhe\r\n3;x=y\r\nllo\r\n0\r\n\r\n"
UNTIL_CLOSE = b"HTTP/1.0 200 OK\r\n\r\nhello"
CLOSING = b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 5\r\n\r\nhello"
AFTER_INTERIM = b"HTTP/1.1 103 Early Hints\r\nLink: x\r\n\r\n" + SIZED


def transport_to(url, connect_s=600):
    return Transport(HttpBackendConfig(kind="openai", url=str(url), timeouts={"connect_s": connect_s}))


@contextlib.asynccontextmanager
async def server(*pieces, close=False):
    """Answers each request with `pieces`. Yields a transport, the URL and the connections that it has accepted."""
    connections = []

    async def answer(reader, writer):
        connections.append(writer)
        with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError), contextlib.closing(writer):
            while await reader.readuntil(b"\r\n\r\n"):
                for piece in pieces:
                    writer.write(piece)
                    await writer.drain()
                    await asyncio.sleep(0.001)
                if close:
                    return

    listener = await asyncio.start_server(answer, "127.0.0.1", 0)
    url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
    transport = transport_to(url)
    with contextlib.closing(listener):
        yield transport, URL(url) / "x", connections
        transport.close()


@settings(max_examples=60)
@given(st.sampled_from([SIZED, CHUNKED, UNTIL_CLOSE, CLOSING, AFTER_INTERIM]), st.lists(st.integers(0, 80), max_size=4))
def test_every_framing_reads_the_same_however_it_is_divided(response, cuts):
    async def run():
        bounds = [0, *sorted(cuts), len(response)]
        pieces = [response[start:end] for start, end in itertools.pairwise(bounds)]
        close = response in (UNTIL_CLOSE, CLOSING)
        async with server(*pieces, close=close) as (transport, url, connections):
            assert [await transport.ask(url) for _ in range(2)] == [(200, b"hello", None)] * 2
            assert len(connections) == (2 if close else 1)

    asyncio.run(run())


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (SIZED[:-1], "broke during the reply"),
        (CHUNKED[:-5], "broke during the reply"),
        (CHUNKED.replace(b"3;x=y", b"zz"), "broke during the reply"),
        (SIZED[:20], "it closed the connection"),
        (b"SSH-2.0-OpenSSH\r\n", "it does not speak HTTP"),
        (b"HTTP/1.1 200 OK\r\nx: " + b"y" * 200_000, "it does not speak HTTP"),
    ],
    ids=["short body", "no last chunk", "bad chunk", "short head", "not HTTP", "endless head"],
)
async def test_a_broken_response_is_never_taken_for_a_whole_one(response, cause):
    async with server(response, close=True) as (transport, url, _):
        with pytest.raises(Unreachable, match=cause):
            await transport.ask(url)


async def test_bytes_after_a_response_never_become_the_next_one():
    async with server(SIZED + SIZED.replace(b"hello", b"stale")) as (transport, url, connections):
        assert [await transport.ask(url) for _ in range(2)] == [(200, b"hello", None)] * 2
        assert len(connections) == 2


async def test_a_response_that_is_not_read_holds_the_server_back_and_then_arrives_whole():
    size = 64 * 2**20
    async with server(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n" % size, bytes(size)) as (
        transport,
        url,
        connections,
    ):
        response = await transport.request(url)
        while response._socket.is_reading():
            await asyncio.sleep(0.001)
        assert connections[0].transport.get_write_buffer_size() > size / 2
        assert len(await response.receive_all()) == size


async def test_an_unfinished_response_closes_its_connection_when_released():
    async with server(SIZED[:-1]) as (transport, url, connections):
        (await transport.request(url)).release()
        await asyncio.wait_for(connections[0].wait_closed(), 30)


def test_the_newest_idle_connection_is_taken_and_none_is_kept_for_the_5_s_that_engines_allow(monkeypatch):
    monkeypatch.undo()  # the real limit, on a clock of the test's own
    idle = IdleConnections()
    oldest, older, newest = Mock(), Mock(), Mock()
    idle.add(oldest, now=0)
    idle.add(older, now=3)
    idle.add(newest, now=4)
    assert idle.take(now=4) is newest
    assert [one.close.called for one in (oldest, older, newest)] == [True, False, False]
    assert idle.take(now=7) is None


async def test_a_host_that_answers_no_connection_is_told_from_one_that_refuses():
    """A listener with a full backlog is as silent as a host without power."""
    with socket.create_server(("127.0.0.1", 0), backlog=0) as listener:
        url = URL(f"http://127.0.0.1:{listener.getsockname()[1]}")
        with socket.create_connection(listener.getsockname()), pytest.raises(HostSilent):
            await transport_to(url, connect_s=0.05).ask(url)
    with pytest.raises(Unreachable, match="refused") as refused:
        await transport_to(url).ask(url)
    assert not isinstance(refused.value, HostSilent)
