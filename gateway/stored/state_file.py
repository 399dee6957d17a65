"""The SQLite file in `server.state`, with learned speeds and usage. Several gateways may share it.

Each call opens the file afresh, so it may come from any thread, and it finds a file that has been replaced since.
"""

import contextlib
import sqlite3
import time
from collections.abc import Iterator, Mapping
from operator import add, sub
from pathlib import Path
from typing import NamedTuple

import msgspec

from gateway.stored.speeds import LearnedSpeed, SavedSpeed

FILE_NAME = "state.sqlite3"
VERSION = 1
MAX_SPEEDS = 2000
MAX_USAGE_ROWS = 50_000

_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB")
_SCHEMA = f"""
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS speeds (engine TEXT PRIMARY KEY, saved_at REAL, learned BLOB);
    CREATE TABLE IF NOT EXISTS usage (
        day TEXT, key TEXT, model TEXT, owner TEXT, requests INTEGER, prompt_tokens INTEGER, output_tokens INTEGER,
        PRIMARY KEY (day, key, model, owner)
    ) WITHOUT ROWID;
    PRAGMA user_version = {VERSION};
    COMMIT;
"""
_ADD_USAGE = """
    INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (day, key, model, owner) DO UPDATE SET
        requests = requests + excluded.requests,
        prompt_tokens = prompt_tokens + excluded.prompt_tokens,
        output_tokens = output_tokens + excluded.output_tokens
"""
_DROP_OLD_USAGE = "DELETE FROM usage WHERE day < (SELECT day FROM usage ORDER BY day DESC LIMIT 1 OFFSET ?)"
_DROP_OLD_SPEEDS = "DELETE FROM speeds WHERE rowid NOT IN (SELECT rowid FROM speeds ORDER BY saved_at DESC LIMIT ?)"


class UsageGroup(NamedTuple):
    """What usage is counted by. A request without a key or a model has empty text there."""

    day: str
    key: str
    model: str
    owner: str  # It tells whose usage this is, even after keys without names have been renumbered.


class UsageCounts(NamedTuple):
    requests: int = 0
    prompt_tokens: int = 0
    output_tokens: int = 0

    def plus(self, other: "UsageCounts") -> "UsageCounts":
        return UsageCounts._make(map(add, self, other))

    def minus(self, other: "UsageCounts") -> "UsageCounts":
        return UsageCounts._make(map(sub, self, other))


class StateUnusable(Exception):
    """Its message is a sentence for the operator."""


class StateDamaged(StateUnusable):
    """The file has been set aside, and what it held is no longer counted."""


class StateFile:
    """Each method raises StateUnusable. A damaged file is renamed first, so that the next call begins a new one."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE_NAME

    def speeds(self) -> dict[str, SavedSpeed]:
        """They are by engine."""
        with self._transaction() as database:
            rows = database.execute("SELECT engine, saved_at, CAST(learned AS BLOB) FROM speeds").fetchall()
        speeds = {}
        for engine, saved_at, document in rows:
            with contextlib.suppress(msgspec.DecodeError):  # That speed is learned again, and the row replaced.
                learned = msgspec.json.decode(document or b"", type=LearnedSpeed)
                speeds[engine] = SavedSpeed(learned, msgspec.convert(saved_at, float))
        return speeds

    def usage(self, first_day: str) -> list[tuple[UsageGroup, UsageCounts]]:
        with self._transaction() as database:
            rows = database.execute("SELECT * FROM usage WHERE day >= ?", [first_day]).fetchall()
            pairs = [(row[: len(UsageGroup._fields)], row[len(UsageGroup._fields) :]) for row in rows]
            return msgspec.convert(pairs, list[tuple[UsageGroup, UsageCounts]])

    def save(self, speeds: Mapping[str, SavedSpeed], usage: Mapping[UsageGroup, UsageCounts]) -> None:
        """The speeds replace those of the same engines, and the usage is added. It saves all of them or none."""
        speed_rows = [(engine, one.saved_at, msgspec.json.encode(one.learned)) for engine, one in speeds.items()]
        with self._transaction() as database:
            database.executemany("INSERT OR REPLACE INTO speeds VALUES (?, ?, ?)", speed_rows)
            database.executemany(_ADD_USAGE, [(*group, *counts) for group, counts in usage.items()])
            database.execute(_DROP_OLD_SPEEDS, [MAX_SPEEDS])
            database.execute(_DROP_OLD_USAGE, [MAX_USAGE_ROWS])

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with contextlib.closing(sqlite3.connect(self.path)) as database, self._watch_for_damage(database), database:
                self._check_version(database)
                yield database
        except (OSError, sqlite3.Error) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise StateUnusable(f"{self.path} cannot be used: {cause}.") from None

    def _check_version(self, database: sqlite3.Connection) -> None:
        [version] = database.execute("PRAGMA user_version").fetchone()
        if version > VERSION:
            raise StateUnusable(f"{self.path} has format {version}, which needs a newer Paceline.")
        if version == 0:
            database.executescript(_SCHEMA)

    @contextlib.contextmanager
    def _watch_for_damage(self, database: sqlite3.Connection) -> Iterator[None]:
        inode = self.path.stat().st_ino
        try:
            yield
        except (sqlite3.DatabaseError, msgspec.DecodeError) as error:
            if isinstance(error, sqlite3.Error) and not _shows_damage(error):
                raise
            database.close()
            aside = self.path.with_name(f"damaged-{time.time_ns()}.sqlite3")
            if self.path.stat().st_ino != inode:
                raise StateDamaged(f"{self.path} was damaged, and another gateway has begun a new one.") from None
            self.path.rename(aside)
            raise StateDamaged(f"{self.path} is damaged ({error}), and has been set aside as {aside.name}.") from None


def _shows_damage(error: sqlite3.Error) -> bool:
    """SQLite has no error code of its own for a missing table or column."""
    return getattr(error, "sqlite_errorname", "").startswith(_DAMAGE) or str(error).startswith("no such ")
