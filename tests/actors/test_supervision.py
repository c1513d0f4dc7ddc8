import asyncio
from contextlib import suppress

import pytest

from callboard import Agent, AgentPool, AgentTeam, ModelError, PromptBuilder, Retry, RunConflict, Task, define_tool
from callboard.actors.task.model_call import ModelCaller
from callboard.errors import Refusal
from callboard.testing import FunctionClient, ScriptedClient
from tests.scripts import AT_ONCE, FULL, Gate, add, call, echo_results, ledger_tool, steps, stored


async def test_a_task_that_is_retried_repeats_no_effect(journal):
    ledger = []
    model = ScriptedClient([call("charge", item="a"), call("charge", item="b"), ConnectionError("reset"), "done"])
    team = AgentTeam([Agent("a", model, tools=[ledger_tool(ledger)])], journal=journal, policy=FULL, retry=AT_ONCE)
    result = await team.run("Go")
    assert (result.output, ledger) == ("done", ["a", "b"])
    assert list(model.requests[3]) == list(model.requests[2])
    assert [event.epoch for event in await stored(team, result.id, "task_started")] == [1, 2]


async def test_a_long_conversation_is_recalled_page_by_page(journal, monkeypatch):
    monkeypatch.setattr("callboard.actors.process.run_journal.PAGE", 3)
    model = steps(*(call("add", a=n, b=1) for n in range(4)), "done", echo_results)
    team = AgentTeam([Agent("a", model, tools=[add])], journal=journal)
    await team.run("Go", id="r")
    assert (await team.resume("r", "Again")).output == "1 | 2 | 3 | 4"


async def test_a_crashed_agent_restarts_from_the_journal(monkeypatch):
    ledger, crashes, record = [], [None, RuntimeError("bug"), None], ModelCaller._record

    async def faulty(self, event):
        if crashes and (error := crashes.pop(0)):
            raise error
        await record(self, event)

    monkeypatch.setattr(ModelCaller, "_record", faulty)
    team = AgentTeam(
        [Agent("a", steps(call("charge", item="a"), echo_results), tools=[ledger_tool(ledger)])], policy=FULL
    )
    result = await team.run("Go")
    assert (result.output, ledger) == ("charged a", ["a"])
    assert [event.detail for event in await stored(team, result.id, "task_released")] == ["RuntimeError: bug"]


async def test_the_fourth_crash_in_a_minute_fails_the_task_even_across_processes(journal):
    gate, calls = Gate(), []

    class Faulty(PromptBuilder):
        async def build_user_message(self, task):
            calls.append(task.id)
            if len(calls) == 3:
                await gate()
            raise KeyError("template")

    team = AgentTeam([Agent("a", steps("done"))], journal=journal, prompt_builder=Faulty())
    async with team.start(tasks=[Task(id="x", title="x"), Task(id="y", title="y", depends_on=["x"])], id="r"):
        await gate.reached.wait()
    result = await team.replace().resume("r")
    assert len(calls) == 5
    assert (result.tasks["x"].error.code, result.tasks["y"].status) == ("crashed", "skipped")
    assert "KeyError: 'template'" in result.error.message


def charge(item: str):
    return "charged"


def charge_more(item: str, amount: int = 1):
    return "charged more"


@pytest.mark.parametrize(
    ("tools", "difference", "accepted"),
    [
        ([], "the tool 'charge' is gone", "There is no tool"),
        ([define_tool(charge, effects="read")], r"from \[external\] to \[read\]", "charged"),
        (
            [define_tool(charge_more, name="charge", effects="external")],
            r"schema of 'charge' changed \(amount\)",
            "more",
        ),
    ],
)
async def test_a_resume_with_changed_code_says_what_differs(tools, difference, accepted):
    model = steps(call("charge", item="a"), echo_results)
    team = AgentTeam([Agent("a", model, tools=[define_tool(charge, effects="external")])])
    await team.approve("r", (await team.run("Go", id="r")).waiting[0].id)
    changed, before = team.replace(agents=[Agent("a", model, tools=tools)]), await team.get("r")
    with pytest.raises(RunConflict, match=difference):
        await changed.resume("r")
    assert await team.get("r") == before
    assert accepted in (await changed.resume("r", accept_changes=True)).output


async def test_a_follow_up_gets_the_new_instructions_but_keeps_its_tools():
    model = steps("done")
    team = AgentTeam([Agent("a", model, instructions="Old", tools=[define_tool(charge, effects="external")])])
    await team.run("Go", id="r")
    offered = model.tools
    tools = [define_tool(charge, effects="external", description="Reworded"), define_tool(charge_more, effects="read")]
    await team.replace(agents=[Agent("a", model, instructions="New", tools=tools)]).resume("r", "Again")
    assert model.tools == offered
    assert model.seen[1][0].text == model.seen[0][0].text.replace("Old", "New") != model.seen[0][0].text


async def test_a_resume_without_one_of_the_agents_says_so():
    team = AgentTeam([Agent("a"), Agent("b")], model=steps("done"))
    await team.submit("Go", id="r")
    with pytest.raises(RunConflict, match="needs the agents b"):
        await team.replace(agents=team.agents[:1]).resume("r")


@pytest.mark.parametrize("error", [SystemExit(1), asyncio.CancelledError()])
async def test_a_model_that_exits_or_cancels_itself_fails_only_its_task(error):
    def model(messages):
        raise error

    team = AgentTeam([Agent("a", steps(model)), Agent("b", steps("done"))])
    result = await team.run(tasks=[Task(title="x", assignee="a"), Task(title="y", assignee="b")])
    assert [task.status for task in result.tasks.values()] == ["failed", "completed"]


async def test_a_timed_out_tool_can_clean_up_but_cannot_hold_the_run():
    log, enough = [], asyncio.Event()

    async def stubborn():
        while not enough.is_set():
            try:
                await enough.wait()
            except asyncio.CancelledError:
                await asyncio.sleep(0)
                log.append("rolled back")

    tools = [define_tool(stubborn, effects="read", timeout=0.01)]
    result = await Agent("a", steps(call("stubborn"), echo_results), tools=tools).run("Go")
    enough.set()
    assert result.output.startswith("Timed out") and log == ["rolled back"]


@pytest.mark.parametrize("waits", [False, True])
async def test_a_tool_that_cancels_its_own_task_does_not_take_the_run_with_it(waits):
    async def reckless():
        asyncio.current_task().cancel()
        if waits:
            await asyncio.sleep(0)
        return "returned"

    tools = [define_tool(reckless, effects="read")]
    result = await Agent("a", steps(call("reckless"), echo_results), tools=tools).run("Go")
    assert result.output.startswith("CancelledError" if waits else "returned")


@pytest.mark.parametrize("waits", [False, True])
@pytest.mark.parametrize("fails", [False, True])
async def test_a_watchdog_that_a_tool_leaves_behind_does_not_cancel_a_later_call(waits, fails):
    alarm = asyncio.get_running_loop().create_future()

    async def fetch():
        alarm.add_done_callback(asyncio.current_task().cancel)
        if waits:
            await asyncio.sleep(0)
        if fails:
            raise Refusal("not fetched")
        return "fetched"

    async def pay():
        alarm.set_result(None)
        await asyncio.sleep(0)
        return "paid"

    tools = [define_tool(fetch, effects="read"), define_tool(pay, effects="external")]
    result = await Agent("a", steps(call("fetch"), call("pay"), echo_results), tools=tools).run("Go", policy=FULL)
    assert result.output.endswith("fetched | paid")


async def test_a_model_that_ignores_its_timeout_cannot_hold_the_run(monkeypatch):
    monkeypatch.setattr("callboard.actors.isolation.CLEAN_UP", 0.01)
    enough = asyncio.Event()

    async def deaf(messages):
        with suppress(asyncio.CancelledError):
            await enough.wait()
        await enough.wait()
        return "too late"

    result = await Agent("a", FunctionClient(deaf)).run("Go", retry=Retry(tries=1, first_wait=0, timeout=0.01))
    enough.set()
    assert result.error.code == "model_error" and "no answer in 0.01 s" in result.error.message


async def test_a_process_counts_as_alive_until_its_cancelled_tools_have_cleaned_up(tmp_path, monkeypatch):
    monkeypatch.setattr("callboard.actors.isolation.CLEAN_UP", 30)
    reached, seen = asyncio.Event(), []

    async def tidy():
        try:
            reached.set()
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.05)
            seen.extend(await AgentPool(tmp_path / "j.db").workers())

    agent = Agent("a", steps(call("tidy")), tools=[define_tool(tidy, effects="read")])
    async with AgentTeam([agent], journal=tmp_path / "j.db").start("Go"):
        await reached.wait()
    assert [worker.state for worker in seen] == ["alive"]


async def test_a_stall_names_the_failure_behind_it():
    agents = [Agent("a", ScriptedClient([ModelError("no credit")])), Agent("b", steps(call("mail_wait")))]
    result = await AgentTeam(agents).run(tasks=[Task(title="x", assignee="a"), Task(title="y", assignee="b")])
    assert result.error.code == "stalled" and "'t1' failed: no credit" in result.error.message


@pytest.mark.parametrize("turns", range(4))
async def test_a_run_that_is_cancelled_just_as_its_clients_have_opened_ends(turns):
    class Opening(FunctionClient):
        async def __aenter__(self):
            def cancel(left):
                return asyncio.get_running_loop().call_soon(cancel, left - 1) if left else running.cancel()

            cancel(turns)
            return self

    running = asyncio.create_task(AgentTeam([Agent("a", Opening(Gate()))]).run("Go"))
    with pytest.raises(asyncio.CancelledError):
        await running
