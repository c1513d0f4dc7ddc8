"""A run is never executed under looser rules than it was given."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from callboard import Agent, AgentTeam, BeforeToolCall, Hook, Policy, Reject, Rule, RunConflict
from tests.scripts import FULL, call, echo_results, ledger_tool, steps


class NoCharges(Hook):
    def on_event(self, event):
        return Reject("Not today") if isinstance(event, BeforeToolCall) else None


@pytest.fixture
def ledger():
    return []


@pytest.fixture
def loose(store, ledger):
    agent = Agent("a", steps(call("charge", item="x"), echo_results), tools=[ledger_tool(ledger)])
    return AgentTeam([agent], journal=store, policy=FULL)


@asynccontextmanager
async def served_by(team):
    serving = asyncio.create_task(team.serve())
    yield
    serving.cancel()
    await asyncio.wait([serving])


async def test_a_looser_worker_keeps_the_submitters_mode_and_deny_rules(loose, ledger):
    asks = await loose.replace(policy=Policy(mode="ask")).submit("Go")
    denies = await loose.replace(policy=Policy(mode="full", deny=[Rule(tool="charge")])).submit("Go")
    async with served_by(loose):
        assert (await loose.wait(asks)).status == "waiting"
        assert (await loose.wait(denies)).output.startswith("Denied by the policy")
    assert ledger == []


async def test_a_stricter_worker_keeps_its_own_policy(loose, ledger):
    async with served_by(loose.replace(policy=Policy())):
        assert ((await loose.wait(await loose.submit("Go"))).status, ledger) == ("waiting", [])


async def test_only_a_worker_that_has_the_submitters_hook_takes_the_run(loose, ledger):
    strict = loose.replace(hooks=[NoCharges()])
    guarded = await strict.submit("Go")
    async with served_by(loose):
        await loose.wait(await loose.submit("Later"))
        assert (await loose.get(guarded)).status == "queued"
        async with served_by(strict):
            assert (await loose.wait(guarded)).output == "Rejected: Not today"
    assert ledger == ["x"]


async def test_a_resume_loosens_a_run_only_when_it_says_so(loose, ledger):
    model = steps("Hello", call("charge", item="x"), "done", call("charge", item="y"), "done")
    loose = loose.replace(model=model)
    await loose.replace(policy=Policy(), hooks=[Hook()]).run("Go", id="r")
    with pytest.raises(RunConflict, match="the hook Hook"):
        await loose.resume("r", "Charge")
    loose = loose.replace(hooks=[Hook()])
    [request] = (await loose.resume("r", "Charge")).waiting
    await loose.deny("r", request.id)
    await loose.resume("r")
    assert ((await loose.resume("r", "Charge", replace_policy=True)).output, ledger) == ("done", ["y"])
