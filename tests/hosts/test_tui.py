import pytest

from callboard import (
    Agent,
    AgentPool,
    AgentTeam,
    Budget,
    ChatMessage,
    LlmClient,
    Policy,
    RunSuspended,
    Task,
    Usage,
    workflow,
)
from callboard.hosts.tui.app import WatchApp
from callboard.toolkit import BoundedWorkspace, build_tools
from tests.scripts import FULL, Gate, call, echo_results, ledger_tool, steps, stored

NASTY = "\x1b]0;owned\x07[bold red]x[/]"


def screen(app):
    return "\n".join(strip.text for strip in app.screen._compositor.render_strips())


async def sees(pilot, *words):
    for _ in range(100):
        if all(word in screen(pilot.app) for word in words):
            return
        await pilot.pause(0.05)
    pytest.fail(f"{words} never came:\n{screen(pilot.app)}")


async def test_a_person_approves_denies_and_follows_up_on_a_run_that_the_view_drives():
    calls = [call("charge", item=NASTY), call("charge", item="b")]
    async with (
        AgentTeam([Agent("clerk", steps(calls, echo_results, "Again!"), tools=[ledger_tool(ledger := [])])]) as team,
        WatchApp(team, await team.start("[/Go]", id="r"), drives=True).run_test() as pilot,
    ):
        await sees(pilot, "Waiting for you 2", "[/Go]", "needs you")
        await pilot.press("a")
        await sees(pilot, "item: \\x1b]0;owned\\x07[bold red]x[/]")
        await pilot.press("escape")
        assert not await stored(team, "r", "request_decided")
        await pilot.press("a", "y")
        await sees(pilot, "Waiting for you 1")
        await pilot.press("d", *"no way", "enter")
        await sees(pilot, "completed", "no way", "1/1 tasks")
        assert ledger == [NASTY] and "\x1b" not in screen(pilot.app)
        await pilot.press("m", *"more", "enter")
        await sees(pilot, "Again!")


async def test_a_watcher_sends_mail_and_leaves_the_run_going(tmp_path):
    gate = Gate()
    model = steps(call("gate"), lambda messages: messages[-1].text)
    team = AgentTeam([Agent("a", model, tools=[gate.tool()])], journal=tmp_path / "j.db", budget=Budget(tokens=90_000))
    async with team.start("Go", id="r") as run:
        async with AgentPool(tmp_path / "j.db") as pool, WatchApp(pool, "r").run_test(notifications=True) as pilot:
            await sees(pilot, "gate()", "running", "of 90.0k tokens")
            await pilot.press("m", *"and quick", "enter")
            await sees(pilot, "Sent to a")
            await pilot.press("q")
        gate.opened.set()
        assert (await run.result()).output == "and quick"


async def test_a_person_cancels_one_task_and_then_the_run():
    async with AgentTeam([Agent("a", steps(call("gate")), tools=[Gate().tool()])]) as team:
        run = await team.start(tasks=[Task(title="One"), Task(title="Two")], id="r")
        async with WatchApp(team, "r").run_test() as pilot:
            await sees(pilot, "2 running")
            await pilot.press("tab", "tab", "down", "x", "y")
            await sees(pilot, "1 running")
            assert [task.status for task in (await team.get("r")).tasks.values()] == ["running", "cancelled"]
            await pilot.press("c", "y")
            assert (await run.result()).status == "cancelled"


async def test_a_call_in_doubt_is_settled(monkeypatch):
    monkeypatch.setattr("callboard.actors.run.coordinator.SUSPENSION_GRACE", 0)
    gate = Gate()
    team = AgentTeam(
        [Agent("a", steps(call("gate"), echo_results), tools=[gate.tool(effects="external")])], policy=FULL
    )
    async with team.start("Go", id="r") as run:
        await gate.reached.wait()
    with pytest.raises(RunSuspended):
        await run.result()
    await team.resume("r")
    async with team, WatchApp(team, "r").run_test() as pilot:
        await sees(pilot, "may have called")
        await pilot.press("s", *"paid", "enter")
        await sees(pilot, "callboard resume")
    assert (await team.resume("r")).output == "paid"


async def test_text_streams_in_before_the_reply_is_stored():
    class Slow(LlmClient):
        async def chat(self, messages, tools):
            raise NotImplementedError

        async def stream(self, messages, tools, on_delta, max_tokens=None):
            on_delta("text", "Half a ")
            await gate()
            return ChatMessage.assistant("Half a loaf"), Usage()

    gate = Gate()
    async with AgentTeam([Agent("a", Slow())]) as team, WatchApp(team, await team.start("Go")).run_test() as pilot:
        await sees(pilot, "Half a ▍", "writing")
        gate.opened.set()
        await sees(pilot, "Half a loaf")
        assert "▍" not in screen(pilot.app)


async def test_a_subagent_is_in_the_tree_and_its_long_diff_can_be_read_to_the_end(tmp_path):
    content = "".join(f"line {number}\n" for number in range(60))
    tools = build_tools(BoundedWorkspace(tmp_path), ["write"])
    scribe = Agent("scribe", steps(call("write", path="a.txt", content=content), "Done"), tools=tools)
    team = AgentTeam([Agent("lead", steps(call("scribe", task="Write")), tools=[scribe])], policy=Policy(mode="ask"))
    await team.run("Go", id="r")
    async with team, WatchApp(team, "r").run_test() as pilot:
        await sees(pilot, "└ ◆ scribe")
        await pilot.press("down", "e")
        await sees(pilot, "+line 59")
        await pilot.press("tab", "home")
        await sees(pilot, "You are scribe")
        await pilot.press("a")
        await sees(pilot, "+line 0", "more lines · y approve")
        await pilot.press(*["pagedown"] * 6)
        await sees(pilot, "+line 59")


async def test_the_picker_switches_runs_and_a_tiny_screen_does_no_harm():
    async with AgentTeam([Agent("a", steps(lambda messages: f"Re: {messages[1].text}"))]) as team:
        await team.run("First", id="one")
        await team.run("Second", id="two")
        async with WatchApp(team, "two").run_test() as pilot:
            await sees(pilot, "Re: Second")
            await pilot.resize_terminal(20, 6)
            await pilot.press("tab", "up", "question_mark", "escape")
            await pilot.resize_terminal(160, 50)
            await pilot.press("r", "down", "enter")
            await sees(pilot, "Re: First")


async def test_a_person_answers_a_workflow_edits_its_step_and_sends_its_signal():
    charge = ledger_tool(ledger := [])

    @workflow
    async def order(flow):
        if await flow.question("Buy it?", answer=bool):
            await flow.call(charge, item="a")
        return await flow.receive("bank")

    async with (
        AgentTeam(name="shop", workflows=[order]) as team,
        WatchApp(team, await team.start(order(), id="r"), drives=True).run_test() as pilot,
    ):
        await sees(pilot, "Buy it?")
        await pilot.press("a", *"yes", "enter")
        await sees(pilot, "wants to call")
        await pilot.press("i", *'{"item":"b"}', "enter")
        await sees(pilot, "r3", "bank")
        await pilot.press("a", *"7", "enter")
        await sees(pilot, "1/1 tasks")
        assert ((await team.get("r")).output, ledger) == (7, ["b"])
