"""Makes learned speeds and usage last through a restart. Once the gateway serves, only threads touch the file."""

import asyncio
import contextlib
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal

from gateway.fleet.fleet import Fleet
from gateway.routing.catalog.calibration import learned_speeds
from gateway.routing.catalog.target import Target
from gateway.stored.speeds import SavedSpeed
from gateway.stored.state_file import StateDamaged, StateFile, StateUnusable, UsageCounts, UsageGroup
from gateway.stored.usage import UsageReport
from gateway.telemetry.incidents import Incidents
from gateway.telemetry.usage import UnsavedUsage, day_of, usage_rows

_SAVE_EVERY_S = 2.0


class Persistence:
    """What cannot be saved stays in memory, and is tried again at the next save."""

    def __init__(self, folder: Path | Literal[False], incidents: Incidents) -> None:
        self.unsaved_usage = UnsavedUsage()
        self.problem: str | None = None  # The last use of the file failed for this reason.
        self._damage: str | None = None  # What was lost with a damaged file stays lost, so this stays a problem.
        self._incidents = incidents
        self._file = StateFile(folder) if folder else None
        self._turn = asyncio.Lock()  # During a save, some usage is both in the file and in memory.
        self._closing = asyncio.Event()
        self._saver: asyncio.Task[None] | None = None
        self._speeds: dict[str, SavedSpeed] = {}
        try:
            if self._file:
                self._speeds = self._file.speeds()
        except StateUnusable as error:
            self._failed(error)

    @property
    def saved_speeds(self) -> Mapping[str, SavedSpeed]:
        """They are by engine, and kept up to date, so a model that is listed again gets its latest speed."""
        return self._speeds

    def start(self, fleet: Fleet) -> None:
        self._saver = asyncio.create_task(self._save_until_closed(fleet))

    async def reconfigured(self, folder: Path | Literal[False]) -> None:
        """Later saves go to this folder. Speeds are read only at the start."""
        async with self._turn:
            self._file = StateFile(folder) if folder else None
            self.problem = self._damage = None

    async def usage(self, days: int | None, key_id: str | None) -> UsageReport:
        """Over the last so many days, today included, or over all. It includes other gateways that share the file."""
        first_day = day_of(time.time(), days_earlier=days - 1) if days else ""
        problem = None
        counts: list[tuple[UsageGroup, UsageCounts]] = []
        async with self._turn:
            try:
                if self._file:
                    counts = await asyncio.to_thread(self._file.usage, first_day)
            except StateUnusable as error:
                self._failed(error)
                problem = "Saved usage cannot be read, and is left out. The gateway's log says why."
            counts += self.unsaved_usage.counts.items()
        return UsageReport(await asyncio.to_thread(usage_rows, counts, first_day, key_id), problem)

    async def close(self) -> None:
        """Saves once more."""
        self._closing.set()
        if self._saver:
            await self._saver

    async def _save_until_closed(self, fleet: Fleet) -> None:
        is_last = False
        while not is_last:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._closing.wait(), _SAVE_EVERY_S)
            is_last = self._closing.is_set()
            async with self._turn:
                if self._file:
                    await self._save(self._file, fleet.catalog.targets)

    async def _save(self, file: StateFile, targets: Iterable[Target]) -> None:
        """A speed that has not changed is left out, or it would replace what another gateway has learned since."""
        speeds = {
            engine: SavedSpeed(learned, time.time())
            for engine, learned in learned_speeds(targets).items()
            if engine not in self._speeds or learned != self._speeds[engine].learned
        }
        usage = dict(self.unsaved_usage.counts)
        if not speeds and not usage:
            return
        try:
            await asyncio.to_thread(file.save, speeds, usage)
        except StateUnusable as error:
            self._failed(error)
            return
        self.problem = self._damage
        self._speeds.update(speeds)
        self.unsaved_usage.saved(usage)

    def _failed(self, error: StateUnusable) -> None:
        self.problem = str(error)
        if isinstance(error, StateDamaged):
            self._damage = self.problem
        self._incidents.state_unusable(self.problem)
