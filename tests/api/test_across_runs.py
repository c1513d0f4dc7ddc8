"""What outlasts one run: accounts and scoped memory."""

import asyncio
import json

from callboard import Agent, AgentPool, AgentTeam, Budget, Price, Usage
from callboard.testing import FunctionClient
from tests.commands import callboard
from tests.scripts import call, echo_results, steps


async def test_runs_on_several_handles_cannot_overspend_an_account(address):
    async def model(messages):
        await asyncio.sleep(0.02)
        return "ok"

    def team():
        client = FunctionClient(model, usage=Usage(input_tokens=10, output_tokens=10))
        return AgentTeam([Agent("a", client)], journal=address)

    async with team() as one, team() as two:
        results = await asyncio.gather(
            *(each.run("Hi", budget=Budget(turns=3, account="acme")) for each in [one, two] * 4)
        )
        assert sorted(result.status for result in results) == ["completed"] * 3 + ["failed"] * 5
        stopped = next(result for result in results if result.error)
        assert "account 'acme'" in stopped.error.message
        assert (await one.run("Hi", budget=Budget(turns=3, account="other"))).status == "completed"
        assert (await one.resume(stopped.id, budget=Budget(turns=4, account="acme"))).status == "completed"
    spent = json.loads(callboard(".", "spending", "--json", "--journal", address).stdout)
    assert [(each["account"], each["turns"], each["tokens"]) for each in spent] == [("acme", 4, 80), ("other", 1, 20)]


async def test_money_is_held_before_a_call_is_made():
    usage, price = Usage(input_tokens=100, output_tokens=100), Price(input=1000, output=1000)
    async with AgentTeam([Agent("a", FunctionClient(lambda _: "ok", usage=usage, price=price))]) as team:
        budget = Budget(usd=1, account="acme")
        results = await asyncio.gather(*(team.run("Hi", budget=budget) for _ in range(10)))
        [account] = await team.spending()
    assert 0 < sum(result.usage.usd or 0 for result in results) <= 1 and 0 < account.usd <= 1


def note_taker(journal, **note):
    return AgentTeam(
        [Agent("a", steps(call("team_memory", **note), echo_results), teamwork=["memory"])], journal=journal
    )


async def test_the_runs_of_a_scope_share_their_memory(store):
    await note_taker(store, key="size", value="M").run("Note", memory_scope="customer-7")
    assert (await note_taker(store, key="size").run("Recall", memory_scope="customer-7")).output == "M"
    assert "Nothing" in (await note_taker(store, key="size").run("Recall", memory_scope="customer-70")).output
    assert await AgentPool(store).memory("customer-7") == {"size": "M"}


async def test_one_call_forgets_a_customer(tmp_path):
    team = note_taker(tmp_path / "j.db", key="name", value="Forgettable")
    await team.run("Note", id="noted", memory_scope="customer-7")
    await team.submit("Forgettable", id="queued", metadata={"customer": 7})
    await team.schedule("weekly", "0 0 * * 1", "Forgettable", metadata={"customer": 7})
    await team.submit("Kept", id="other", metadata={"customer": 70})
    assert sorted(await team.forget(metadata={"customer": 7}, memory_scope="customer-7")) == ["noted", "queued"]
    assert [run.id for run in await team.runs()] == ["other"]
    assert not any(b"Forgettable" in path.read_bytes() for path in tmp_path.glob("j.db*") if path.is_file())
