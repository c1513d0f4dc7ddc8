"""The journal's file: what is refused, and that what format 1 wrote still opens."""

import gzip
import sqlite3
import sys
import threading
import weakref
from contextlib import closing
from pathlib import Path
from typing import get_args

import pytest

from callboard import Agent, AgentPool, AgentTeam, Budget, JournalError
from callboard.actors.writer import PAGE
from callboard.adapters.journals import codec, sqlite
from callboard.messages.events import StoredEvent
from tests.adapters.journals import golden
from tests.scripts import add, call, steps, stored


def execute(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


@pytest.fixture
def old(tmp_path):
    execute(tmp_path / "old.db", gzip.decompress(Path(__file__).with_name("format_1.sql.gz").read_bytes()).decode())
    return tmp_path / "old.db"


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: path.write_text("Dear diary, " * 50), "not a SQLite database"),
        (lambda path: path.write_text("x"), "not a SQLite database"),
        (lambda path: execute(path, "CREATE TABLE events (x)"), "another program's SQLite database"),
    ],
)
async def test_a_file_that_is_not_a_journal_is_refused_and_left_alone(make, cause, tmp_path):
    make(path := tmp_path / "notes")
    before = path.read_bytes(), path.stat().st_mode
    with pytest.raises(JournalError, match=cause):
        await Agent("a", steps("done")).run("Go", journal=path)
    assert (path.read_bytes(), path.stat().st_mode) == before
    assert list(tmp_path.iterdir()) == [path]


async def test_a_folder_is_refused(tmp_path):
    with pytest.raises(JournalError, match="it is a folder"):
        await AgentPool(tmp_path).runs()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("PRAGMA user_version = 2", "newer Callboard"),
        ("UPDATE events SET type = 'from_the_future' WHERE seq = 3", "newer Callboard"),
        ("UPDATE events SET body = '{' WHERE seq = 3", "damaged"),
    ],
)
async def test_a_newer_or_damaged_journal_is_refused(old, change, cause):
    execute(old, change)
    with pytest.raises(JournalError, match=cause):
        await AgentPool(old).get("golden")


async def test_a_resume_holds_few_decoded_events_at_once(tmp_path, monkeypatch):
    team = AgentTeam([Agent("a", steps(call("add", a=1, b=1)), tools=[add])], journal=tmp_path / "journal.db")
    before = await team.run("Go", budget=Budget(turns=60))
    decode, alive, counts = codec.decode, weakref.WeakValueDictionary(), []

    def counting(*row):
        alive[len(counts)] = event = decode(*row)
        counts.append(len(alive))
        return event

    monkeypatch.setattr(codec, "decode", counting)
    assert (await team.resume(before.id, budget=Budget(turns=61))).usage.turns == 61
    assert len(counts) > before.seq > PAGE and max(counts) < 10


async def test_format_1_opens_whole_and_its_run_goes_on(old):
    team = golden.team(old, ledger := [])
    with closing(sqlite3.connect(old)) as db:
        bodies = [body for (body,) in db.execute("SELECT body FROM events WHERE run_id = 'golden' ORDER BY seq")]
    assert [codec.encode(event)[-1] for event in await stored(team, "golden")] == bodies
    result = await team.get("golden")
    assert (result.status, result.metadata, result.memory) == ("waiting", {"tenant": "north"}, {"colour": "blue"})
    await team.approve("golden", result.waiting[0].id)
    result = await team.resume("golden")
    assert (result.status, ledger) == ("completed", ["late"])
    assert "line 0" in result.output


def test_every_stored_type_has_a_codec():
    assert set(codec.TYPES.values()) == set(get_args(StoredEvent))


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX modes")
async def test_a_journal_and_its_side_files_are_private(tmp_path):
    modes = set()
    model = steps(lambda _: str(modes.update(path.stat().st_mode & 0o077 for path in tmp_path.iterdir())))
    await Agent("a", model).run("Go", journal=tmp_path / "j.db")
    assert modes == {0}


@pytest.mark.parametrize(("quick", "on_loop"), [(0, [False, False]), (60, [False, False, True])])
async def test_only_a_disk_that_has_proved_quick_is_synced_on_the_event_loop(quick, on_loop, tmp_path, monkeypatch):
    syncs, sync = [], sqlite._Connection._sync

    def watched(self):
        syncs.append(threading.current_thread() is threading.main_thread())
        sync(self)

    monkeypatch.setattr(sqlite, "QUICK_SYNC", quick)
    monkeypatch.setattr(sqlite._Connection, "_sync", watched)
    async with sqlite.SqliteAgentPoolStore(tmp_path / "j.db").connect() as journal:
        for _ in on_loop:
            await journal.append({}, lambda missed, now: [], durable=True)
    assert syncs == on_loop
