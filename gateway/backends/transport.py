"""HTTP to one engine. The only module that knows aiohttp."""

import asyncio
import contextlib
import os
import ssl
import weakref
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self, TypeVar

import aiohttp
import msgspec
from aiohttp.connector import Connection
from yarl import URL

from gateway.config.remote import HttpBackendConfig, Tls
from gateway.errors import BackendError, ConfigError, Unreachable
from gateway.wire.assemble import MAX_REPLY_BYTES
from gateway.wire.request import MALFORMED

_IDLE_S = 3  # engines close idle connections after 5 s
_LAST_BYTES_S = 0.05
_MAX_PAGE_BYTES = 16 * 2**20  # of a probe's answer
_NO_ANSWER = (aiohttp.ClientError, OSError)
_Shape = TypeVar("_Shape")


class _StaleConnection(aiohttp.ClientConnectionError):
    """A kept connection turned out to be closed."""


class Response(aiohttp.ClientResponse):
    _used_connections: weakref.WeakSet[Any] = weakref.WeakSet()

    async def start(self, connection: Connection) -> Self:
        reused = connection.protocol in self._used_connections
        self._used_connections.add(connection.protocol)
        try:
            await super().start(connection)
        except aiohttp.ClientConnectionError as error:
            if reused:
                raise _StaleConnection from error
            raise
        return self

    async def receive(self) -> bytes:
        """Whatever has arrived; empty at the end."""
        try:
            return await self.content.readany()
        except (*_NO_ANSWER, aiohttp.http.HttpProcessingError):
            raise Unreachable("The backend's connection broke during the reply.") from None

    async def receive_all(self, limit_bytes: int = MAX_REPLY_BYTES) -> bytes:
        """Reads the body and releases the response."""
        pieces, size = [], 0
        try:
            while piece := await self.receive():
                pieces.append(piece)
                size += len(piece)
                if size > limit_bytes:
                    raise BackendError(f"The backend sent a reply of more than {limit_bytes >> 20} MiB.")
        finally:
            self.release()
        return b"".join(pieces)

    async def finish(self) -> None:
        """Gives the body's last bytes a moment to come, so that the connection can be used again."""
        if not self.content.at_eof():
            with contextlib.suppress(TimeoutError, Unreachable):
                async with asyncio.timeout(_LAST_BYTES_S):
                    await self.receive()


class Transport:
    """Opens as many connections as there are requests, and has no time limit but the one on connecting."""

    def __init__(self, config: HttpBackendConfig) -> None:
        self._tls = _tls_context(config.tls)
        self._timeout = aiohttp.ClientTimeout(connect=config.timeouts.connect_s)
        self._headers = {"content-type": "application/json", "accept-encoding": "identity", "user-agent": "paceline"}
        if config.api_key:
            self._headers["authorization"] = f"Bearer {config.api_key.get_secret_value()}"
        self._headers |= {name: value.get_secret_value() for name, value in config.headers.items()}
        self._sessions = contextlib.AsyncExitStack()

    async def request(self, url: URL, body: bytes | None = None, headers: Mapping[str, str] | None = None) -> Response:
        """A POST if there is a body. The caller releases the response, which closes it if it is unfinished."""
        method = "GET" if body is None else "POST"
        try:
            try:
                response = await self._pooled.request(method, url, data=body, headers=headers, allow_redirects=False)
            except _StaleConnection:
                response = await self._fresh.request(method, url, data=body, headers=headers, allow_redirects=False)
        except _NO_ANSWER as error:
            raise Unreachable(f"No answer from {url}: {_cause(error)}.") from None
        assert isinstance(response, Response)
        return response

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
        await self._sessions.aclose()

    @cached_property
    def _pooled(self) -> aiohttp.ClientSession:
        return self._session(keepalive_timeout=_IDLE_S)

    @cached_property
    def _fresh(self) -> aiohttp.ClientSession:
        return self._session(force_close=True)

    def _session(self, **pooling: Any) -> aiohttp.ClientSession:
        session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=self._tls, **pooling),
            headers=self._headers,
            timeout=self._timeout,
            cookie_jar=aiohttp.DummyCookieJar(),
            response_class=Response,
        )
        self._sessions.push_async_callback(session.close)
        return session


def decode_as(shape: type[_Shape], status: int, body: bytes) -> _Shape | None:
    with contextlib.suppress(*MALFORMED):
        return msgspec.json.decode(body, type=shape, strict=False) if status == 200 else None
    return None


def _tls_context(tls: Tls) -> ssl.SSLContext | bool:
    if not (tls.ca_file or tls.cert_file):
        return tls.verify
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
        case aiohttp.ClientConnectorCertificateError():
            return "its certificate is not trusted (see `tls.ca_file`)"
        case aiohttp.ClientSSLError():
            return "the TLS handshake failed"
        case aiohttp.ClientConnectorDNSError():
            return "the host name is unknown"
        case aiohttp.ClientResponseError():
            return "it does not speak HTTP"
        case OSError(errno=int(number)):
            return os.strerror(number).lower()
    return "it closed the connection"
