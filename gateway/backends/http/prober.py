"""Probes an engine over HTTP, and asks for each fact only as often as it changes."""

import asyncio
import contextlib
import time
from dataclasses import replace

from gateway.backends.http.dialects.openai import Dialect
from gateway.wire.probe import Probe

_DESCRIPTION_TTL_S = 10  # Models and their limits rarely change while an engine is up.
_MAX_LOAD_WAIT_S = 2  # Load figures come from an engine's scheduler, which a long prefill holds up.


class Prober:
    def __init__(self, dialect: Dialect, timeout_s: float) -> None:
        self._dialect = dialect
        self._timeout_s = timeout_s  # The caller gives up on a probe after this long.
        self._description = Probe({})
        self._described_until = 0.0
        self._latest_slots: int | None = None

    async def probe(self) -> Probe:
        """Raises BackendError if the engine is down. Load figures that come too late are left out."""
        began = time.monotonic()
        await self._ping_and_describe(began)

        slots = self._description.slots or self._latest_slots
        probe = replace(self._description, slots=slots)
        left_s = began + self._timeout_s - time.monotonic()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(min(_MAX_LOAD_WAIT_S, left_s / 2)):
                probe = await self._dialect.observe(self._description)
        self._latest_slots = probe.slots
        return probe

    def expire_description(self) -> None:
        """Makes the next probe ask for the engine's models again."""
        self._described_until = 0.0

    async def _ping_and_describe(self, now: float) -> None:
        try:
            await self._dialect.ping()
            if now >= self._described_until:
                await self._describe(now)
        except BaseException:  # A probe that times out is cancelled, and `Exception` would miss that.
            self.expire_description()  # The engine may come back with other models.
            raise

    async def _describe(self, now: float) -> None:
        """A description with a problem in it is not kept, so that the remedy shows at the next probe."""
        self._description = await self._dialect.describe()
        has_problem = any(model.problem for model in self._description.models.values())
        if not has_problem:
            self._described_until = now + _DESCRIPTION_TTL_S
