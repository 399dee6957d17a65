"""The state file, and what becomes of usage while it cannot be used."""

import asyncio
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import pytest

from gateway.api import persistence as persistence_module
from gateway.api.persistence import Persistence
from gateway.config.load import load_config
from gateway.routing.prediction.speed import Speed
from gateway.stored import state_file
from gateway.stored.speeds import SavedSpeed
from gateway.stored.state_file import StateFile, StateUnusable, UsageCounts, UsageGroup
from gateway.stored.usage import UsageRow, usage_csv
from gateway.telemetry.incidents import Incidents
from tests.routing.support import Desk, config
from tests.telemetry.support import record

GROUP = UsageGroup("2026-03-01", "team", "m", "owner")
ONE = UsageCounts(1, 10, 2)
LEARNED = Speed().as_learned()
NO_FLEET = SimpleNamespace(catalog=SimpleNamespace(targets=[]))


def execute(file, statement):
    with closing(sqlite3.connect(file.path)) as database, database:
        database.execute(statement)


@pytest.fixture
def file(tmp_path):
    file = StateFile(tmp_path)
    file.save({"e": SavedSpeed(LEARNED, 0)}, {GROUP: ONE})
    return file


def test_writers_that_share_a_new_file_add_to_each_other(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: StateFile(tmp_path).save({}, {GROUP: ONE}), range(12)))
    assert StateFile(tmp_path).usage("") == [(GROUP, UsageCounts(12, 120, 24))]


def test_the_oldest_days_and_speeds_make_room(file, monkeypatch):
    monkeypatch.setattr(state_file, "MAX_USAGE_ROWS", 2)
    monkeypatch.setattr(state_file, "MAX_SPEEDS", 2)
    for day in "2345":
        file.save({day: SavedSpeed(LEARNED, int(day))}, {GROUP._replace(day=f"2026-03-0{day}"): ONE})
    assert [group.day[-1] for group, _ in file.usage("")] == ["3", "4", "5"]
    assert set(file.speeds()) == {"4", "5"}


@pytest.mark.parametrize(
    "damage",
    [
        lambda file: file.path.write_bytes(b"not a database" * 100),
        lambda file: file.path.write_bytes(file.path.read_bytes()[:5000]),
    ],
    ids=["overwritten", "cut short"],
)
def test_a_damaged_file_is_set_aside_whole(file, damage):
    damage(file)
    content = file.path.read_bytes()
    with pytest.raises(StateUnusable, match="set aside"):
        file.speeds()
    assert [path.read_bytes() for path in file.path.parent.glob("damaged-*")] == [content]
    assert file.speeds() == {}


@pytest.mark.parametrize("change", ["DROP TABLE speeds", "ALTER TABLE speeds RENAME learned TO other"])
def test_a_file_that_lacks_a_table_or_a_column_is_damaged(file, change):
    execute(file, change)
    with pytest.raises(StateUnusable, match="set aside"):
        file.speeds()
    assert file.speeds() == {}


@pytest.mark.parametrize("change", ["learned = '{'", "saved_at = 'never'"])
def test_a_bad_speed_costs_only_itself(file, change):
    execute(file, f"UPDATE speeds SET {change}")
    assert (file.speeds(), file.usage("")) == ({}, [(GROUP, ONE)])


def test_a_newer_format_is_left_alone(file):
    execute(file, "PRAGMA user_version = 2")
    content = file.path.read_bytes()
    with pytest.raises(StateUnusable, match="newer Paceline"):
        file.save({}, {GROUP: ONE})
    assert file.path.read_bytes() == content


@pytest.mark.parametrize(("pragma", "cause"), [("query_only = 1", "readonly"), ("max_page_count = 1", "full")])
async def test_usage_waits_in_memory_while_the_file_is_read_only_or_full(file, monkeypatch, caplog, pragma, cause):
    """SQLite gives the real errors. File modes would not stop a test that runs as root."""
    connect = sqlite3.connect
    monkeypatch.setattr(persistence_module, "_SAVE_EVERY_S", 0.01)
    persistence = Persistence(file.path.parent, Incidents())
    for number in range(200):
        persistence.unsaved_usage.add(record(key=f"key-{number}", prompt=5))

    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", lambda path: connect(path).execute(f"PRAGMA {pragma}").connection)
        persistence.start(NO_FLEET)
        while not persistence.problem:
            await asyncio.sleep(0.01)
        assert cause in persistence.problem and cause in caplog.text
        meanwhile = await persistence.usage(None, None)
    await persistence.close()

    assert len(meanwhile.usage) == len(file.usage("")) == 201 and persistence.problem is None
    assert await persistence.usage(None, None) == meanwhile


@pytest.mark.parametrize(("setting", "folder"), [("off", None), ("Off", None), ("kept", "kept"), ("", "xdg/paceline")])
def test_the_folder_is_beside_the_config_or_the_users_own(tmp_path, monkeypatch, setting, folder):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "xdg"))
    (tmp_path / "paceline.yaml").write_text(f"server:\n  state: {setting}\nbackends: {{e: {{url: 'http://e'}}}}")
    assert load_config(tmp_path / "paceline.yaml").server.state == (tmp_path / folder if folder else False)


def test_a_speed_belongs_to_an_address_and_not_to_a_name():
    def engine_id(**backend):
        return Desk(config(**backend)).submit().decision.target.spec.engine_id

    assert engine_id(a={"url": "http://gpu:1"}) == engine_id(b={"url": "http://gpu:1"})
    assert engine_id(a={"url": "http://gpu:1"}) != engine_id(a={"url": "http://gpu:2"})


def test_a_name_is_no_formula_in_a_spreadsheet():
    text = usage_csv([UsageRow("2026-03-01", None, '=HYPERLINK("x"),y', 1, 2, 3)])
    assert text.splitlines()[1] == '2026-03-01,,"\'=HYPERLINK(""x""),y",1,2,3'
