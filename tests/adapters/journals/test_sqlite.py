"""The journal's file: what is refused, who may read it, and what reaches the disk."""

import re
import shutil
import sqlite3
import subprocess
import sys
import weakref
from contextlib import closing
from pathlib import Path

import pytest

from callboard import Agent, AgentPool, AgentTeam, Budget, JournalError
from callboard.actors.process.writer import PAGE
from callboard.adapters.journals.sqlite import database
from callboard.messages import records
from tests.parts import missing
from tests.scripts import add, call, steps


def execute(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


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


async def test_a_resume_holds_few_decoded_events_at_once(tmp_path, monkeypatch):
    team = AgentTeam([Agent("a", steps(call("add", a=1, b=1)), tools=[add])], journal=tmp_path / "journal.db")
    before = await team.run("Go", budget=Budget(turns=60))
    decode, alive, counts = records.decode, weakref.WeakValueDictionary(), []

    def counting(*row):
        alive[len(counts)] = event = decode(*row)
        counts.append(len(alive))
        return event

    monkeypatch.setattr(records, "decode", counting)
    monkeypatch.setattr("callboard.actors.process.run_journal.decode", counting)
    assert (await team.resume(before.id, budget=Budget(turns=61))).usage.turns == 61
    assert len(counts) > before.seq > PAGE and max(counts) < 20


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX modes")
async def test_a_journal_and_its_side_files_are_private(tmp_path):
    modes = set()
    model = steps(lambda _: str(modes.update(path.stat().st_mode & 0o077 for path in tmp_path.iterdir())))
    await Agent("a", model).run("Go", journal=tmp_path / "j.db")
    assert modes == {0}


async def test_deleted_text_leaves_the_file_and_its_log_while_the_journal_is_open(tmp_path):
    async with AgentTeam([Agent("a", steps("done"))], journal=tmp_path / "j.db") as team, AgentPool(team.store):
        await team.run("Forget the word mumpsimus", id="r")
        assert b"mumpsimus" in (tmp_path / "j.db-wal").read_bytes()
        await team.delete("r")
        # Another process reads them, since closing a file here would drop SQLite's locks on it.
        assert b"mumpsimus" not in subprocess.check_output(["cat", tmp_path / "j.db", tmp_path / "j.db-wal"])


async def test_no_connection_can_commit_while_another_checkpoints(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "LARGEST_LOG", 0)
    connect, locked = database.Database._connect, []

    def watched(self):
        def try_to_write(statement):
            if "wal_checkpoint" in statement:
                try:
                    with closing(sqlite3.connect(tmp_path / "j.db", timeout=0)) as other:
                        other.execute("BEGIN IMMEDIATE")
                    locked.append(False)
                except sqlite3.OperationalError:
                    locked.append(True)

        connect(self)
        self.db.set_trace_callback(try_to_write)

    monkeypatch.setattr(database.Database, "_connect", watched)
    async with AgentTeam([Agent("a", steps("done"))], journal=tmp_path / "j.db") as team:
        await team.run("Go")
        async with team._sessions.session() as runtime:
            assert await runtime.journal._rows("PRAGMA wal_autocheckpoint") == [(0,)]
    assert locked and all(locked)


PAYING = """
import os, sys
from callboard import Agent, define_tool
from tests.scripts import FULL, call, steps
pay = define_tool(lambda: os.access("PAID", os.F_OK), name="pay", effects="external")
Agent("a", steps(call("pay"), call("pay"), "done"), tools=[pay]).run_sync("Go", journal=sys.argv[1], policy=FULL)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="strace")
def test_the_log_is_synced_between_the_writing_of_an_intent_and_its_effect(tmp_path):
    strace = [shutil.which("strace") or missing("strace", "apt-get install strace"), "-fy", "-o", tmp_path / "calls"]
    traced = "trace=pwrite64,fsync,fdatasync,access,faccessat,faccessat2"
    command = [*strace, "-e", traced, sys.executable, "-c", PAYING, tmp_path / "j.db"]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[3])
    calls = re.findall(r"(pwrite|sync)\w*\(\d+<[^>]*-wal>|(PAID)", (tmp_path / "calls").read_text())
    order = [write or effect for write, effect in calls]
    assert [order[place - 2 : place] for place, name in enumerate(order) if name == "PAID"] == [["pwrite", "sync"]] * 2
