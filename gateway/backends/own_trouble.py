"""Tells an engine that cannot be reached from a gateway that cannot open a connection."""

import errno
import os
import socket

from gateway.errors import OutOfResources

_EXHAUSTED = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)


def own_trouble(connect_error: BaseException) -> OutOfResources | None:
    """Resolvers and libraries hide the cause of a failed connection, so it also tries to open a socket itself."""
    number = connect_error.errno if isinstance(connect_error, OSError) else None
    if number not in _EXHAUSTED:
        number = _error_opening_a_socket()
    if number is None or number not in _EXHAUSTED:
        return None
    return OutOfResources(f"The gateway cannot open a connection: {os.strerror(number).lower()}.")


def _error_opening_a_socket() -> int | None:
    try:
        socket.socket().close()
    except OSError as error:
        return error.errno
    return None
