"""A live process is never taken for dead, so "it did not happen" is not believed of a call that may yet happen."""

import asyncio
import shutil
import tempfile
import threading
from pathlib import Path

import pytest

from callboard import Agent, AgentTeam, JournalError, RunBusy, tool
from tests.disks import Failing
from tests.scripts import FULL, call, steps


class Bank:
    def __init__(self):
        self.ledger, self.started, self.go = [], threading.Event(), threading.Event()

    def team(self, journal):
        @tool(effects="external", reconcile=lambda: "paid" if self.ledger else None)
        def pay():
            if not self.started.is_set():
                self.started.set()
                self.go.wait()
            self.ledger.append("payment")

        return AgentTeam([Agent("a", steps(call("pay"), "done"), tools=[pay])], journal=journal, policy=FULL)


async def test_a_process_whose_journal_failed_is_not_dead_while_its_tool_runs_on(store):
    bank, disk = Bank(), Failing(store)
    async with bank.team(disk) as team:
        run = await team.start("Go", id="r")
        await asyncio.to_thread(bank.started.wait)
        disk.commits_left = 0
        for stopped in (team.run("Another"), run.result()):
            with pytest.raises(JournalError):
                await stopped
    result = await bank.team(store).resume("r")
    assert ([request.kind for request in result.waiting], bank.ledger) == (["in_doubt"], [])
    bank.go.set()


async def test_a_process_whose_lock_files_were_removed_is_not_dead(address, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    bank = Bank()
    async with bank.team(address).start("Go", id="r") as run:
        await asyncio.to_thread(bank.started.wait)
        [locks] = Path(tmp_path).glob("*-workers*")
        shutil.rmtree(locks)
        with pytest.raises(RunBusy):
            await bank.team(address).resume("r")
        bank.go.set()
        assert (await run.result()).output == "done"
    assert bank.ledger == ["payment"]
