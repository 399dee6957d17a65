"""Looks into a `url` under which there is no model list. Only `paceline check` does, as it asks outside that URL."""

from yarl import URL

from gateway.backends.http.listing import find_listing
from gateway.backends.http.transport import Transport
from gateway.errors import BackendError
from gateway.wire.urls import api_candidates


async def url_mistake(transport: Transport, chat_url: URL) -> str | None:
    """None for a server that has a chat route there, and only lacks the list."""
    answer = await transport.ask(chat_url, b"{}")  # An empty request is refused, so nothing is generated.
    if answer.status not in (404, 405):
        return None
    try:
        elsewhere = await find_listing(transport, [URL(api) for api in api_candidates(str(chat_url.origin()))])
    except BackendError:
        elsewhere = None
    fix = f"set `url` to {elsewhere.api}" if elsewhere else "set `url` to the engine's OpenAI base"
    return f"Nothing is served at {chat_url}: {fix}."
