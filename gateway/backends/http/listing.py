"""Finds and reads an engine's model list. Its names are the engine's own text, so they are bounded and screened."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from msgspec import Struct
from yarl import URL

from gateway.backends.failures import scrub
from gateway.backends.http.transport import Transport

Card = dict[str, Any]  # A card is an entry of /v1/models, to which each engine adds fields of its own.

MAX_LISTED_MODELS = 256
_MAX_NAME_CHARS = 200


class _ModelList(Struct):
    data: list[Card] | None  # Ollama sends null for an empty list.


class Listing(NamedTuple):
    api: URL
    cards: list[Card]


async def find_listing(transport: Transport, apis: Sequence[URL]) -> Listing | None:
    """The list under the first of these bases that has one. Raises BackendError if the engine is down."""
    url = apis[0] / "models"
    first = await transport.get_if_up(url)
    if listed := first.decode(_ModelList):
        return Listing(apis[0], listed.data or [])
    for api in apis[1:]:
        if listed := await transport.get_json(api / "models", _ModelList):
            return Listing(api, listed.data or [])
    # A server that only adds a closing slash to this one route can still serve.
    if first.location and not first.location.endswith(f"{url.raw_path}/"):
        raise transport.redirected(url, first.status, first.location)
    return None


def usable_names(cards: Iterable[Card]) -> list[str]:
    """Each name once, without those that could not stand in a header, a log line or a label."""
    names = dict.fromkeys(name for card in cards if _is_usable(name := card.get("id")))
    return [str(name) for name in names]


def shown_name(name: str, secrets: Iterable[str]) -> str:
    """A listed name for a message, which a client may see. A path loses its folders, and shows that it has."""
    if not _is_usable(name):
        return "a name that cannot be shown"
    shown = scrub(name, secrets)
    has_lost_folders = shown != name and name.endswith(shown)
    return f"`.../{shown}`" if has_lost_folders else f"`{shown}`"


def _is_usable(name: object) -> bool:
    return isinstance(name, str) and 0 < len(name) <= _MAX_NAME_CHARS and name.isprintable() and name == name.strip()
