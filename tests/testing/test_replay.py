import asyncio
import random

import pytest

from callboard import (
    Agent,
    AgentTeam,
    Budget,
    ConfigurationError,
    ContextOverflow,
    McpServer,
    ModelError,
    Policy,
    PromptBuilder,
    Reject,
    Rule,
    Task,
    tool,
)
from callboard.core.ports.hooks import AfterToolCall, BeforeToolCall, TaskCompleted, TaskCreated, TeammateIdle
from callboard.errors import JournalError
from callboard.testing import FunctionClient, ScriptedClient, replay
from callboard.testing.crashes import _CrashingStore
from callboard.toolkit import BoundedWorkspace, build_tools
from tests.scripts import AT_ONCE, FULL, add, call, echo_results, ledger_tool, steps, stored


class Vetoes:
    def __init__(self, kind=(), when=lambda event: True):
        self.kind, self.when = kind, when

    def on_event(self, event):
        return Reject("Not so.") if isinstance(event, self.kind) and self.when(event) else None


def shop(ledger, instructions="Sell.", tools=None, **options):
    model = steps([call("add", a=1, b=2), call("charge", item="tea"), call("add", a="x")], echo_results)
    agent = Agent("clerk", model, instructions=instructions, tools=tools or [add, ledger_tool(ledger)], **options)
    return AgentTeam([agent], policy=FULL)


async def test_unchanged_code_differs_nowhere_and_needs_no_model_tool_or_key():
    team = shop(ledger := [])
    await team.run("Go", id="r")
    before = await stored(team, "r")
    team.agents[0].model = "anthropic:no-key"
    report = await replay(team.replace(hooks=[Vetoes()]), "r")
    assert report.ok and report.decisions >= 8 and report.events == len(before)
    assert ledger == ["tea"] and await stored(team, "r") == before


class Shouting(PromptBuilder):
    def build_user_message(self, task):
        return task.title.upper()


@tool(name="add", effects="read")
def other_add(a: int, b: int) -> int:
    """Sum them."""


@pytest.mark.parametrize("recorded_hooks", [[], [Vetoes()]])
@pytest.mark.parametrize(
    ("agent", "options", "what", "today"),
    [
        ({"instructions": "Haggle."}, {}, "the system prompt", "Haggle."),
        ({"prompt_builder": Shouting()}, {}, "the first message", "GO"),
        ({"tools": [add]}, {}, "the list of tools", "add"),
        ({"tools": [other_add, ledger_tool([])]}, {}, "the tool 'add'", "Sum them."),
        ({"budget": Budget(turns=1)}, {}, "the budget", "turns=1"),
        ({}, {"policy": Policy()}, "the call call_1_2 to 'charge'", "waits for a decision"),
        ({}, {"policy": Policy(mode="full", deny=[Rule(tool="charge")])}, "the call call_1_2 to 'charge'", "denied"),
        ({}, {"hooks": [Vetoes(TaskCreated)]}, "the task's start", "Not so."),
        ({}, {"hooks": [Vetoes(BeforeToolCall)]}, "the call call_1_1 to 'add'", "Not so."),
        ({}, {"hooks": [Vetoes(AfterToolCall)]}, "the result of call_1_1 to 'add'", "withheld"),
        ({}, {"hooks": [Vetoes(TaskCompleted)]}, "the answer", "Not so."),
        ({}, {"hooks": [Vetoes(TeammateIdle)]}, "the answer", "TeammateIdle"),
    ],
)
async def test_a_change_is_reported_at_its_first_point(recorded_hooks, agent, options, what, today):
    team = shop([]).replace(hooks=recorded_hooks)
    await team.run("Go", id="r")
    report = await replay(shop([], **agent).replace(**options), "r", journal=team.store)
    assert not report and report.difference.what == what and today in report.difference.today


@pytest.mark.parametrize("kind", [TaskCreated, BeforeToolCall, AfterToolCall, TaskCompleted, TeammateIdle])
async def test_a_recorded_veto_replays_and_its_removal_is_reported(kind):
    team = shop([]).replace(hooks=[Vetoes(kind)])
    await team.run("Go", id="r")
    assert await replay(team, "r")
    assert "Not so." in (await replay(team.replace(hooks=[]), "r")).difference.recorded


@pytest.mark.parametrize(("recorded", "today"), [("wait", "deny"), ("deny", "wait")])
async def test_a_change_in_what_becomes_of_unanswered_requests_is_reported(recorded, today):
    await (team := shop([]).replace(policy=Policy(unattended=recorded))).run("Go", id="r")
    assert await replay(team, "r")
    assert (await replay(team.replace(policy=Policy(unattended=today)), "r")).difference.today == today


def company(seed, **options):
    dice = random.Random(seed)

    def jittery(*replies):
        client = steps(*replies)

        async def model(messages):
            await asyncio.sleep(dice.random() / 500)
            return client._function(messages)

        return FunctionClient(model)

    plan = [call("task_create", title="One", assignee="clerk"), call("task_create", title="Two")]
    plan += [call("teammate_spawn", name="temp", role="clerk", instructions="Help."), call("task_wait")]
    helper = Agent("helper", jittery(call("add", a=1, b=1), '{"value": 2}'), tools=[add], output=dict[str, int])
    work = [call("helper", task="Add"), call("charge", item="a"), call("mail_send", to="run", text="Hi")]
    clerk = Agent("clerk", jittery(work, "", "Done"), tools=[helper, ledger_tool([])])
    return AgentTeam([Agent("lead", jittery(plan, "All done")), clerk], hooks=[Vetoes()], **options)


@pytest.mark.parametrize("point", range(0, 90, 3))
async def test_a_concurrent_team_that_crashed_and_was_decided_on_replays(point):
    team, result = company(point, journal=_CrashingStore(point)), None
    while result is None or result.status == "waiting":
        try:
            result = await team.run("Go", id="r")
            for request in result.waiting:
                await (team.settle if request.kind == "in_doubt" else team.approve)("r", request.id)
        except JournalError:
            result = None
    report = await replay(company(0), "r", journal=team.store)
    assert result.status == "completed" and report.ok, report


async def test_model_errors_compaction_mail_denials_cancels_and_follow_ups_replay():
    script = [ModelError("busy", retryable=True), call("charge", item="a"), "One", call("add", a=1, b=1)]
    script += [ContextOverflow("too long"), "A summary", call("charge", item="b"), "Two"]
    team = AgentTeam([Agent("clerk", ScriptedClient(script), tools=[add, ledger_tool([])])], retry=AT_ONCE)
    await team.run("Go", id="r")
    await team.send("r", "Hurry")
    await team.deny("r", "r1", "No")
    await team.resume("r")
    await team.resume("r", "More")
    await team.cancel("r")
    assert (await team.resume("r", "Again")).output == "Two" and await stored(team, "r", "compacted")
    assert await replay(team, "r")


async def test_a_workspace_that_has_changed_since_makes_no_difference_and_stays_untouched(tmp_path):
    def writer(instructions):
        edits = [call("edit", path="none.txt", old="a", new="b"), call("write", path="a.txt", content="a")]
        tools = build_tools(BoundedWorkspace(tmp_path))
        return AgentTeam([Agent("w", steps(edits, "Done"), instructions=instructions, tools=tools)])

    await (team := writer("Write.")).run(tasks=[Task(title="One"), Task(title="Two", depends_on=["t1"])], id="r")
    (tmp_path / "a.txt").rename(tmp_path / "b.txt")
    assert await replay(team, "r") and not (tmp_path / "a.txt").exists()
    diff = (await replay(writer("Scribble."), "r", journal=team.store)).difference.diff
    assert [line for line in diff.split("\n")[2:] if line[0] in "+-"] == ["-Write.", "+Scribble."]


async def test_an_mcp_server_is_not_started():
    @tool(name="shop__add", effects="read")
    def served(a: int) -> int:
        return a

    team = AgentTeam([Agent("a", steps(call("shop__add", a=1), "Done"), tools=[served])])
    await team.run("Go", id="r")
    today = AgentTeam([Agent("a", tools=[McpServer("shop", command="no-such-program")])])
    assert await replay(today, "r", journal=team.store)


async def test_a_file_of_events_is_a_recording_unless_a_part_is_missing(tmp_path):
    await (team := shop([])).run("Go", id="r")
    lines = [event.model_dump_json() + "\r\n" for event in await stored(team, "r")]
    (path := tmp_path / "r.jsonl").write_bytes("".join(lines).encode("utf-16"))
    assert await replay(shop([]), path) and not await replay(shop([], "Haggle."), path)
    path.write_text("".join(lines[1:]))
    with pytest.raises(ConfigurationError, match="from the first"):
        await replay(team, path)
