"""A stream goes from the connection's callback to its sink, and the task runs only when it is needed."""

import asyncio
from unittest.mock import Mock

import pytest

from gateway.backends.base import Collector
from gateway.backends.http.events import EventStream
from gateway.backends.http.response import Response
from gateway.errors import BackendError
from gateway.wire.sse import EventParser


class Stream:
    def __init__(self, sink):
        self.socket = Mock()
        self.response = Response(self.socket, asyncio.get_running_loop())
        self.task = asyncio.ensure_future(EventStream(self.response, sink, EventParser()).relay())

    def arrive(self, *documents):
        self.response.add_body(b"".join(b"data: %b\n\n" % document for document in documents))
        self.response.notify_reader()


async def started(sink):
    stream = Stream(sink)
    await asyncio.sleep(0)
    return stream


async def test_chunks_reach_the_sink_at_once_and_none_follows_an_error():
    sink = Collector()
    stream = await started(sink)
    stream.arrive(b"1")
    assert sink.documents == [b"1"]
    stream.arrive(b"2", b'{"error": "no"}', b"3")
    stream.arrive(b"4")
    assert await stream.task == b'{"error": "no"}'
    assert sink.documents == [b"1", b"2"]
    assert stream.socket.abort.called


async def test_a_full_sink_gets_nothing_until_it_has_drained():
    drained = asyncio.Event()
    sink = Mock(take=Mock(return_value=False), drain=drained.wait)
    stream = await started(sink)
    for document in (b"1", b"2", b"3", b"[DONE]"):
        stream.arrive(document)
        await asyncio.sleep(0)
    assert sink.take.call_count == 1
    drained.set()
    assert await stream.task is None
    assert [taken.args for taken in sink.take.mock_calls] == [([b"1"],), ([b"2", b"3"],)]


async def test_what_the_sink_raises_reaches_the_task():
    stream = await started(Mock(take=Mock(side_effect=BackendError("garbled"))))
    stream.arrive(b"1")
    with pytest.raises(BackendError, match="garbled"):
        await stream.task
    assert stream.socket.abort.called


async def test_nothing_reaches_the_sink_once_the_task_is_cancelled():
    sink = Collector()
    stream = await started(sink)
    stream.task.cancel()
    stream.arrive(b"1")
    with pytest.raises(asyncio.CancelledError):
        await stream.task
    assert not sink.documents
