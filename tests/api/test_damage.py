"""One run's trouble stays that run's."""

import asyncio
from decimal import Decimal
from uuid import uuid4

import pytest

from callboard import Agent, AgentPool, AgentTeam, CallboardError, JournalError, Task
from callboard.testing import FunctionClient
from tests.commands import callboard
from tests.disks import Failing, execute
from tests.scripts import Gate, steps

DAMAGE = {
    "a changed letter": "UPDATE {}events SET body = replace(body, 'Pay 10', 'Pay 90') WHERE run_id = 'bad'",
    "a lost event": "DELETE FROM {}events WHERE run_id = 'bad' AND seq = 1",
    "a lost end": "DELETE FROM {}events WHERE run_id = 'bad' AND seq = 2",
    "another type": "UPDATE {}events SET type = 'task_woken' WHERE run_id = 'bad' AND seq = 2",
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
async def test_a_damaged_run_is_named_passed_over_and_can_be_deleted(address, damage):
    team = AgentTeam([Agent("a", steps("done"))], journal=address)
    await team.run("Go", id="old")
    await team.submit("Pay 10", id="bad")
    await team.submit("Go", id="good")
    execute(address, damage)
    async with team:
        with pytest.raises(JournalError, match="Run 'bad' is damaged"):
            await team.get("bad")
        assert [run.error and run.error.code for run in await team.runs()] == [None, "damaged", None]
        assert ["'bad'" in problem for problem in await team.verify()] == [True]
        serving = asyncio.create_task(team.serve())
        assert (await team.wait("good")).output == "done"
        assert [run.id for run in (await team.snapshot()).runs] == []
        assert sorted(await team.prune(0)) == ["good", "old"]
        await team.delete("bad")
        assert not serving.done() and await team.runs() == [] == await team.verify()
        serving.cancel()
        await asyncio.wait([serving])


async def test_prune_goes_on_past_a_damaged_run_and_names_it(address, caplog):
    team = AgentTeam([Agent("a", steps("done"))], journal=address)
    for name in ("first", "bad", "last"):
        await team.run("Pay 10", id=name)
    execute(address, DAMAGE["a changed letter"])
    assert sorted(await team.prune(0)) == ["first", "last"] and "Run 'bad' is damaged" in caplog.text
    await team.delete("bad")


async def test_doctor_verifies_a_whole_journal(tmp_path):
    await Agent("a", steps("done")).run("Pay 10", id="bad", journal=(path := str(tmp_path / "j.db")))
    assert "Nothing is damaged" in callboard(tmp_path, "doctor", "--verify", "--journal", path).stdout
    execute(path, DAMAGE["a changed letter"])
    done = callboard(tmp_path, "doctor", "--verify", "--journal", path)
    assert done.returncode == 1 and "Run 'bad' is damaged" in done.stdout
    assert "damaged" in callboard(tmp_path, "runs", "--journal", path).stdout


async def test_an_argument_of_the_wrong_type_fails_that_call_alone(store):
    async with AgentTeam([Agent("a", FunctionClient(gate := Gate()))], journal=store) as team:
        run = await team.start("Go", id="r")
        await gate.reached.wait()
        for wrong in (
            lambda: team.send("r", "hi", key=uuid4()),
            lambda: team.send("r", 7),
            lambda: team.send("r", "hi", to=["a"]),
            lambda: team.remember("r", 7, "x"),
            lambda: team.remember("r", None, "x"),
            lambda: team.remember("r", "k", object()),
            lambda: team.join("r", "a", None),
            lambda: team.cancel("r", by=3),
            lambda: team.approve("r", 1),
            lambda: team.compact("r", 5),
            lambda: team.add_tasks("r", [Task(title="x", metadata={"k": object()})]),
        ):
            with pytest.raises(CallboardError):
                await wrong()
        gate.opened.set()
        assert (await run.result()).output == "through"


@pytest.mark.parametrize(
    "odd", [{"name": None}, {"cost": lambda usage: Decimal("0.5")}, {"cost": lambda usage: "dear"}]
)
async def test_an_odd_client_spoils_neither_the_journal_nor_another_run(store, odd):
    vars(model := steps("done")).update(odd)
    async with AgentTeam([Agent("odd", model), Agent("plain", steps("fine"))], journal=store) as team:
        both = await asyncio.gather(*(team.run(tasks=[Task(title="x", assignee=name)]) for name in ("odd", "plain")))
        assert both[0].status in ("completed", "failed") and both[1].output == "fine"
        assert await team.verify() == []


@pytest.mark.parametrize("commits", range(6))
async def test_a_worker_whose_disk_fills_exits_and_another_finishes_its_runs(store, commits):
    team = AgentTeam([Agent("a", steps("done"))], journal=store)
    names = [await team.submit("Go") for _ in range(20)]
    (disk := Failing(store)).commits_left = commits
    with pytest.raises(JournalError, match="disk is full"):
        await team.replace(journal=disk).serve(slots=4)
    serving = asyncio.create_task(team.serve())
    async with AgentPool(store) as pool:
        assert {(await pool.wait(name)).output for name in names} == {"done"}
    serving.cancel()
    await asyncio.wait([serving])
