"""HTTP to one engine, over a pool of connections."""

import asyncio
import errno
import functools
import os
import socket
import ssl
from collections.abc import Mapping
from typing import NamedTuple, TypeVar

import aiohappyeyeballs
import msgspec
from yarl import URL

from gateway.backends.failures import credentials_refused
from gateway.backends.http.connection import EngineConnection, IdleConnections
from gateway.backends.http.response import NoResponse, Response
from gateway.backends.own_trouble import own_trouble
from gateway.config.remote import HttpBackendConfig, Tls
from gateway.errors import (
    MAX_QUOTED_CHARS,
    BackendError,
    ConfigError,
    CredentialsRefused,
    HostSilent,
    OutOfResources,
    Unreachable,
)
from gateway.wire.json_text import MALFORMED
from gateway.wire.outbox import Outbox
from gateway.wire.secrets import mask
from gateway.wire.urls import is_ip_address

_STALE_S = 1  # If a kept connection ends this soon after a request, it is taken to have been closed before the request.
_NEXT_ADDRESS_S = 0.25  # RFC 8305 advises this wait before a host's next address is tried too.
_NO_ROUTE = (errno.EHOSTUNREACH, errno.ENETUNREACH)
_MAX_PAGE_BYTES = 16 * 2**20
_Shape = TypeVar("_Shape")


class ProbeAnswer(NamedTuple):
    """The whole response to a request of the gateway's own."""

    status: int
    body: bytes
    location: str | None = None  # A redirect points here.

    def decode(self, shape: type[_Shape]) -> _Shape | None:
        """None unless it is a 200 with JSON of that shape."""
        if self.status != 200:
            return None
        try:
            return msgspec.json.decode(self.body, type=shape, strict=False)
        except MALFORMED:
            return None


class Transport:
    """Opens as many connections as there are requests, and has no time limit but the one on connecting."""

    def __init__(self, config: HttpBackendConfig) -> None:
        self._origin = URL(config.url or "")
        self._tls = _tls_context(config.tls) if self._origin.scheme == "https" else None
        self._is_one_address = is_ip_address(self._origin.raw_host or "")
        self._secrets = config.secrets
        self._connect_s = config.timeouts.connect_s
        self._idle = IdleConnections()
        self._outbox = Outbox()
        headers = _common_headers(config, self._origin)
        self._json_type = headers.pop("content-type")
        self._common_headers = _header_lines(headers)

    @property
    def hang_ups(self) -> int:
        """How many idle connections the engine has closed, as it does when it stops."""
        return self._idle.hang_ups

    async def request(self, url: URL, body: bytes | None = None, headers: Mapping[str, str] | None = None) -> Response:
        """A POST if there is a body. `headers` must be printable ASCII. The caller releases the response.

        This is the only place below dispatch that sends a request twice. A server may close an idle connection just as
        we reuse it, and then it has not read the request. So if a kept connection ends at once, without a response, the
        request is sent once more on a new one. Dispatch does not see that, and counts one attempt.
        """
        head = self._head(url, body, headers or {})
        loop = asyncio.get_running_loop()
        sent_at = loop.time()
        try:
            if kept := self._idle.take(sent_at):
                try:
                    return await kept.request(head, body or b"")
                except NoResponse:
                    if loop.time() - sent_at > _STALE_S:
                        raise
            connection = await self._connect()
            return await connection.request(head, body or b"")
        except (OSError, UnicodeError) as error:
            raise own_trouble(error) or _unreachable(url, error) from None
        except NoResponse as error:
            raise _unreachable(url, error) from None

    async def ask(self, url: URL, body: bytes | None = None, headers: Mapping[str, str] | None = None) -> ProbeAnswer:
        """For a short exchange of the gateway's own. It is a POST if there is a body."""
        response = await self.request(url, body, headers)
        return ProbeAnswer(response.status, await response.receive_all(_MAX_PAGE_BYTES), response.redirects_to())

    async def get_if_up(self, url: URL) -> ProbeAnswer:
        """Raises on a status that shows that no request could be served."""
        answer = await self.ask(url)
        if answer.status in (401, 403):
            raise credentials_refused(answer.status) if self._secrets else _key_needed(answer.status)
        if answer.status in (502, 503, 504):
            raise BackendError(f"{url} answers {answer.status}: the engine is loading, or has failed.")
        return answer

    async def ask_optional(self, url: URL, body: bytes | None = None) -> ProbeAnswer:
        """For a route that an engine can do without: any failure reads as its absence."""
        try:
            return await self.ask(url, body)
        except OutOfResources:
            raise
        except BackendError:
            return ProbeAnswer(404, b"")

    async def get_json(self, url: URL, shape: type[_Shape]) -> _Shape | None:
        """None if the engine has no such route, or answers in another shape."""
        answer = await self.ask_optional(url)
        return answer.decode(shape)

    def redirected(self, url: URL, status: int, location: str) -> BackendError:
        shown = mask(location.partition("?")[0], self._secrets)[:MAX_QUOTED_CHARS]  # A login page's query is private.
        return BackendError(f"{url} redirects ({status}) to {shown!r}, and no redirect is followed: correct `url`.")

    def close(self) -> None:
        self._idle.abort_all()

    def _head(self, url: URL, body: bytes | None, headers: Mapping[str, str]) -> bytes:
        method = "GET" if body is None else "POST"
        length = "" if body is None else f"content-length: {len(body)}\r\n"
        content_type = "" if "content-type" in headers else f"content-type: {self._json_type}\r\n"
        request_line = f"{method} {url.raw_path_qs} HTTP/1.1\r\n"
        return f"{request_line}{self._common_headers}{_header_lines(headers)}{content_type}{length}\r\n".encode()

    async def _connect(self) -> EngineConnection:
        host = self._origin.raw_host
        port = self._origin.port
        assert host and port is not None
        loop = asyncio.get_running_loop()
        new_connection = functools.partial(EngineConnection, self._idle, self._outbox)
        async with asyncio.timeout(self._connect_s):
            if self._is_one_address:
                _, connection = await loop.create_connection(new_connection, host, port, ssl=self._tls)
                return connection
            # A name such as localhost may have an address that stays silent, and uvloop would only try them in turn.
            addresses = await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM)
            winner = await aiohappyeyeballs.start_connection(addresses, happy_eyeballs_delay=_NEXT_ADDRESS_S)
            _, connection = await loop.create_connection(
                new_connection, sock=winner, ssl=self._tls, server_hostname=host if self._tls else None
            )
        return connection


def _common_headers(config: HttpBackendConfig, origin: URL) -> dict[str, str]:
    headers = {
        "host": origin.host_port_subcomponent or "",
        "content-type": "application/json",
        "accept-encoding": "identity",
        "user-agent": "paceline",
    }
    if config.api_key:
        headers["authorization"] = f"Bearer {config.api_key.get_secret_value()}"
    for name, value in config.headers.items():
        headers[name] = value.get_secret_value()
    return headers


def _header_lines(headers: Mapping[str, str]) -> str:
    return "".join([f"{name}: {value}\r\n" for name, value in headers.items()])


def _tls_context(tls: Tls) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=tls.ca_file)
        if tls.cert_file:
            # Without a password, OpenSSL would ask on the terminal for that of an encrypted key.
            context.load_cert_chain(tls.cert_file, tls.key_file, password="")
    except OSError as error:
        files = ", ".join(str(file) for file in (tls.ca_file, tls.cert_file, tls.key_file) if file)
        raise ConfigError(f"tls: expected PEM certificates and their unencrypted key in {files}: {error}") from None
    if not tls.verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context


def _key_needed(status: int) -> CredentialsRefused:
    """`serve --backend` has no place for a key, since one key must not go to each of several engines."""
    return CredentialsRefused(
        f"The backend wants a key ({status}): give it an `api_key` in a config, which `paceline init URL` can write."
    )


def _unreachable(url: URL, error: Exception) -> Unreachable:
    message = f"No answer from {url}: {_cause(error)}."
    has_no_route = isinstance(error, OSError) and error.errno in _NO_ROUTE
    if has_no_route or isinstance(error, TimeoutError):
        return HostSilent(message)
    return Unreachable(message)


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
