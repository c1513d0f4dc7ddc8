import asyncio

import pytest
from pydantic import SecretStr

from callboard import Agent, AgentPool, StepFailed, tool, workflow
from callboard.errors import CodeChanged, ConfigurationError
from callboard.testing import replay, replay_unfinished
from tests.scripts import add, call, echo_results, steps


def order(*plan):
    """A workflow that makes these steps. `...` is a question."""

    @workflow(name="order")
    async def run(flow):
        for each in plan:
            await (flow.question("Go on?") if each is ... else flow.call(each[0], **each[1]))

    return run


async def deploy(shop, old, new, **options):
    """Run the old code up to its question, answer it, and go on with the new code."""
    await shop.team(old).run(old(), id="r")
    await AgentPool(shop.journal).answer("r", "r1", "yes")
    return await shop.team(new).resume("r", **options)


@pytest.mark.parametrize("change", ["renamed", "removed", "other arguments", "added before"])
async def test_a_mismatch_runs_nothing_and_shows_the_difference(shop, change):
    @tool(effects="external")
    async def charge(item: str):
        shop.effects.append(item)

    pay, ship = (shop.pay, {"item": "a"}), (shop.ship, {"item": "a"})
    old = order(pay, ..., ship)
    new = {
        "renamed": order((charge, {"item": "a"}), ..., ship),
        "removed": order(..., ship),
        "other arguments": order((shop.pay, {"item": "b"}), ..., ship),
        "added before": order(ship, pay, ...),
    }[change]
    with pytest.raises(CodeChanged, match=r"recorded the step 'pay' with .*\"a\".*flow.patched"):
        await deploy(shop, old, new)
    assert shop.effects == ["a"]
    assert (await shop.team(old).resume("r")).status == "completed"
    assert shop.effects == ["a", "shipped a"]


async def test_a_new_step_that_only_reads_strands_no_run(shop):
    pay = (shop.pay, {"item": "a"})
    assert (await deploy(shop, order(pay, ...), order((add, {"a": 1, "b": 2}), pay, ...))).status == "completed"


async def test_changes_can_be_accepted(shop):
    old, new = order((shop.pay, {"item": "a"}), ...), order(..., (shop.ship, {"item": "a"}))
    assert (await deploy(shop, old, new, accept_changes=True)).status == "completed"
    assert shop.effects == ["a", "shipped a"]


async def test_patched_keeps_both_ways(shop):
    @workflow(name="order")
    async def new(flow):
        if await flow.patched("ship first"):
            await flow.call(shop.ship, item="a")
        await flow.call(shop.pay, item="a")
        await flow.question("Go on?")

    assert (await deploy(shop, order((shop.pay, {"item": "a"}), ...), new)).status == "completed"
    await shop.team(new).run(new(), id="later")
    await AgentPool(shop.journal).answer("later", "r1", "yes")
    assert (await shop.team(new).resume("later")).status == "completed"
    assert shop.effects == ["a", "shipped a", "a"]


def mapping(shop, items, key):
    @workflow(name="order")
    async def run(flow):
        async def buy(flow, item):
            await asyncio.sleep(0.02 * items.index(item))
            return await flow.call(shop.pay, item=item)

        paid = await flow.map(buy, items, key=key)
        await flow.question("Go on?")
        return paid

    return run


async def test_items_with_keys_get_their_own_results_in_any_order(shop):
    result = await deploy(shop, mapping(shop, "abc", str), mapping(shop, "cab", str))
    assert (result.output, shop.effects) == (["paid c", "paid a", "paid b"], list("abc"))


@pytest.mark.parametrize(("items", "old_key", "new_key"), [("cab", None, None), ("abc", str, str.upper)])
async def test_no_item_gets_anothers_result_or_is_paid_under_a_new_key(shop, items, old_key, new_key):
    with pytest.raises(CodeChanged):
        await deploy(shop, mapping(shop, "abc", old_key), mapping(shop, items, new_key))
    assert shop.effects == list("abc")


async def test_replay_checks_the_unfinished_runs_before_a_deployment(shop):
    old, new = order((shop.pay, {"item": "a"}), ...), order((shop.pay, {"item": "b"}), ...)
    await shop.team(old).run(old(), id="r")
    assert (await replay(shop.team(old), "r")).ok
    [report] = await replay_unfinished(shop.team(new))
    assert report.run_id == "r" and "recorded the step 'pay'" in str(report)
    assert shop.effects == ["a"]


async def test_a_retry_repeats_only_what_failed(shop):
    @workflow
    async def buy(flow):
        try:
            await flow.call(shop.pay, item="optional")
        except StepFailed:
            await flow.call(shop.pay, item="instead")
        return await flow.map(lambda flow, item: flow.call(shop.pay, item=item), "abc")

    shop.broken = {"optional", "a", "c"}
    assert (await shop.team(buy).run(buy(), id="r")).error.code == "step_failed"
    shop.broken = set()
    assert (await shop.team(buy).retry("r")).output == ["paid a", "paid b", "paid c"]
    assert sorted(shop.effects) == ["a", "b", "c", "instead"]


async def test_a_retry_may_use_the_tool_that_handled_the_failure(shop):
    @workflow
    async def buy(flow):
        try:
            await flow.call(shop.pay, item="a")
            await flow.call(shop.ship, item="a")
        except StepFailed:
            await flow.call(shop.ship, item="an apology")
            raise
        finally:
            await flow.call(shop.ship, item="a leaflet")
        await flow.question("Content?")

    shop.broken = {"a"}
    await shop.team(buy).run(buy(), id="r")
    assert (await shop.team(buy).retry("r")).error.code == "step_failed"
    shop.broken = set()
    await shop.team(buy).answer("r", (await shop.team(buy).retry("r")).waiting[0].id, "yes")
    assert (await shop.team(buy).resume("r")).status == "completed"
    assert shop.effects == ["shipped an apology", "shipped a leaflet", "a", "shipped a"]


async def test_a_retry_does_not_repeat_the_items_of_a_map_whose_keys_have_changed(shop):
    def version(key):
        @workflow
        async def buy(flow):
            await flow.map(lambda flow, item: flow.call(shop.pay, item=item), "abc", key=key, concurrency=1)

        return buy

    shop.broken = {"a"}
    await shop.team(version(str)).run(version(str)(), id="r")
    shop.broken = set()
    with pytest.raises(CodeChanged, match="has no item"):
        await shop.team(version(str.upper)).retry("r")
    assert shop.effects == ["b", "c"]


async def test_cancel_and_retry_reach_the_run_that_a_workflow_went_on_in(shop):
    @workflow
    async def buy(flow, number: int):
        if number < 3:
            await flow.continue_as_new(number + 1)
        await flow.call(shop.pay, item="a")
        await flow.receive("never")

    team, shop.broken = shop.team(buy), {"a"}
    assert (await team.run(buy(1), id="r")).status == "failed"
    shop.broken = set()
    assert ((await team.retry("r")).status, shop.effects) == ("waiting", ["a"])
    await team.cancel("r")
    assert (await team.get("r~3")).status == "cancelled"


async def test_a_secret_is_refused_and_not_passed_on_as_asterisks(shop):
    @workflow
    async def buy(flow, card: SecretStr | None = None):
        await flow.call(shop.pay, item=SecretStr("4111"))

    for card in (SecretStr("4111"), "4111"):
        with pytest.raises(ConfigurationError, match="SecretStr is not stored"):
            buy(card)
    assert "SecretStr is not stored" in (await shop.team(buy).run(buy())).error.message
    assert shop.effects == []


async def test_a_retry_goes_on_with_mended_code(shop):
    def version(divisor):
        @workflow
        async def buy(flow):
            await flow.call(shop.pay, item="a")
            return 4 / divisor

        return buy

    assert (await shop.team(version(0)).run(version(0)(), id="r")).error.code == "workflow_error"
    assert ((await shop.team(version(2)).retry("r")).output, shop.effects) == (2, ["a"])


async def test_a_retried_agent_makes_none_of_its_calls_again(shop):
    def answer(messages):
        if shop.broken:
            raise ValueError("the model is down")
        return echo_results(messages)

    @workflow
    async def delegate(flow):
        return await flow.ask("clerk", "Buy a")

    team = shop.team(delegate, agents=[Agent("clerk", steps(call("pay", item="a"), answer), tools=[shop.pay])])
    shop.broken = {"model"}
    assert (await team.run(delegate(), id="r")).status == "failed"
    shop.broken = set()
    assert ((await team.retry("r")).output, shop.effects) == ("paid a", ["a"])
