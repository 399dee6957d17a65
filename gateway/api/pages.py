"""Keeps other sites' web pages away from a gateway that has no keys, which they could reach through a browser.

A page can call the gateway in two ways.

* By the gateway's own address. The browser then says in `Origin` or `Sec-Fetch-Site` that the page is another's.
* By the page's own host name, which its owner has pointed at the gateway (DNS rebinding). The browser then takes the
  gateway for the page's own origin, and only `Host` gives it away. This cannot be done over HTTPS.
"""

import ipaddress
from collections.abc import Collection

from gateway.api.headers import Headers
from gateway.errors import MAX_QUOTED_CHARS, ClientError
from gateway.wire.urls import is_ip_address

_PRIVATE_DOMAINS = (".localhost", ".local", ".internal", ".lan", ".home.arpa")  # Nobody can register a name in these.
_PROXY_HEADERS = (b"forwarded", b"via", b"x-forwarded-for", b"x-forwarded-host", b"x-forwarded-proto", b"x-real-ip")
_ELSEWHERE = (b"cross-site", b"same-site")
_REMEDY = "Set `server.api_keys`, or list its origin in `server.cors_origins`."


class Pages:
    def __init__(self, cors_origins: Collection[str]) -> None:
        self._listed = set(cors_origins)
        self._listed_hosts = {_host_name(origin.partition("://")[2]) for origin in cors_origins if origin != "*"}

    def check(self, headers: Headers) -> None:
        """Lets through programs, the gateway's own pages, and the pages of `cors_origins`. Raises ClientError."""
        origin = _web_origin(headers)
        if "*" in self._listed or origin in self._listed:
            return
        if origin and not self._is_own(origin, headers):
            raise _refusal(f"A web page from {origin[:MAX_QUOTED_CHARS]} may not use this gateway. {_REMEDY}")
        if not origin and _may_be_page_without_tls(headers):
            self._check_host(headers)

    def check_direct_call(self, headers: Headers, local_address: str) -> None:
        """Over loopback, a public host name comes only from a proxy or from rebinding, whatever the client is."""
        is_proxied = any(name in headers for name in _PROXY_HEADERS)
        if ipaddress.ip_address(local_address).is_loopback and not is_proxied and "*" not in self._listed:
            self._check_host(headers)

    def is_from_elsewhere(self, headers: Headers) -> bool:
        """Whether a page of another origin sent the request, listed or not."""
        if origin := _web_origin(headers):
            return not self._is_own(origin, headers)
        return headers.get(b"sec-fetch-site") in _ELSEWHERE

    def _is_own(self, origin: str, headers: Headers) -> bool:
        """A proxy may have changed `Host`, so the browser's own word counts too."""
        scheme, _, authority = origin.partition("://")
        is_same = authority == _text(headers, b"host") or headers.get(b"sec-fetch-site") == b"same-origin"
        return is_same and bool(authority) and (scheme == "https" or self._is_trusted(_host_name(authority)))

    def _check_host(self, headers: Headers) -> None:
        name = _host_name(_text(headers, b"host"))
        if not self._is_trusted(name):
            raise _refusal(f"This gateway does not know itself by the name {name[:MAX_QUOTED_CHARS]}. {_REMEDY}")

    def _is_trusted(self, name: str) -> bool:
        """Whether no stranger can point this name at the gateway. A name with no dot is local, as in Compose."""
        return "." not in name or name.endswith(_PRIVATE_DOMAINS) or name in self._listed_hosts or is_ip_address(name)


def _web_origin(headers: Headers) -> str | None:
    """Extensions and desktop apps send origins of other schemes. A sandboxed page or a local file sends `null`."""
    origin = _text(headers, b"origin")
    return origin if origin == "null" or origin.startswith(("http://", "https://")) else None


def _may_be_page_without_tls(headers: Headers) -> bool:
    """A page can neither remove `Accept-Language` nor add `Sec-Fetch-Mode`, which goes to no plain public host."""
    is_browser = b"accept-language" in headers or headers.get(b"user-agent", b"").startswith(b"Mozilla/")
    return is_browser and b"sec-fetch-mode" not in headers


def _text(headers: Headers, name: bytes) -> str:
    return headers.get(name, b"").decode("latin-1").strip().lower()


def _host_name(authority: str) -> str:
    if authority.startswith("["):
        return authority[1:].partition("]")[0]
    return authority.partition(":")[0].removesuffix(".")


def _refusal(message: str) -> ClientError:
    return ClientError(message, status=403, code="origin_not_allowed")
