"""How the load tests address a server, and the key that they show it."""

import logging
import os

import httpx

from loadtests.errors import UsageError

logging.getLogger("httpx").setLevel(logging.WARNING)  # Locust would print every probe
http = httpx.Client(timeout=10, trust_env=False, limits=httpx.Limits(max_keepalive_connections=0))


def authorization() -> dict[str, str]:
    key = os.environ.get("PACELINE_API_KEY", "").strip()
    return {"authorization": f"Bearer {key}"} if key else {}


def root_url(url: str) -> str:
    """With a scheme, and without a closing /v1."""
    try:
        parsed = httpx.URL(url if "://" in url else f"http://{url}")
    except httpx.InvalidURL as error:
        raise UsageError(f"`{url}` is not a URL: {error}.") from None
    if parsed.userinfo or parsed.query:
        raise UsageError(f"The URL of {parsed.host} may hold no password or query; put a key in PACELINE_API_KEY.")
    if parsed.scheme not in ("http", "https") or not parsed.host or (parsed.port or 0) > 65535:
        raise UsageError(f"`{url}` is not an http or https URL.")
    return str(parsed).rstrip("/").removesuffix("/chat/completions").removesuffix("/v1")
