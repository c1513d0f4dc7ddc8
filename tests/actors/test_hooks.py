import asyncio

import pytest

from callboard import (
    AfterToolCall,
    Agent,
    AgentTeam,
    BeforeToolCall,
    Continue,
    Hook,
    MessageReceived,
    PlanSubmitted,
    Reject,
    Task,
    TaskCompleted,
    TaskCreated,
    TeammateIdle,
)
from tests.scripts import FULL, add, call, echo_results, ledger_tool, steps, stored


class On(Hook):
    def __init__(self, kind, verdict):
        self.kind, self.verdict, self.seen = kind, verdict, []

    def on_event(self, event):
        if isinstance(event, self.kind):
            self.seen.append(event)
            return self.verdict(event)
        return Continue()


async def test_hooks_see_every_point_in_order():
    hook = On(object, lambda event: None)
    await Agent("a", steps(call("add", a=1, b=2), "3"), tools=[add]).run("Go", hooks=[hook], metadata={"n": 1})
    points = [MessageReceived, TaskCreated, BeforeToolCall, AfterToolCall, TaskCompleted, TeammateIdle]
    assert list(map(type, hook.seen)) == points
    assert (hook.seen[3].result.text, hook.seen[4].output, hook.seen[4].metadata) == ("3", "3", {"n": 1})


async def test_a_rejected_answer_goes_back_with_the_feedback():
    hook = On(TaskCompleted, lambda event: Reject("Cite a source") if event.output == "draft" else None)
    result = await Agent("a", steps("draft", lambda messages: messages[-1].text)).run("Go", hooks=[hook])
    assert result.output == "[An automatic note, not from the user] Your answer was sent back: Cite a source"


@pytest.mark.parametrize(("kind", "status"), [(TaskCompleted, "failed"), (TeammateIdle, "completed")])
async def test_sending_back_has_a_bound(kind, status):
    result = await Agent("a", steps("draft")).run("Go", hooks=[On(kind, lambda event: Reject("No"))])
    assert (result.status, result.usage.turns) == (status, 4)


async def test_a_rejected_task_is_not_created_for_a_lead_and_fails_in_a_plan():
    hook = On(TaskCreated, lambda event: None if event.task.description else Reject("Describe it"))
    team = AgentTeam(
        [Agent("lead", steps(call("task_create", title="x"), echo_results)), Agent("b", steps("done"))], hooks=[hook]
    )
    result = await team.run("Go")
    assert (result.output, list(result.tasks)) == ("Rejected: Describe it", ["goal"])
    result = await team.run(tasks=[Task(title="x", assignee="b"), Task(title="y", description="z", assignee="b")])
    assert [task.error and task.error.code for task in result.tasks.values()] == ["hook_rejected", None]


async def test_a_rejected_plan_reaches_no_one():
    agent = Agent("a", steps(call("plan_submit", plan="wing it"), echo_results), plan_approval="person")
    result = await agent.run("Go", hooks=[On(PlanSubmitted, lambda event: Reject(f"Not '{event.plan}'"))])
    assert result.output == "Rejected: Not 'wing it'"


async def never(event):
    await asyncio.Event().wait()


@pytest.mark.parametrize("verdict", [lambda event: Reject("No"), lambda event: 1 / 0, lambda event: False, never])
async def test_a_gate_that_rejects_raises_or_hangs_denies_the_call(verdict):
    hook, ledger = On(BeforeToolCall, verdict), []
    hook.timeout = 0.2 if verdict is never else 30
    agent = Agent("a", steps(call("charge", item="x")), tools=[ledger_tool(ledger)])
    result = await agent.run("Go", hooks=[hook], policy=FULL)
    assert (ledger, result.error.code) == ([], "budget_exceeded")


async def test_an_observer_that_raises_is_only_logged(caplog):
    hook = On(BeforeToolCall, lambda event: 1 / 0)
    hook.gates = False
    result = await Agent("a", steps(call("add", a=1, b=2), echo_results), tools=[add]).run("Go", hooks=[hook])
    assert result.output == "3" and "ZeroDivisionError" in caplog.text


async def test_a_hook_cannot_alter_a_call():
    hook, ledger = On(BeforeToolCall, lambda event: event.call.arguments.update(item="other")), []
    await Agent("a", steps(call("charge", item="x"), "done"), tools=[ledger_tool(ledger)]).run(
        "Go", hooks=[hook], policy=FULL
    )
    assert ledger == ["x"]


async def test_a_rejected_result_is_withheld_but_journaled():
    agent = Agent("a", steps(call("add", a=20, b=22), echo_results), tools=[add])
    team = AgentTeam([agent], hooks=[On(AfterToolCall, lambda event: Reject("Private"))])
    result = await team.run("Go")
    assert result.output == "The call ran (completed), but its result was withheld: Private"
    assert [event.text for event in await stored(team, result.id, "tool_call_finished")] == ["42"]


async def test_a_recorded_verdict_is_not_asked_for_again(journal):
    hook = On((TaskCreated, BeforeToolCall), lambda event: None)
    agent = Agent("a", steps(call("charge", item="x"), "done"), tools=[ledger_tool([])])
    team = AgentTeam([agent], journal=journal, hooks=[hook])
    [request] = (await team.run("Go", id="r")).waiting
    await team.approve("r", request.id)
    assert (await team.replace().resume("r")).status == "completed"
    assert len(hook.seen) == 2


async def test_a_board_tools_result_can_be_withheld_too():
    agent = Agent("a", steps(call("team_memory"), echo_results), teamwork=["memory"])
    assert "withheld" in (await agent.run("Go", hooks=[On(AfterToolCall, lambda event: Reject("No"))])).output
