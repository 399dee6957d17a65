"""Tells which kind of engine is behind a URL, from requests that change and load nothing."""

from collections.abc import Sequence

from gateway.backends.http.dialects.openai import Dialect
from gateway.backends.http.listing import Card


class Recogniser:
    """It asks once, and again whenever the engine may have been replaced."""

    def __init__(self, dialects: Sequence[Dialect]) -> None:
        """The dialects are asked in this order."""
        self._dialects = dialects
        self._recognised: Dialect | None = None
        self._for_owners: set[str] | None = None

    async def recognise(self, cards: Sequence[Card] | None) -> Dialect | None:
        """None for a server of no kind in particular. Raises BackendError if the engine stops answering."""
        if cards is None:
            return None
        owners = {str(card.get("owned_by")) for card in cards}
        if owners != self._for_owners:
            self._recognised = await self._first_to_recognise(owners)
            self._for_owners = owners
        return self._recognised

    def forget(self) -> None:
        self._for_owners = None

    async def _first_to_recognise(self, owners: set[str]) -> Dialect | None:
        for dialect in self._dialects:
            if await dialect.recognises(owners):
                return dialect
        return None
