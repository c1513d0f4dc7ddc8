import asyncio
from pathlib import Path

import anyio
import pytest

from callboard import Budget, ConfigurationError, WorkerPool
from tests.api.pools import app
from tests.api.pools.app import task
from tests.api.pools.watching import APP, answer, ledger, on_postgres, on_sqlite, until
from tests.parts import need
from tests.postgres import PASSWORD
from tests.scripts import stored


async def test_the_tasks_of_one_run_and_many_small_runs_spread_over_the_workers(team):
    await team.submit(tasks=[task(f"t{n}", ("look", {"item": "a", "until": "go"})) for n in range(12)], id="big")
    async with WorkerPool(APP, 2, slots=8) as pool:
        await until(lambda: len(ledger("a")) == 12)
        assert sorted(set(ledger("a"))) == pool.pids
        Path("go").touch()
        assert (await team.wait("big")).status == "completed"
        small = [await team.submit(tasks=[task("t", ("look", {"item": "b", "until": "on"}))]) for _ in range(12)]
        await until(lambda: len(ledger("b")) == 12)
        assert sorted(set(ledger("b"))) == pool.pids
        Path("on").touch()
        assert {(await team.wait(run_id)).status for run_id in small} == {"completed"}
    assert await team.workers() == []


async def test_workers_keep_to_their_roles_and_team_while_mail_approvals_cancel_and_budgets_cross_over(team):
    foreign = await app.team("other").submit(tasks=[task("t")])
    async with WorkerPool(APP, roles=["clerk"]) as clerks, WorkerPool(APP, roles=["auditor"]) as auditors:
        say = task("say", ("look", {"item": "x", "until": "go"}), ("mail_send", {"to": "auditor", "text": "psst"}))
        await team.submit(tasks=[task("hear", ("mail_wait", {}), assignee="auditor"), say], id="mail")
        await until(lambda: stored(team, "mail", "task_waiting"))
        Path("go").touch()
        events = [event async for event in team.events("mail", follow=True, live=False)]
        result = await team.wait("mail")
        assert [event.seq for event in events] == list(range(1, result.seq + 1))
        assert [answer(result, name)["pid"] for name in ("say", "hear")] == clerks.pids + auditors.pids
        assert "psst" in answer(result, "hear")["last"]

        await team.submit(tasks=[task("t", ("refund", {"item": "r"}))], id="ask")
        [request] = (await team.wait("ask")).waiting
        assert not ledger("r")
        await team.approve("ask", request.id)
        assert (await team.wait("ask")).status == "completed"
        assert len(ledger("r")) == 1

        await team.submit(tasks=[task("t", ("look", {"item": "c", "until": "never"}))], id="cancel")
        await until(lambda: ledger("c"))
        await team.cancel("cancel")
        await until(lambda: ledger("c-cancelled"))

        calls = [("charge", {"item": "spent"})] * 5
        plan = [task(role, *calls, assignee=role) for role in ("clerk", "auditor")]
        result = await team.wait(await team.submit(tasks=plan, budget=Budget(tool_calls=7)))
        assert (result.error.code, len(ledger("spent"))) == ("budget_exceeded", 7)
    assert (await team.get(foreign)).status == "queued"


async def test_a_rate_limit_is_shared_by_the_workers(team):
    await team.submit(tasks=[task(f"t{n}") for n in range(8)], id="r")

    async def three_wait():
        return len(await stored(team, "r", "rate_limited", "task_completed")) == 8

    async with WorkerPool("tests.api.pools.app:limited", 2, grace=0):
        await until(three_wait)
    assert len(await stored(team, "r", "model_call_started")) == 5


async def test_a_worker_holds_no_more_than_its_slots_over_many_runs(team):
    ids = [await team.submit(tasks=[task(name, ("look", {"item": "x"})) for name in "ab"]) for _ in range(40)]
    stop = anyio.Event()
    serving = asyncio.create_task(team.serve(slots=3, stop=stop))
    assert {(await team.wait(run_id)).status for run_id in ids} == {"completed"}
    stop.set()
    await serving
    events = [event for run_id in ids for event in await stored(team, run_id, "task_started", "task_completed")]
    held = most = 0
    for event in sorted(events, key=lambda event: (event.time, event.type == "task_started")):
        held += 1 if event.type == "task_started" else -1
        most = max(most, held)
    assert most == 3


@on_sqlite
async def test_eight_processes_write_one_sqlite_journal(team, capfd):
    async with WorkerPool(APP, 8) as pool:
        pids = pool.pids
        plan = [task(f"t{n}", *[("charge", {"item": "x"})] * 3) for n in range(40)]
        ids = [await team.submit(tasks=plan) for _ in range(4)]
        assert {(await team.wait(run_id)).status for run_id in ids} == {"completed"}
        assert pool.pids == pids
    writers = set(ledger("x"))  # On a busy machine, a worker may find every task taken.
    assert len(ledger("x")) == 480 and len(writers) > 1 and writers <= set(pids)
    assert capfd.readouterr().err == ""


@on_postgres
async def test_the_password_is_on_no_command_line_and_out_of_a_shell_tools_reach(team, journal):
    need("bwrap", "apt-get install bubblewrap")
    # Reversed, so that redaction cannot hide a leak.
    snoop = "(env; cat /proc/*/environ /proc/*/cmdline) | tr '\\0' '\\n' | rev"
    async with WorkerPool(APP, journal=journal) as pool:
        assert PASSWORD not in Path(f"/proc/{pool.pids[0]}/cmdline").read_text()
        result = await team.wait(await team.submit(tasks=[task("t", ("bash", {"command": snoop}))]))
    [seen] = answer(result, "t")["results"]
    assert "PATH=" in seen[::-1]
    assert PASSWORD not in seen[::-1]


@on_sqlite
@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("nowhere:team", {}, "no module 'nowhere'"),
        (APP, {"roles": ["chef"]}, "roles out of: clerk, auditor"),
        ("tests.api.pools.app:in_memory", {}, "in memory"),
    ],
)
async def test_a_pool_that_cannot_work_says_why_at_once(team, name, options, cause):
    with pytest.raises(ConfigurationError, match=cause):
        async with WorkerPool(name, **options):
            pass
