import asyncio
import json
import subprocess
import sys

import anyio
import pytest

from callboard import Agent, AgentTeam, Hook, JournalError
from callboard.messages.results import WorkerInfo
from tests.commands import ROOT, callboard
from tests.disks import execute
from tests.parts import missing, need
from tests.scripts import steps


def shop(journal, **options):
    return AgentTeam([Agent("clerk"), Agent("auditor")], model=steps("done"), journal=journal, **options)


class Guard(Hook): ...


@pytest.mark.parametrize(
    ("roles", "hooks", "why"),
    [(None, [], "No live worker serves"), (["auditor"], [], "for 'clerk'"), ([], [Guard()], "Guard")],
)
async def test_a_run_that_no_worker_can_take_says_why(roles, hooks, why):
    async with shop("j.db", hooks=hooks) as team, anyio.create_task_group() as group:
        if roles is not None:
            group.start_soon(lambda: shop("j.db").serve(roles=roles))
            while not await team.workers():
                await asyncio.sleep(0.01)
        await team.submit("Go", id="r")
        with pytest.raises(TimeoutError, match=why):
            await team.wait("r", timeout=0.3)
        assert why in (await asyncio.to_thread(callboard, ".", "runs", "--journal", "j.db")).stdout
        group.cancel_scope.cancel()


async def test_workers_delete_old_runs_and_the_rows_of_workers_that_have_long_been_silent(journal):
    team = shop(journal, keep_days=0.1 / 86400)
    await team.run("Go", id="old")
    async with team, team.store.connect() as elsewhere, anyio.create_task_group() as group:
        for name in ("lately", "long ago"):
            await elsewhere.heartbeat(WorkerInfo(id=name, team="clerk", host="h", pid=1, serving=True), 0)
        execute(journal, "UPDATE {}leases SET beat = beat - 2 * 86400 WHERE id = 'long ago'")
        group.start_soon(team.serve)
        while await team.runs() or "long ago" in (listed := [worker.id for worker in await team.workers()]):
            await asyncio.sleep(0.05)
        group.cancel_scope.cancel()
    assert "lately" in listed


async def test_a_pooler_must_be_in_session_mode(server):
    with server.pooler("session") as journal:
        assert (await shop(journal).run("Go")).output == "done"
    with server.pooler("transaction") as journal, pytest.raises(JournalError, match="session mode"):
        await shop(journal).run("Go")


def test_a_cut_link_and_a_lost_primary_repeat_and_lose_no_effect():
    need("ip", "apt-get install iproute2")
    if subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
        missing("The right to make network namespaces", "run the tests as root")
    command = ["unshare", "--net", sys.executable, "-m", "tests.api.pools.machines"]
    report = json.loads(subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout)
    assert report == {"effects by how often they happened": {"1": 42}, "damage": []}
