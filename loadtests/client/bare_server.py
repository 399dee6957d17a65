"""Finds out how to measure an OpenAI-style server that has no gateway in front of it."""

import httpx

from gateway.wire.gauges import ANY_ENGINE
from gateway.wire.urls import BaseUrls
from loadtests.client.http import KEY_REFUSED, authorization, http, server_urls
from loadtests.errors import TargetSkipped, UsageError
from loadtests.records.run import BenchTarget


def bare_target(name: str, url: str) -> BenchTarget:
    """`name` is the model to ask for or, where the server has only one, any label."""
    urls = server_urls(url)
    # The key goes only to a server that asks for one.
    reply = _get_models(urls, headers={})
    needs_key = reply.status_code in KEY_REFUSED
    if needs_key:
        reply = _get_models(urls, authorization())
    if reply.status_code in KEY_REFUSED:
        raise UsageError(f"{urls.root} wants its key in PACELINE_API_KEY.")

    owners = _owners_by_model(reply)
    model = _choose_model(name, list(owners), urls)
    owner = owners.get(model)
    return BenchTarget(
        name=name or model,
        url=urls.api,
        model=model,
        needs_key=needs_key,
        engine=f"{owner}, bare" if owner else "bare server",
        checkpoint=model,
        busy=_open_requests(urls),
    )


def _get_models(urls: BaseUrls, headers: dict[str, str]) -> httpx.Response:
    url = f"{urls.api}/models"
    try:
        reply = http.get(url, headers=headers)
    except httpx.TransportError as error:
        raise TargetSkipped(f"it is down ({url}: {error})") from None
    if reply.is_server_error:
        raise TargetSkipped(f"it is down ({url} answers {reply.status_code})")
    return reply


def _owners_by_model(reply: httpx.Response) -> dict[str, str | None]:
    """Engines give their own name as the owner. A server that does not list its models has none."""
    try:
        return {str(card["id"]): card.get("owned_by") for card in reply.json()["data"]}
    except (ValueError, LookupError, TypeError):
        return {}


def _choose_model(name: str, listed: list[str], urls: BaseUrls) -> str:
    if name in listed or f"{name}:latest" in listed:
        return name
    if len(listed) == 1:
        return listed[0]
    if listed:
        raise UsageError(f"{urls.root} serves {', '.join(listed)}: name one, as in --target {listed[0]}={urls.api}")
    if not name:
        raise UsageError(f"{urls.root} does not list its models: name one, as in --target MODEL={urls.api}")
    return name


def _open_requests(urls: BaseUrls) -> int:
    try:
        load = ANY_ENGINE.read(http.get(f"{urls.root}/metrics").content)
    except httpx.TransportError:
        return 0
    return load.open_requests if load else 0
