"""HTTP to one engine: its pool of connections, its credentials and its TLS."""

import asyncio
import contextlib
import errno
import os
import socket
import ssl
from collections.abc import Mapping
from typing import TypeVar

import msgspec
from yarl import URL

from gateway.backends.http.connection import Connection, NoResponse, Response
from gateway.config.remote import HttpBackendConfig, Tls
from gateway.errors import BackendError, ConfigError, HostSilent, Unreachable
from gateway.wire.json_text import MALFORMED

_IDLE_S = 3  # engines close idle connections after 5 s
_STALE_S = 1  # a kept connection that ends this soon after a request had been closed already: send it on a new one
_NO_ROUTE = (errno.EHOSTUNREACH, errno.ENETUNREACH)
_MAX_PAGE_BYTES = 16 * 2**20  # of a probe's answer
_Shape = TypeVar("_Shape")


class Transport:
    """Opens as many connections as there are requests, and has no time limit but the one on connecting."""

    def __init__(self, config: HttpBackendConfig) -> None:
        self._origin = URL(config.url or "")
        self._tls = _tls_context(config.tls) if self._origin.scheme == "https" else None
        self._connect_s = config.timeouts.connect_s
        self._idle: dict[Connection, float] = {}  # oldest first
        headers = {
            "host": self._origin.host_port_subcomponent or "",
            "content-type": "application/json",
            "accept-encoding": "identity",
            "user-agent": "paceline",
        }
        if config.api_key:
            headers["authorization"] = f"Bearer {config.api_key.get_secret_value()}"
        self._headers = _lines(headers | {name: value.get_secret_value() for name, value in config.headers.items()})

    async def request(self, url: URL, body: bytes | None = None, headers: Mapping[str, str] | None = None) -> Response:
        """A POST if there is a body. `headers` must be printable ASCII. The caller releases the response."""
        method, length = ("GET", "") if body is None else ("POST", f"content-length: {len(body)}\r\n")
        head = f"{method} {url.raw_path_qs} HTTP/1.1\r\n{self._headers}{_lines(headers or {})}{length}\r\n".encode()
        try:
            if kept := self._take_idle():
                sent_at = kept.loop.time()
                try:
                    return await kept.request(head, body or b"")
                except NoResponse:
                    if kept.loop.time() - sent_at > _STALE_S:
                        raise
            return await (await self._connect()).request(head, body or b"")
        except (OSError, UnicodeError, NoResponse) as error:
            silent = isinstance(error, TimeoutError) or getattr(error, "errno", None) in _NO_ROUTE
            raise (HostSilent if silent else Unreachable)(f"No answer from {url}: {_cause(error)}.") from None

    async def get(self, url: URL) -> tuple[int, bytes]:
        response = await self.request(url)
        return response.status, await response.receive_all(_MAX_PAGE_BYTES)

    async def get_optional(self, url: URL) -> tuple[int, bytes]:
        """For a route that an engine can do without: any failure reads as its absence."""
        try:
            return await self.get(url)
        except BackendError:
            return 404, b""

    async def get_json(self, url: URL, shape: type[_Shape]) -> _Shape | None:
        """None if the engine has no such route, or answers in another shape."""
        return decode_as(shape, *await self.get_optional(url))

    async def close(self) -> None:
        for connection in list(self._idle):
            connection.transport.abort()

    def _take_idle(self) -> Connection | None:
        idle = self._idle
        while idle:
            oldest = next(iter(idle))
            if oldest.loop.time() - idle[oldest] < _IDLE_S:
                return idle.popitem()[0]
            del idle[oldest]
            oldest.transport.close()
        return None

    async def _connect(self) -> Connection:
        host, port = self._origin.raw_host, self._origin.port
        assert host and port is not None
        async with asyncio.timeout(self._connect_s):
            connecting = asyncio.get_running_loop().create_connection
            _, connection = await connecting(lambda: Connection(self._idle), host, port, ssl=self._tls)
        return connection


def _lines(headers: Mapping[str, str]) -> str:
    return "".join([f"{name}: {value}\r\n" for name, value in headers.items()])


def decode_as(shape: type[_Shape], status: int, body: bytes) -> _Shape | None:
    with contextlib.suppress(*MALFORMED):
        return msgspec.json.decode(body, type=shape, strict=False) if status == 200 else None
    return None


def _tls_context(tls: Tls) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=tls.ca_file)
        if tls.cert_file:
            context.load_cert_chain(tls.cert_file, tls.key_file, password="")  # or OpenSSL asks on the terminal
    except OSError as error:
        files = ", ".join(str(file) for file in (tls.ca_file, tls.cert_file, tls.key_file) if file)
        raise ConfigError(f"tls: expected PEM certificates and their unencrypted key in {files}: {error}") from None
    if not tls.verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _cause(error: Exception) -> str:
    match error:
        case TimeoutError():
            return "no connection within `timeouts.connect_s`"
        case ssl.SSLCertVerificationError():
            return "its certificate is not trusted (see `tls.ca_file`)"
        case ssl.SSLError():
            return "the TLS handshake failed"
        case socket.gaierror() | UnicodeError():
            return "the host name is unknown"
        case NoResponse():
            return str(error)
        case OSError(errno=int(number)):
            return os.strerror(number).lower()
    return "the connection failed"
