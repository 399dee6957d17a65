"""Tells which kind of engine is behind a URL, from requests that change and load nothing."""

from collections.abc import Sequence

from gateway.backends.http.dialects.openai import Dialect, Inconclusive
from gateway.backends.http.listing import Card


class Recogniser:
    """It asks until it has a clear answer, and again whenever the engine may have been replaced."""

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
            await self._ask_dialects(owners)
        return self._recognised

    def forget(self) -> None:
        self._for_owners = None

    async def _ask_dialects(self, owners: set[str]) -> None:
        """The first to recognise the engine wins. If none does, the present one stays unless it is ruled out."""
        found = None
        unsure = []
        for dialect in self._dialects:
            try:
                if await dialect.recognises(owners):
                    found = dialect
                    break
            except Inconclusive:
                unsure.append(dialect)

        if found or self._recognised not in unsure:
            self._recognised = found
        self._for_owners = None if unsure else owners
