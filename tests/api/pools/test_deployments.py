import asyncio
import json
import subprocess
import sys
import time

import anyio
import pytest

from callboard import Agent, AgentTeam, Hook, JournalError, RunConflict, workflow
from callboard.actors.process import upkeep
from callboard.messages.results import WorkerInfo
from tests.api.pools.watching import on_postgres, on_sqlite, until
from tests.commands import ROOT, callboard
from tests.disks import execute
from tests.parts import missing, need
from tests.scripts import Gate, call, steps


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


async def test_a_silent_process_that_serves_no_pool_is_forgotten_unless_it_drives_a_run(journal):
    gate = Gate()
    team = AgentTeam([Agent("clerk", steps(call("gate"), "done"), tools=[gate.tool()])], journal=journal, lease=600)
    async with team, team.start("Go"), team.store.connect() as elsewhere, team._sessions.session() as runtime:
        await gate.reached.wait()
        await elsewhere.heartbeat(WorkerInfo(id="killed while it drained", team="clerk", host="h", pid=1), 0)
        execute(journal, "UPDATE {}leases SET beat = beat - 2 * 86400, lease = 0")
        await upkeep.forget_silent_workers(runtime, "clerk", 86400)
        assert [(worker.id, worker.state) for worker in await team.workers()] == [(runtime.id, "silent")]


@on_postgres
async def test_a_worker_whose_clock_is_ahead_deletes_no_run_early(journal, monkeypatch):
    team, real, forget, rounds = shop(journal, keep_days=30), time.time, upkeep.forget_silent_workers, []

    async def at_the_end_of_a_round(*arguments):
        rounds.append(await forget(*arguments))

    await team.run("Go", id="new")
    monkeypatch.setattr(time, "time", lambda: real() + 365 * 86400)
    monkeypatch.setattr(upkeep, "forget_silent_workers", at_the_end_of_a_round)
    async with anyio.create_task_group() as group:
        group.start_soon(team.serve)
        await until(lambda: rounds)
        group.cancel_scope.cancel()
    assert [run.id for run in await team.runs()] == ["new"]


@on_sqlite
async def test_a_worker_that_is_for_one_run_does_not_count_for_another(journal):
    async with shop(journal) as team, anyio.create_task_group() as group:
        await team.submit("Go", id="other")
        group.start_soon(lambda: team.serve(only="mine"))
        await until(lambda: is_served(team))
        assert "No live worker serves" in (await team.get("other")).obstacle
        group.cancel_scope.cancel()


async def test_a_run_says_which_other_has_its_concurrency_key(store):
    @workflow
    async def waiting(flow):
        await flow.receive("never")

    async with AgentTeam(name="keys", workflows=[waiting], journal=store) as team, anyio.create_task_group() as group:
        group.start_soon(team.serve)
        await team.wait(await team.submit(waiting(), id="first", concurrency_key="k"))
        await team.submit(waiting(), id="second", concurrency_key="k")
        assert "Run 'first' has the same concurrency key" in (await team.get("second")).obstacle
        await team.cancel("first")
        assert (await team.wait("second")).obstacle is None
        group.cancel_scope.cancel()


async def is_served(team):
    return any(worker.serving for worker in await team.workers())


@pytest.mark.parametrize("first", [None, "a"])
async def test_a_run_cannot_be_given_another_concurrency_key(first):
    async with shop("j.db") as team:
        await team.submit_chat("r", "Go", concurrency_key=first)
        await team.submit_chat("r", "Again", concurrency_key=first)
        await team.submit_chat("r", "And again")
        with pytest.raises(RunConflict, match="another concurrency key"):
            await team.submit_chat("r", "Once more", concurrency_key="b")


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
