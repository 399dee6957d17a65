import asyncio
from unittest.mock import Mock, call

from gateway.wire.outbox import HoldingTransport, Outbox


def open_socket():
    return Mock(is_closing=lambda: False)


async def test_the_writes_of_one_turn_leave_in_the_next_as_one_for_each_socket():
    outbox = Outbox()
    sockets = [open_socket(), open_socket()]
    transports = [HoldingTransport(one, outbox) for one in sockets]
    for turn in (b"1", b"2"):
        for transport in transports:
            transport.write(b"head")
            transport.write(turn)
        await asyncio.sleep(0)
    assert [one.mock_calls for one in sockets] == [[call.write(b"head1"), call.write(b"head2")]] * 2


async def test_nothing_is_held_past_a_close_or_in_bulk():
    peer = open_socket()
    transport = HoldingTransport(peer, Outbox())
    transport.write(b"head")
    transport.write(bytes(2**20))
    transport.write(b"last")
    transport.close()
    assert peer.mock_calls == [call.write(b"head"), call.write(bytes(2**20)), call.write(b"last"), call.close()]
