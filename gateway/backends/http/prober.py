"""Probes an engine over HTTP, and asks for each fact only as often as it changes."""

import asyncio
import contextlib
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

from gateway.backends.http.dialects.openai import Dialect, RemoteEngine
from gateway.backends.http.listing import Card
from gateway.backends.http.recognition import Recogniser
from gateway.errors import BackendError
from gateway.wire.probe import Probe

_DESCRIPTION_TTL_S = 10  # Models and their limits rarely change while an engine is up.
_MAX_LOAD_WAIT_S = 2  # Load figures come from an engine's scheduler, which a long prefill holds up.


class Prober:
    """It also chooses the dialect: that of the configured kind, or else that of the engine that it finds."""

    def __init__(self, engine: RemoteEngine, dialects: Mapping[str, Dialect]) -> None:
        self._engine = engine
        self._generic = dialects["openai"]
        self._configured = dialects.get(engine.config.kind)
        self.dialect = self._configured or self._generic
        # A configured kind is asked first, so that one that is right costs no further request.
        self._recogniser = Recogniser(sorted(dialects.values(), key=lambda dialect: dialect is not self._configured))
        self._description = Probe({})
        self._described_until = 0.0
        self._hang_ups = 0
        self._latest_slots: int | None = None

    async def probe(self) -> Probe:
        """Raises BackendError if the engine is down. Load figures that come too late are left out."""
        began = time.monotonic()
        await self._ping_and_describe(began)

        slots = self._description.slots or self._latest_slots
        probe = replace(self._description, slots=slots)
        left_s = began + self._engine.config.health.timeout_s - time.monotonic()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(min(_MAX_LOAD_WAIT_S, left_s / 2)):
                probe = await self.dialect.observe(self._description)
        self._latest_slots = probe.slots
        return probe

    def expire_description(self) -> None:
        """Makes the next probe ask for the engine's models again."""
        self._described_until = 0.0

    def _suspect_replacement(self) -> None:
        """The engine may come back with other models, or as another kind."""
        self.expire_description()
        self._recogniser.forget()

    async def _ping_and_describe(self, now: float) -> None:
        if self._engine.transport.hang_ups != self._hang_ups:  # This is all that shows of a restart between two probes.
            self._hang_ups = self._engine.transport.hang_ups
            self._suspect_replacement()
        is_due = now >= self._described_until
        try:
            if self._configured or not is_due:  # Otherwise the health route may be that of an engine that has gone.
                await self.dialect.ping()
            if is_due:
                await self._describe(now)
        except BaseException:  # A probe that times out is cancelled, and `Exception` would miss that.
            self._suspect_replacement()
            raise

    async def _describe(self, now: float) -> None:
        """A description with a problem in it is not kept, so that the remedy shows at the next probe."""
        cards = await self.dialect.list_models()
        if self._configured:
            description = await self._describe_as_configured(cards)
        else:
            description = await self._describe_as_recognised(cards)
        self._description = description
        has_problem = any(description.models[name].problem for name in self._engine.checkpoints)
        if not has_problem and not description.is_starting:
            self._described_until = now + _DESCRIPTION_TTL_S

    async def _any_list(self, cards: Sequence[Card] | None) -> Sequence[Card] | None:
        """If the dialect found no list, the engine may be of another kind, which keeps its list elsewhere."""
        if cards is None and self.dialect is not self._generic:
            return await self._generic.list_models()
        return cards

    async def _describe_as_recognised(self, cards: Sequence[Card] | None) -> Probe:
        cards = await self._any_list(cards)
        if cards is not None:  # A list that fails to load does not make it another engine.
            dialect = await self._recogniser.recognise(cards) or self._generic
            if dialect is not self.dialect:
                cards = await dialect.list_models()
                self.dialect = dialect
                self._latest_slots = None
        if self.dialect.health_path:
            await self.dialect.ping()
        return replace(await self.dialect.describe(cards), kind=self.dialect.kind)

    async def _describe_as_configured(self, cards: Sequence[Card] | None) -> Probe:
        description = await self.dialect.describe(cards)
        found = None
        with contextlib.suppress(BackendError):  # A server may drop the connection on a route that it lacks.
            found = await self._recogniser.recognise(await self._any_list(cards))
        if found is None or found is self.dialect:
            return replace(description, kind=self.dialect.kind)
        advice = f"`kind` is `{self.dialect.kind}`, but the engine is `{found.kind}`: correct `kind`, or leave it out."
        if self.dialect is self._generic:  # Every engine speaks OpenAI's API, though it is served better as itself.
            return replace(description, kind=found.kind, warnings=[*description.warnings, advice])
        return replace(description, kind=found.kind, mistakes=[advice], warnings=())
