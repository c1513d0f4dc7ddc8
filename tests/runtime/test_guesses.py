import pytest
from pydantic import BaseModel

from callboard import Agent, AgentTeam, ChatMessage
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
