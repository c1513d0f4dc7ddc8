import asyncio
import os
import signal
from pathlib import Path

import pytest

from callboard import CallboardError, WorkerPool
from tests.api.pools.app import task
from tests.api.pools.watching import APP, answer, ledger, on_postgres, on_sqlite, until
from tests.scripts import stored


async def test_heartbeats_hold_the_lease_of_a_tool_that_runs_three_times_as_long(team):
    async with WorkerPool(APP, 2, lease=1):
        result = await team.wait(await team.submit(tasks=[task("t", ("charge", {"item": "x", "seconds": 3}))]))
    assert (result.status, len(ledger("x"))) == ("completed", 1)
    assert await stored(team, result.id, "task_released") == []


async def test_a_killed_worker_is_replaced_and_its_task_goes_on_long_before_its_lease_ends(team):
    calls = ("charge", {"item": "first"}), ("charge", {"item": "second", "until": "never"})
    async with WorkerPool(APP, lease=600) as pool:
        await team.submit(tasks=[task("t", *calls)], id="r")
        [victim] = await until(lambda: ledger("second"))
        os.kill(victim, signal.SIGKILL)
        [request] = (await team.wait("r", timeout=60)).waiting
        assert request.kind == "in_doubt"
        await team.settle("r", request.id, "it went through")
        assert answer(await team.wait("r"), "t")["results"] == ["charged first", "it went through"]
        assert [worker.pid for worker in await team.workers()] == pool.pids != [victim]
    assert ledger("first") == ledger("second") == [victim]


async def test_a_run_keeps_its_concurrency_key_and_others_their_priority_when_a_worker_is_killed(team):
    async with WorkerPool(APP, slots=1, lease=600):
        await team.submit(tasks=[task("t", ("charge", {"item": "a", "until": "never"}))], id="a", concurrency_key="k")
        [victim] = await until(lambda: ledger("a"))
        for name, priority, key in (("same-key", 9, "k"), ("low", -1, None), ("high", 1, None)):
            plan = [task("t", ("charge", {"item": name}))]
            await team.submit(tasks=plan, id=name, priority=priority, concurrency_key=key)
        os.kill(victim, signal.SIGKILL)
        [request] = (await team.wait("a", timeout=60)).waiting
        await team.wait("low", timeout=60)
        assert (await team.get("same-key")).status == "queued"
        await team.settle("a", request.id, "it went through")
        await team.wait("same-key", timeout=60)
    assert Path("ledger").read_text().split()[::2] == ["a", "high", "low", "same-key"]


async def test_a_thawed_worker_commits_nothing_for_the_task_it_lost_and_works_on(team):
    calls = ("charge", {"item": "x", "until": "go"}), ("charge", {"item": "after"})
    async with WorkerPool(APP, 2, lease=1) as pool:
        await team.submit(tasks=[task("t", *calls)], id="r")
        [frozen] = await until(lambda: ledger("x"))
        os.kill(frozen, signal.SIGSTOP)
        result = await team.wait("r", timeout=60)
        assert [request.kind for request in result.waiting] == ["in_doubt"]
        assert [worker.state for worker in await team.workers() if worker.pid == frozen] == ["silent"]
        Path("go").touch()
        os.kill(frozen, signal.SIGCONT)

        async def thawed_worker_works():
            plan = [task(f"t{n}", ("look", {"item": "more", "seconds": 0.1})) for n in range(12)]
            await team.wait(await team.submit(tasks=plan))
            return frozen in ledger("more")

        await until(thawed_worker_works)
        assert (await team.get("r")).seq == result.seq
        await team.settle("r", result.waiting[0].id, "seen in the ledger")
        assert answer(await team.wait("r"), "t")["results"] == ["seen in the ledger", "charged after"]
        assert frozen in pool.pids
    assert len(ledger("x")) == len(ledger("after")) == 1


@on_postgres
async def test_a_thawed_worker_that_gets_its_task_back_reads_what_happened_meanwhile(team):
    calls = ("look", {"item": "a", "until": "go"}), ("charge", {"item": "b"}), ("mail_wait", {"seconds": 600})
    async with WorkerPool(APP, lease=1, grace=0):
        await team.submit(tasks=[task("t", *calls)], id="r")
        [frozen] = await until(lambda: ledger("a"))
        os.kill(frozen, signal.SIGSTOP)
        async with WorkerPool(APP):
            await until(lambda: len(ledger("a")) == 2)
            Path("go").touch()
            await until(lambda: stored(team, "r", "task_waiting"))
        Path("go").unlink()
        os.kill(frozen, signal.SIGCONT)
        await team.send("r", "wake up", "t")
        result = await team.wait("r", timeout=15)
    assert answer(result, "t")["results"][:2] == ["saw a", "charged b"]
    assert (len(ledger("a")), len(ledger("b"))) == (2, 1)
    assert [event.reason for event in await stored(team, "r", "task_released")] == ["lost"]


@on_sqlite
async def test_tasks_that_kill_their_worker_fail_alone(team):
    slow = [task(f"slow{n}", ("look", {"item": "slow", "seconds": 0.2})) for n in range(3)]
    await team.submit(tasks=[slow[0], task("bad", ("poison", {})), slow[1]], id="one")
    await team.submit(tasks=[slow[2]], id="two")
    async with WorkerPool(APP):
        one, two = await team.wait("one"), await team.wait("two")
        assert (await team.wait(await team.submit(tasks=[task("t")]))).status == "completed"
    assert {name: each.error and each.error.code for name, each in (one.tasks | two.tasks).items()} == {
        "bad": "worker_lost",
        **dict.fromkeys(["slow0", "slow1", "slow2"]),
    }
    assert len(ledger("poison")) == 3


@on_sqlite
async def test_a_pool_stops_when_its_restarts_are_spent(team):
    await team.submit(tasks=[task("bad", ("poison", {}))])
    with pytest.raises(CallboardError, match=r"2 times in a minute. The last was killed by signal 9"):
        async with WorkerPool(APP, restarts=1) as pool:
            await pool.wait()
    assert pool.pids == []


@on_postgres
async def test_workers_keep_their_tasks_through_an_outage_longer_than_their_lease(team, server):
    async with WorkerPool(APP, 2, lease=1.5) as pool:
        pids = pool.pids
        await team.submit(tasks=[task(f"t{n}", ("charge", {"item": "x", "until": "go"})) for n in range(12)], id="r")
        await until(lambda: len(ledger("x")) == 12)
        server.stop()
        await asyncio.sleep(2)
        server.start()
        await asyncio.sleep(2)  # Time for each to reap the other, were it minded to.
        Path("go").touch()
        assert (await team.wait("r")).status == "completed"
        assert pool.pids == pids
    assert (len(ledger("x")), await stored(team, "r", "task_released")) == (12, [])
