import asyncio

import pytest

from callboard import Agent, AgentTeam, Budget, ConfigurationError, ModelError, Price, RateLimit, Task, Usage
from callboard.core.board import rate
from callboard.testing import FunctionClient, ScriptedClient
from tests.scripts import AT_ONCE, FULL, Gate, add, call, ledger_tool, steps, stored, turn

PRICE = Price(input=1000, output=1000)


def for_ever(messages):
    return call("add", a=turn(messages), b=1)


def looper(name="a", **options):
    return Agent(
        name,
        FunctionClient(for_ever, usage=Usage(input_tokens=90, output_tokens=10), price=PRICE),
        tools=[add],
        **options,
    )


@pytest.mark.parametrize(
    ("budget", "turns"),
    [(Budget(turns=3), 3), (Budget(tool_calls=3), 4), (Budget(tokens=1050), 10), (Budget(usd=1.05), 10)],
)
async def test_a_run_stops_at_its_budget_and_resumes_with_a_larger_one(budget, turns, journal):
    [(name, limit)] = budget.limits().items()
    team = AgentTeam([looper()], journal=journal, budget=budget)
    result = await team.run("Go", id="r")
    assert (result.status, result.error.code, result.usage.turns) == ("failed", "budget_exceeded", turns)
    assert f"The {name} budget of the run" in result.error.message
    assert result.tasks["goal"].status == "pending"
    assert (await team.resume("r")).usage == result.usage
    assert (await team.resume("r", budget=Budget(**{name: limit * 2}))).usage.turns > turns


async def test_a_limit_is_no_advice_and_the_held_call_runs_once_on_resume():
    ledger = []
    agent = Agent("a", steps([call("charge", item=item) for item in "abc"], "done"), tools=[ledger_tool(ledger)])
    team = AgentTeam([agent], policy=FULL)
    assert (await team.run("Go", id="r", budget=Budget(tool_calls=2))).error.code == "budget_exceeded"
    assert ledger == ["a", "b"]
    assert (await team.resume("r", budget=Budget(tool_calls=None))).status == "completed"
    assert ledger == ["a", "b", "c"]


async def test_a_conversation_gets_200_turns_afresh_on_each_follow_up_unless_lifted():
    team = AgentTeam([looper()], budget=Budget(usd=None))
    assert (await team.run("Go", id="r")).usage.turns == 200
    assert (await team.resume("r", "More")).usage.turns == 400
    assert (await team.resume("r", budget=Budget(turns=650))).usage.turns == 650


@pytest.mark.parametrize("on", ["agent", "task"])
async def test_an_agents_or_a_tasks_budget_fails_only_that_task(on):
    budgets = {on: Budget(turns=2)}
    team = AgentTeam([looper(budget=budgets.get("agent")), Agent("b", steps("done"))])
    result = await team.run(
        tasks=[Task(id="x", title="x", assignee="a", budget=budgets.get("task")), Task(id="y", title="y", assignee="b")]
    )
    x, y = result.tasks.values()
    assert (result.error.code, x.error.code, x.usage.turns, y.status) == (
        "tasks_failed",
        "budget_exceeded",
        2,
        "completed",
    )


@pytest.mark.parametrize("max_tokens", [None, 300])
async def test_parallel_agents_cannot_overshoot(max_tokens):
    async def slow(messages):
        await asyncio.sleep(0)
        return for_ever(messages)

    model = FunctionClient(slow, usage=Usage(input_tokens=100, output_tokens=300), price=PRICE)
    model.max_tokens = max_tokens
    team = AgentTeam([Agent("a", model, tools=[add])], concurrency=20, budget=Budget(usd=9))
    result = await team.run(tasks=[Task(title="x") for _ in range(20)])
    assert result.error.code == "budget_exceeded"
    assert 7 <= result.usage.usd <= 9


async def test_a_call_blocked_only_by_reservations_waits():
    model = steps("done", usage=Usage(input_tokens=1, output_tokens=1))
    model.max_tokens = 600
    team = AgentTeam([Agent("a", model)], budget=Budget(tokens=1000))
    result = await team.run(tasks=[Task(title="x") for _ in range(5)])
    assert result.status == "completed"
    calls = await stored(team, result.id, "model_call_started", "model_replied")
    assert [event.type for event in calls] == ["model_call_started", "model_replied"] * 5


async def test_the_reply_is_capped_to_what_is_left():
    caps = []

    class Capped(FunctionClient):
        max_tokens = 8000

        async def stream(self, messages, tools, on_delta, max_tokens=None):
            caps.append(max_tokens)
            return await self.chat(messages, tools)

    assert (await Agent("a", Capped(lambda messages: "done")).run("Go", budget=Budget(tokens=1000))).output == "done"
    assert 900 < caps[0] < 1000


async def test_unknown_usage_leaves_the_reservation_spent_but_a_refused_request_costs_nothing():
    model = ScriptedClient(
        [ModelError("429", retryable=True), *[call("add", a=1, b=n) for n in range(9)]], usage=Usage()
    )
    model.max_tokens = 300
    result = await Agent("a", model, tools=[add]).run("Go", budget=Budget(tokens=4000), retry=AT_ONCE)
    assert (result.error.code, result.usage.input_tokens) == ("budget_exceeded", None)
    assert 1 < result.usage.turns == len(model.requests) - 1 < 4


async def test_a_money_budget_needs_a_price():
    for options in ({"goal": "Go", "budget": Budget(usd=1)}, {"tasks": [Task(title="x", budget=Budget(usd=1))]}):
        team = AgentTeam([Agent("a", steps("done"))])
        with pytest.raises(ConfigurationError, match=r"price=Price\("):
            await team.run(**options)
        assert await team.runs() == []


@pytest.mark.parametrize("where", ["model", "tool"])
async def test_the_time_budget_interrupts_a_call(where):
    gate = Gate()
    model = FunctionClient(gate) if where == "model" else steps(call("gate"), "done")
    team = AgentTeam([Agent("a", model, tools=[gate.tool()])])
    result = await team.run("Go", id="r", budget=Budget(seconds=0.2))
    assert "The seconds budget" in result.error.message
    gate.opened.set()
    assert (await team.resume("r", budget=Budget(seconds=60))).status == "completed"


async def test_a_tasks_time_budget_fails_it():
    team = AgentTeam([Agent("a", FunctionClient(Gate()))])
    result = await team.run(tasks=[Task(id="x", title="x", budget=Budget(seconds=0.05))])
    assert result.tasks["x"].error.code == "budget_exceeded"


@pytest.mark.parametrize("limit", [RateLimit(requests=2), RateLimit(tokens=200)])
async def test_a_rate_limit_is_shared_by_a_teams_handles(limit, journal, monkeypatch):
    model = steps("done", usage=Usage(input_tokens=90, output_tokens=10))
    team = AgentTeam([Agent("a", model)], journal=journal, rate_limit=limit)
    await team.run("Go")
    await team.replace().run("Go")
    async with team.replace().start("Go", id="r") as run:
        held = await anext(event async for event in run.events() if event.type == "rate_limited")
    assert len(model.seen) == 2 and 0 < held.seconds <= 60
    monkeypatch.setattr(rate, "WINDOW", 0)
    assert (await team.resume("r")).output == "done"


def test_a_bad_budget_is_refused():
    for fields in ({"usd": -1}, {"dollars": 1}, {"seconds": float("nan")}):
        with pytest.raises(ConfigurationError, match=next(iter(fields))):
            Budget(**fields)


async def test_calls_of_unknown_size_do_not_overshoot_together():
    async def slow(messages):
        await asyncio.sleep(0)
        return "done"

    team = AgentTeam([Agent("a", FunctionClient(slow, usage=Usage(input_tokens=9000, output_tokens=1000)))])
    result = await team.run(tasks=[Task(title="x") for _ in range(8)], budget=Budget(tokens=35_000))
    assert (result.error.code, result.usage.total_tokens) == ("budget_exceeded", 30_000)


async def test_a_larger_budget_on_the_same_call_lifts_an_agents_too():
    team = AgentTeam([looper(budget=Budget(turns=2))])
    await team.run("Go", id="r")
    assert (await team.run("Go", id="r")).usage.turns == 2
    assert (await team.run("Go", id="r", budget=Budget(turns=9))).usage.turns == 9


@pytest.mark.parametrize(("budget", "turns"), [(Budget(tool_failures=3), 1), (None, 5)])
async def test_calls_that_fail_in_one_turn_count_once_unless_a_budget_counts_calls(budget, turns):
    assert (await Agent("a", steps([call("nope")] * 6)).run("Go", budget=budget)).usage.turns == turns
