"""How Paceline's own commands call a server: the key that they show it, and the way that they connect."""

import functools
import os
import ssl
from typing import TypedDict

import httpx

from gateway.errors import ConfigError

DEFAULT_GATEWAY_URL = "http://127.0.0.1:4000"


class ConnectionOptions(TypedDict):
    trust_env: bool
    verify: ssl.SSLContext


def authorization() -> dict[str, str]:
    """The header for the key in PACELINE_API_KEY, if there is one. Raises ConfigError."""
    key = _key()
    if not key:
        return {}
    if not (key.isascii() and key.isprintable()):
        # An HTTP library would refuse the header too, but its error would quote the key.
        raise ConfigError("PACELINE_API_KEY goes into an HTTP header, so it must be printable ASCII on one line.")
    return {"authorization": f"Bearer {key}"}


def without_key(text: str) -> str:
    """A server's words, made safe to store and to show. Some servers quote the key in an error."""
    key = _key()
    return text.replace(key, "[key]") if key else text


def _key() -> str:
    return os.environ.get("PACELINE_API_KEY", "").strip()


@functools.cache
def direct_connection() -> ConnectionOptions:
    """Options for an httpx client that ignores the environment's proxies, which would otherwise receive the key.

    The authorities in SSL_CERT_FILE or SSL_CERT_DIR are still trusted.
    """
    return ConnectionOptions(trust_env=False, verify=httpx.create_ssl_context())
