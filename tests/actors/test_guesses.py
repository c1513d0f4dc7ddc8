import pytest
from pydantic import BaseModel

from callboard import Agent, AgentTeam, Budget, ChatMessage, Policy, Rule
from callboard.messages.chat import NativeReply
from callboard.toolkit import build_tools
from tests.scripts import FULL, add, call, ledger_tool, results, steps

READ, GUESS, RIGHT = call("read", path="in.txt"), *(call("write", path="out.txt", content=text) for text in "?7")


class Sum(BaseModel):
    total: int


@pytest.fixture
def run(tmp_path):
    (tmp_path / "in.txt").write_text("7")

    async def run(model, goal="Copy the figure from in.txt."):
        agent = Agent("a", model, tools=[build_tools(tmp_path, ["read", "write"]), ledger_tool([])])
        assert (await AgentTeam([agent], policy=FULL).run(goal)).output == "done"
        return (tmp_path / "out.txt").read_text()

    return run


async def test_a_write_beside_the_read_that_it_needs_is_held_back_and_forgotten(run):
    model = steps([READ, GUESS], RIGHT, "done")
    assert await run(model) == "7"
    assert [each.name for each in model.seen[1][2].tool_calls] == ["read"] and len(results(model.seen[1])) == 1


async def test_a_reply_with_signed_reasoning_stays_whole_and_is_told_why(run):
    reply = ChatMessage(role="assistant", tool_calls=(READ, GUESS), native=NativeReply(origin="x", data=1))
    model = steps(reply, RIGHT, "done")
    assert await run(model) == "7"
    assert results(model.seen[1])[1].startswith("Not done")


async def test_a_model_that_insists_gets_its_way(run):
    assert await run(steps([READ, GUESS], [READ, GUESS], "done")) == "?"


@pytest.mark.parametrize("calls", [[GUESS], [GUESS, READ], [READ, GUESS, call("charge", item="tea")]])
async def test_other_mixes_of_calls_run_as_they_are(run, calls):
    assert await run(steps(calls, "done")) == "?"


async def test_a_write_runs_beside_the_read_of_a_file_that_the_task_does_not_name(run):
    assert await run(steps([READ, GUESS], "done"), "Leave a mark.") == "?"


@pytest.mark.parametrize("other", [call("add", a=1, b=1), call("subtract", a=1, b=1)])
async def test_an_answer_beside_a_look_up_or_a_failed_call_is_held_back_once(other):
    model = steps(*([other, call("final_answer", total=total)] for total in (9, 2)))
    assert (await Agent("a", model, tools=[add], output=Sum).run("Go")).output == Sum(total=2)
    assert [each.name for each in model.seen[1][2].tool_calls] == [other.name]


async def test_a_model_that_answers_without_the_change_that_was_held_back_is_told(run):
    model = steps([READ, GUESS], "done", RIGHT, "done")
    assert await run(model) == "7"
    assert "Nothing came of write(out.txt)" in model.seen[2][-1].text


@pytest.mark.parametrize("path", ["./out.txt", "{}/out.txt"])
async def test_it_is_not_told_if_it_has_made_the_change_under_another_spelling(run, path, tmp_path):
    model = steps([READ, call("write", path=path.format(tmp_path), content="?")], RIGHT, "done")
    assert await run(model) == "7" and len(model.seen) == 3


async def test_it_is_told_if_its_second_try_failed(run):
    assert await run(steps([READ, GUESS], call("edit", path="out.txt", old="?", new="7"), "done", RIGHT, "done")) == "7"


async def test_it_is_not_told_to_call_a_tool_that_is_denied(tmp_path):
    agent = Agent("a", steps([READ, GUESS], "done"), tools=build_tools(tmp_path, ["read", "write"]))
    assert (await AgentTeam([agent], policy=Policy(deny=[Rule(tool="write")])).run("Copy in.txt")).usage.turns == 2


async def test_it_is_not_told_once_the_user_has_said_more(tmp_path):
    model = steps([READ, GUESS], "7")
    team = AgentTeam([Agent("a", model, tools=build_tools(tmp_path, ["read", "write"]))])
    stopped = await team.run("Copy in.txt", budget=Budget(turns=1))
    assert (await team.resume(stopped.id, "Just tell me.", budget=Budget(turns=9))).output == "7"
    assert len(model.seen) == 2


async def test_it_is_told_once_and_only_of_the_changes_that_it_has_not_made(run, tmp_path):
    model = steps([READ, GUESS, call("write", path="more.txt", content="?")], RIGHT, "done", "done")
    assert await run(model) == "7" and not (tmp_path / "more.txt").exists()
    assert len(model.seen) == 4 and "Nothing came of write(more.txt)," in model.seen[3][-1].text


@pytest.mark.parametrize(
    ("path", "goal", "saved"),
    [
        ("in.txt", "Leave a mark on main.txt.", "?"),
        ("in", "Copy in.txt", "?"),
        (".", "Leave a mark.", "?"),
        ("./in.txt", "Copy in.txt.", "7"),
    ],
)
async def test_a_file_counts_as_named_only_by_its_whole_name(run, path, goal, saved):
    assert await run(steps([call("read", path=path), GUESS], RIGHT, "done"), goal) == saved


async def test_a_call_that_is_held_back_is_no_failure(tmp_path):
    (tmp_path / "in.txt").write_text("7")
    writes = (call("write", path=f"{n}.txt", content="?") for n in range(3))
    reply = ChatMessage(role="assistant", tool_calls=(READ, *writes), native=NativeReply(origin="x", data=1))
    agent = Agent("a", steps(reply, "done"), tools=build_tools(tmp_path, ["read", "write"]))
    assert (await agent.run("Copy in.txt", budget=Budget(tool_failures=2))).output == "done"


async def test_an_answer_ahead_of_another_call_waits_for_its_result():
    model = steps([call("final_answer", total=9), call("charge", item="tea")], call("final_answer", total=2))
    agent = Agent("a", model, tools=[ledger_tool(ledger := [])], output=Sum)
    assert (await AgentTeam([agent], policy=FULL).run("Go")).output == Sum(total=2) and len(ledger) == 1
