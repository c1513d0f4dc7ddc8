import asyncio
import logging
from datetime import date
from decimal import Decimal

import pytest
from pydantic import BaseModel

from callboard import (
    AfterToolCall,
    Agent,
    BeforeToolCall,
    Budget,
    Hook,
    Policy,
    Reject,
    Replace,
    StepFailed,
    ToolContext,
    tool,
    workflow,
)
from callboard.errors import ConfigurationError
from callboard.testing import FunctionClient, crash_test
from tests.actors.workflow.conftest import Shop
from tests.scripts import Gate, add, call, echo_results, steps, stored


class Invoice(BaseModel):
    number: str
    total: Decimal
    due: date


INVOICE = Invoice(number="A-1", total=Decimal("10.50"), due=date(2026, 1, 31))


async def test_a_workflow_calls_tools_and_agents_on_every_store(shop, store):
    extractor = Agent("extractor", steps(call("final_answer", **INVOICE.model_dump(mode="json"))), output=Invoice)

    @workflow
    async def book(flow, times: int) -> Invoice:
        invoice = await flow.ask(extractor, "Extract it")
        for _ in range(await flow.call(add, a=times, b=1)):
            await flow.call(shop.pay, item=invoice.number)
        return invoice

    team = shop.team(book, agents=[extractor], journal=store)
    result = await team.run(book(1), id="r")
    assert (result.status, result.output, result.usage.turns) == ("completed", INVOICE, 1)
    assert (await team.run(book(1), id="r")).output == INVOICE
    assert shop.effects == ["A-1", "A-1"]


async def test_the_first_run_and_a_replay_both_get_the_decoded_value(shop):
    seen = []

    @tool(effects="read")
    def typed() -> list[Invoice]:
        return [INVOICE]

    @tool(effects="read")
    def untyped():
        return (1, date(2026, 1, 31))

    @tool(effects="read")
    def long() -> str:
        return "12" * 200_000

    @workflow
    async def look(flow):
        values = [await flow.call(each) for each in (typed, untyped, long)]
        seen.append([*values, await flow.now(), await flow.uuid()])
        await flow.question("Go on?")

    [request] = (await shop.team(look).run(look(), id="r")).waiting
    await shop.team(look).answer("r", request.id, "yes")
    await shop.team(look).resume("r")
    assert seen[0] == seen[1]
    assert seen[0][:3] == [[INVOICE], [1, "2026-01-31"], "12" * 200_000]


async def test_a_step_passes_the_policy_and_waits_for_approval(shop):
    @workflow
    async def buy(flow):
        await flow.call(shop.pay, item="a")
        try:
            await flow.call(shop.pay, item="b")
        except StepFailed as failure:
            return [failure.status, "too dear" in str(failure)]

    team = shop.team(buy, policy=Policy())
    [first] = (await team.run(buy(), id="r")).waiting
    assert (first.kind, first.tool, first.arguments, shop.effects) == ("approval", "pay", {"item": "a"}, [])
    await team.approve("r", first.id, arguments={"item": "c"})
    [second] = (await team.resume("r")).waiting
    await team.deny("r", second.id, "too dear")
    assert ((await team.resume("r")).output, shop.effects) == (["denied", True], ["c"])


async def test_hooks_judge_a_step_and_its_result(shop):
    class Guard(Hook):
        def on_event(self, event):
            if isinstance(event, BeforeToolCall) and event.call.arguments["item"] == "gun":
                return Reject("not that")
            return Replace("masked") if isinstance(event, AfterToolCall) else None

    @workflow
    async def buy(flow, item: str) -> str:
        return await flow.call(shop.pay, item=item)

    team = shop.team(buy, hooks=[Guard()])
    assert (await team.run(buy("pen"))).output == "masked"
    assert "not that" in (await team.run(buy("gun"))).error.message
    assert shop.effects == ["pen"]


async def test_the_runs_budget_covers_steps_and_agents(shop):
    writer = Agent("writer", steps("text"))

    @workflow
    async def paying(flow):
        while True:
            await flow.call(shop.pay, item="a")

    @workflow
    async def asking(flow):
        for _ in range(5):
            await flow.ask(writer, "Write")

    team = shop.team(paying, asking, agents=[writer])
    assert (await team.run(paying(), budget=Budget(tool_calls=3))).error.code == "budget_exceeded"
    assert len(shop.effects) == 3
    stopped = await team.run(asking(), id="r", budget=Budget(turns=2))
    assert (stopped.status, stopped.usage.turns) == ("failed", 2)
    done = await team.resume("r", budget=Budget(turns=10))
    assert (done.status, done.usage.turns) == ("completed", 5)


async def test_cancelling_the_run_cancels_its_agents_and_no_step_follows(shop):
    gate = Gate()

    @workflow
    async def slow(flow):
        try:
            await flow.ask("writer", "Write")
        finally:
            await flow.call(shop.pay, item="late")

    team = shop.team(slow, agents=[Agent("writer", FunctionClient(gate))])
    async with team.start(slow()) as run:
        await gate.reached.wait()
        await run.cancel()
        assert (await run.result()).status == "cancelled"
        await gate.cancelled.wait()
    assert shop.effects == []


async def test_a_map_keeps_the_order_of_its_items_and_its_width(shop):
    running, widths = set(), []

    @tool(effects="read")
    async def square(n: int) -> int:
        running.add(n)
        widths.append(len(running))
        await asyncio.sleep(0.05 * (6 - n))
        running.discard(n)
        return n * n

    @workflow
    async def squares(flow) -> list[int]:
        return await flow.map(lambda flow, n: flow.call(square, n=n), range(6), concurrency=3)

    assert ((await shop.team(squares).run(squares())).output, max(widths)) == ([0, 1, 4, 9, 16, 25], 3)


@pytest.mark.parametrize("catches", [True, False])
async def test_one_failed_item_loses_no_other(shop, catches):
    @workflow
    async def buy(flow):
        paid = await flow.map(lambda flow, item: flow.call(shop.pay, item=item), "abc", return_exceptions=catches)
        return [each.status if isinstance(each, StepFailed) else each for each in paid]

    shop.broken = {"a"}
    result = await shop.team(buy).run(buy())
    assert sorted(shop.effects) == ["b", "c"]
    assert result.output == ["failed", "paid b", "paid c"] if catches else "no stock of a" in result.error.message


async def test_a_workflow_calls_another_and_is_an_agents_tool(shop):
    @workflow
    async def order(flow, item: str) -> dict[str, str]:
        """Pay for an item and ship it."""
        return {"pay": await flow.call(shop.pay, item=item), "ship": await flow.call(shop.ship, item=item)}

    @workflow
    async def both(flow) -> list[dict[str, str]]:
        return await flow.gather(lambda flow: flow.call(order("a")), lambda flow: flow.call(order, item="b"))

    clerk = Agent("clerk", steps(call("order", item="c"), echo_results), tools=[order])
    team = shop.team(both, agents=[clerk])
    assert [each["pay"] for each in (await team.run(both())).output] == ["paid a", "paid b"]
    assert "paid c" in (await team.run("Order c")).output
    assert len(shop.effects) == 6


async def test_a_step_gets_the_runs_deps(shop):
    @tool(effects="read")
    def whose(context: ToolContext) -> str:
        return context.deps

    @workflow
    async def look(flow):
        return [await flow.call(whose), flow.deps, flow.metadata["n"], flow.run_id]

    result = await shop.team(look).run(look(), id="r", deps="mine", metadata={"n": 1})
    assert result.output == ["mine", "mine", 1, "r"]


async def in_a_task_group(flow):
    async with asyncio.TaskGroup() as group:
        for _ in range(2):
            group.create_task(flow.now())


MISUSES = {
    "flow.map": in_a_task_group,
    "flow.gather": lambda flow: asyncio.gather(flow.call(add, a=1, b=1), flow.call(add, a=1, b=2)),
    "cannot be stored as JSON": lambda flow: flow.call(add, a=object(), b=1),
    "not in the team": lambda flow: flow.ask(Agent("stranger"), "Hello"),
    "Give each a key of its own": lambda flow: flow.map(lambda flow, n: flow.now(), [1, 1], key=str),
    "takes functions": lambda flow: flow.gather(flow.now()),
    "timeout of its own": lambda flow: asyncio.wait_for(flow.call(Gate().tool()), 0.05),
    "number of seconds": lambda flow: flow.sleep("1h"),
}


@pytest.mark.parametrize("advice", MISUSES)
async def test_misuse_fails_at_once_with_the_way_out(shop, advice):
    @workflow
    async def wrong(flow):
        await MISUSES[advice](flow)

    assert advice in (await shop.team(wrong).run(wrong())).error.message


async def test_a_wrong_start_is_refused_before_anything_is_stored(shop):
    @workflow
    async def count(flow, n: int): ...

    with pytest.raises(ConfigurationError, match="n: Input should be a valid integer"):
        count("many")
    with pytest.raises(ConfigurationError, match=r"workflows=\[count\]"):
        await shop.team(agents=[Agent("a", steps("done"))]).run(count(1))
    with pytest.raises(ConfigurationError, match="async def"):
        workflow(lambda flow: None)


@pytest.mark.parametrize("error", [ZeroDivisionError("oops"), SystemExit("oops")])
async def test_an_exception_fails_only_its_run_and_is_logged(shop, caplog, error):
    @workflow
    async def divide(flow, fails: bool):
        await flow.sleep(0.01)
        if fails:
            raise error

    async with shop.team(divide) as team:
        with caplog.at_level(logging.WARNING, "callboard"):
            bad, good = await asyncio.gather(team.run(divide(True)), team.run(divide(False)))
    assert (bad.error.code, good.status) == ("workflow_error", "completed")
    assert "in divide" in str([vars(record) for record in caplog.records])


async def test_a_loop_without_end_meets_the_limit_or_goes_on_as_a_new_run(shop, monkeypatch):
    monkeypatch.setattr("callboard.actors.workflow.execution.MOST_STEPS", 5)

    @workflow
    async def endless(flow):
        while True:
            await flow.now()

    @workflow
    async def rounds(flow, left: int) -> str:
        await flow.call(shop.pay, item=str(left))
        return await flow.continue_as_new(left - 1) if left else "done"

    team = shop.team(endless, rounds)
    assert "continue_as_new" in (await team.run(endless())).error.message
    result = await team.run(rounds(2), id="r")
    assert (result.id, result.output, shop.effects) == ("r~3", "done", ["2", "1", "0"])
    assert len(await stored(team, "r~2", "tool_call_started")) == 1


async def test_no_crash_repeats_or_loses_a_step():
    def scenario():
        shop = Shop(None)

        async def item(flow, name):
            await flow.call(shop.pay, item=await flow.ask("namer", name))

        @workflow
        async def everything(flow):
            await flow.map(item, "ab", key=str)
            if await flow.question("Ship?", answer=bool):
                await flow.sleep(86400)
                await flow.call(shop.ship, item=await flow.receive("address"))

        namer = Agent("namer", FunctionClient(lambda messages: messages[-1].text[-1]))
        return shop.team(everything, agents=[namer]), shop.effects

    [everything] = scenario()[0].options["workflows"]
    report = await crash_test(scenario, everything(), respond=lambda r: "home" if r.kind == "signal" else None)
    assert report.problems == [] and report.commits > 8


async def test_an_agent_that_a_workflow_asks_gets_team_tools_only_if_it_names_them(shop):
    plain, chatty = steps("done"), steps("done")

    @workflow
    async def both(flow):
        return [await flow.ask(name, "Work") for name in ("plain", "chatty")]

    await shop.team(both, agents=[Agent("plain", plain), Agent("chatty", chatty, teamwork=["memory"])]).run(both())
    assert not plain.tools and "team_memory" in [each.name for each in chatty.tools]
