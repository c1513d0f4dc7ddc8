import asyncio

import pytest

from callboard import (
    Agent,
    AgentPool,
    AgentTeam,
    BeforeToolCall,
    Deferred,
    Hook,
    Policy,
    Reject,
    Rule,
    ToolEffectDeclaration,
    tool,
)
from callboard.errors import Refusal, RunConflict
from callboard.testing import crash_test, replay
from tests.scripts import FULL, call, echo_results, ledger_tool, steps, stored


async def test_an_agent_asks_a_person(store):
    agent = Agent("a", steps(call("ask_user", question="Which order?"), echo_results), can_ask=True)
    [request] = (await AgentTeam([agent], journal=store).chat("c", "Hi", metadata={"user": 7})).waiting
    assert (request.kind, request.reason, request.metadata) == ("question", "Which order?", {"user": 7})
    with pytest.raises(Refusal, match="takes answer or deny"):
        await AgentPool(store).approve("c", request.id)
    await AgentPool(store).answer("c", request.id, "A-1")
    assert (await AgentTeam([agent], journal=store).resume("c")).output == "A-1"


def exporter(started):
    @tool(effects="external")
    def export() -> str:
        started.append("export")
        raise Deferred("job 7")

    return AgentTeam([Agent("a", steps(call("export"), echo_results), tools=[export])], policy=FULL)


async def test_a_deferred_call_gets_its_result_from_outside_and_starts_once():
    [request] = (await exporter(started := []).chat("c", "Export")).waiting
    assert (request.kind, request.reason) == ("deferred", "job 7")
    assert (await exporter(started).resume("c")).status == "waiting"
    await exporter(started).answer("c", request.id, "file.csv")
    assert ((await exporter(started).resume("c")).output, started) == ("file.csv", ["export"])


async def test_a_deferred_call_survives_every_crash():
    report = await crash_test(lambda: (exporter(started := []), started), "Export", respond=lambda request: "file.csv")
    assert report.problems == []


def cashier(ledger, **options):
    return AgentTeam(
        [Agent("a", steps(call("charge", item="a"), echo_results), tools=[ledger_tool(ledger)])], **options
    )


async def test_a_request_expires():
    team = cashier(ledger := [], policy=Policy(expire_after=0.3))
    [request] = (await team.chat("c", "Buy", patience=0)).waiting
    await asyncio.sleep(0.35)
    with pytest.raises(RunConflict, match="expired"):
        await team.approve("c", request.id)
    assert "no one answered in time" in (await team.resume("c")).output and ledger == []


async def test_a_superseding_message_withdraws_what_waits():
    team = cashier(ledger := [])
    await team.chat("c", "Buy")
    result = await team.chat("c", "Do not", supersede=True, by="customer")
    assert (await stored(team, "c", "request_decided"))[0].decision.by == "customer"
    assert (result.status, ledger) == ("completed", []) and "withdrawn" in result.output


async def test_an_edit_is_what_runs_and_the_model_and_the_journal_show_both():
    team = cashier(ledger := [], policy=Policy(mode="full", ask=[Rule(tool="charge")]))
    [request] = (await team.chat("c", "Buy")).waiting
    with pytest.raises(Refusal, match="does not fit"):
        await team.approve("c", request.id, arguments={"item": ["b"]})
    await team.approve("c", request.id, arguments={"item": "b"})
    output = (await team.resume("c")).output
    assert ledger == ["b"] and '"b"' in output and output.endswith("charged b")
    opened, decided = await stored(team, "c", "request_opened", "request_decided")
    assert (opened.request.arguments, decided.decision.arguments) == ({"item": "a"}, {"item": "b"})
    assert (await replay(team, "c")).ok


class NoGuns(Hook):
    def on_event(self, event):
        return (
            Reject("No guns") if isinstance(event, BeforeToolCall) and event.call.arguments["item"] == "gun" else None
        )


@pytest.mark.parametrize("by", ["hook", "rule"])
async def test_an_edit_is_judged_again(by):
    @tool(effects=ToolEffectDeclaration("write", paths="item"))
    def charge(item: str) -> None:
        ledger.append(item)

    ledger, policy = [], Policy(ask=[Rule(tool="charge")], deny=[Rule(path="gun")] if by == "rule" else [])
    agent = Agent("a", steps(call("charge", item="a"), echo_results), tools=[charge])
    team = AgentTeam([agent], policy=policy, hooks=[NoGuns()] if by == "hook" else [])
    await team.approve("c", (await team.chat("c", "Buy")).waiting[0].id, arguments={"item": "gun"})
    assert ("No guns" if by == "hook" else "Denied by the policy") in (await team.resume("c")).output and ledger == []


@pytest.mark.parametrize(("edit", "currency"), [({"amount": 40}, "JPY"), ({"order": "A", "amount": 40}, "USD")])
async def test_a_partial_edit_keeps_the_other_arguments_and_a_whole_one_replaces_them(edit, currency):
    refunds = []

    @tool(effects="external")
    async def refund(order: str, amount: int, currency: str = "USD") -> None:
        refunds.append((order, amount, currency))

    model = steps(call("refund", order="A", amount=90, currency="JPY"), "Done.")
    team = AgentTeam([Agent("desk", model, tools=[refund])], journal=":memory:")
    await team.approve("c", (await team.chat("c", "Refund")).waiting[0].id, arguments=edit)
    await team.resume("c")
    assert refunds == [("A", 40, currency)]
