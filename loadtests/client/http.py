"""How the load tests call a server outside the timed requests: its address, its key and the HTTP client."""

import logging

import httpx

from gateway.errors import ConfigError
from gateway.wire import caller
from gateway.wire.urls import BaseUrls, InvalidUrl, UrlWithSecrets, base_urls
from loadtests.errors import UsageError

KEY_REFUSED = (401, 403)

logging.getLogger("httpx").setLevel(logging.WARNING)  # Under Locust, it would print every call.
http = httpx.Client(timeout=10, limits=httpx.Limits(max_keepalive_connections=0), **caller.direct_connection())


def authorization() -> dict[str, str]:
    """The header that carries PACELINE_API_KEY, if that is set. A key that cannot be sent is bad usage."""
    try:
        return caller.authorization()
    except ConfigError as error:
        raise UsageError(str(error)) from None


def server_urls(url: str) -> BaseUrls:
    """Reads an address that a user gave."""
    try:
        return base_urls(url)
    except UrlWithSecrets:
        raise UsageError("A URL may hold no password or query; put a key in PACELINE_API_KEY.") from None
    except InvalidUrl as error:
        may_hold_a_secret = "@" in url or "?" in url
        shown = "The address" if may_hold_a_secret else f"`{url}`"
        raise UsageError(f"{shown} is not an http or https URL: {error}.") from None
