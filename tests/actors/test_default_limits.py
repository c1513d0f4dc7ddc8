"""What stops a run whose author set no limit."""

import pytest

from callboard import Agent, AgentTeam, Budget, Price, Task, Usage, tool
from tests.scripts import FULL, add, call, echo_results, ledger_tool, steps, stored, turn

MIB = 1024 * 1024


@pytest.mark.parametrize(
    ("price", "limit", "most"), [(Price(input=5, output=5), "usd", 25), (None, "tokens", 20_000_000)]
)
async def test_one_spending_limit_covers_all_tasks_and_can_be_raised(price, limit, most):
    model = steps("Done.", usage=Usage(input_tokens=0, output_tokens=200_000), price=price)
    model.max_tokens = 200_000
    team = AgentTeam([Agent("a", model)], journal=":memory:")
    result = await team.run(tasks=[Task(title=f"Part {n}") for n in range(110)], id="r")
    spent = result.usage.usd if price else result.usage.output_tokens
    assert (result.status, result.error.code) == ("failed", "budget_exceeded")
    assert 0.9 * most <= spent <= most
    assert f"Budget({limit}={2 * most})" in result.error.message
    assert (await team.resume("r", budget=Budget(**{limit: 10 * most}))).status == "completed"


async def test_a_limit_on_turns_does_not_lift_the_one_on_money():
    model = steps(
        call("add", a=1, b=2), usage=Usage(input_tokens=0, output_tokens=100_000), price=Price(input=10, output=10)
    )
    result = await Agent("a", model, tools=[add]).run("Go", budget=Budget(turns=100))
    assert "usd budget" in result.error.message and result.usage.usd <= 25


async def test_a_tool_that_keeps_raising_is_counted_although_another_succeeds_in_between():
    raised = []

    @tool(effects="read")
    def broken() -> str:
        raised.append(True)
        raise ConnectionError("It is down.")

    model = steps(lambda messages: call("add", a=1, b=turn(messages)) if turn(messages) % 2 else call("broken"))
    result = await Agent("a", model, tools=[add, broken]).run("Go", budget=Budget(tool_failures=2))
    assert (result.error.code, len(raised)) == ("budget_exceeded", 2)
    assert "It is down." in result.error.message


@pytest.mark.parametrize(("size", "runs"), [(4 * MIB - 100, True), (4 * MIB, False)])
async def test_arguments_past_their_limit_fail_that_call_and_are_not_stored(size, runs):
    ledger = []
    agent = Agent("a", steps(call("charge", item="x" * size), echo_results), tools=[ledger_tool(ledger)])
    team = AgentTeam([agent], journal=":memory:", policy=FULL)
    result = await team.run("Go", id="r")
    assert (len(ledger), "4 MiB" in result.output) == (runs, not runs)
    assert runs == any(len(event.model_dump_json()) > MIB for event in await stored(team, "r"))


async def test_a_reply_past_its_limit_fails_the_run_and_is_not_stored():
    team = AgentTeam([Agent("a", steps("é" * 8 * MIB))], journal=":memory:")
    assert "16 MiB" in (await team.run("Go", id="r")).error.message
    assert all(len(event.model_dump_json()) < MIB for event in await stored(team, "r"))


async def test_corrections_are_counted_in_a_row():
    replies = ["", "", call("add", a=1, b=2), "many", "3"]
    result = await Agent("a", steps(*replies), tools=[add], output=int).run("Go")
    assert result.output == 3
