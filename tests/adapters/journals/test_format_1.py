"""What the first release stored opens, whole, and its runs go on. That release's own code writes these journals."""

import asyncio
import gzip
import os
import runpy
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from callboard import AgentPool, JournalError
from tests.adapters.journals import golden, upgraded
from tests.commands import ROOT
from tests.parts import missing
from tests.scripts import stored

RELEASE = "20db632b4622fa21e9e83012ed6077da1b3fe768"


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(ROOT)
        try:
            runpy.run_path(".ci/check_api.py")["unpack"](RELEASE, folder)
        except (SystemExit, OSError):
            missing("the first release's commit", f"git fetch origin {RELEASE}")
    return folder


@pytest.fixture
def old_process(release, address, monkeypatch):
    monkeypatch.setenv("JOURNAL", address)
    started = []

    def start(job):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        env = os.environ | {"PYTHONPATH": str(release)}
        started.append(subprocess.Popen([sys.executable, "-P", upgraded.__file__, job], env=env, **pipes))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def golden_file(tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.db")) as db:
        db.executescript(gzip.decompress(Path(__file__).with_name("format_1.sql.gz").read_bytes()).decode())
    return tmp_path / "old.db"


async def test_runs_that_ended_wait_are_queued_or_were_cut_off_all_go_on(old_process):
    writer = old_process("leave")
    assert writer.wait() == -signal.SIGKILL, writer.stderr.read()
    Path("spared").touch()
    async with upgraded.team() as team:
        statuses = {run.id: run.status for run in await team.runs()}
        assert statuses == {"cut off": "queued", "queued": "queued", "waits": "waiting"} | dict.fromkeys(
            ("typed", "chat"), "completed"
        )
        assert await team.verify() == []
        assert [run.id for run in await team.runs(metadata={"tenant": "north"})] == ["chat"]
        assert (await team.get("typed")).tasks["s2"].output == upgraded.Count(total=3)

        assert (await team.resume("chat", "pay b", key="m2")).output == "paid a | paid b"
        assert (await team.resume("chat", "pay d")).output.endswith("paid c | paid d")

        await team.approve("waits", "r1")
        assert (await team.resume("waits")).output == "refunded x"

        [doubt] = (await team.resume("cut off")).waiting
        assert doubt.kind == "in_doubt"
        await team.settle("cut off", doubt.id, "it was paid")
        assert (await team.resume("cut off")).output == "it was paid"

        serving = asyncio.create_task(team.serve())
        assert (await team.wait("queued")).output == "paid q"
        serving.cancel()
        await asyncio.wait([serving])
    assert Path("ledger").read_text().split() == ["a", "b", "c", "die", "d", "q"]


async def test_an_old_worker_that_was_left_running_stops_with_the_reason_and_writes_nothing(old_process):
    worker = old_process("serve")
    assert worker.stdout.readline() == "serving\n", worker.stderr.read()
    async with upgraded.team() as team:
        await team.submit("pay second", id="new")
        await asyncio.to_thread(worker.wait)
        assert "newer Callboard" in worker.stderr.read()
        assert [event.type for event in await stored(team, "new")] == ["run_started", "task_created"]
        assert (await team.resume("new")).output == "paid second"
        assert await team.verify() == []
    late = old_process("serve")
    assert late.wait() and "newer Callboard" in late.stderr.read()
    assert Path("ledger").read_text().split() == ["first", "second"]


async def test_the_golden_journal_opens_whole_and_its_run_goes_on(golden_file):
    with closing(sqlite3.connect(golden_file)) as db:
        types = [kind for (kind,) in db.execute("SELECT type FROM events WHERE run_id = 'golden' ORDER BY seq")]
    team = golden.team(golden_file, ledger := [])
    assert [event.type for event in await stored(team, "golden")] == types
    result = await team.get("golden")
    assert (result.status, result.metadata, result.memory) == ("waiting", {"tenant": "north"}, {"colour": "blue"})
    await team.approve("golden", result.waiting[0].id)
    result = await team.resume("golden")
    assert (result.status, ledger) == ("completed", ["late"])
    assert "line 0" in result.output


@pytest.mark.parametrize(
    ("change", "cause"),
    [("PRAGMA user_version = 99", "newer Callboard"), ("UPDATE events SET body = '{' WHERE seq = 3", "damaged")],
)
async def test_a_newer_or_damaged_journal_is_refused(golden_file, change, cause):
    with closing(sqlite3.connect(golden_file)) as db:
        db.executescript(change)
    with pytest.raises(JournalError, match=cause):
        await AgentPool(golden_file).get("golden")
