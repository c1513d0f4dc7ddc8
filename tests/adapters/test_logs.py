import json

import pytest
from structlog.testing import capture_logs

from callboard import Agent, AgentPool, AgentTeam, EventLogger, tool, workflow
from tests.commands import callboard
from tests.scripts import add, call, ledger_tool, steps, stored


@tool(effects="read")
def look_up() -> str:
    raise ConnectionError("The stock server is down.")


@pytest.mark.parametrize(
    ("made", "why"),
    [
        (call("look_up"), "stock server is down"),
        (call("add", a=1), "b: Field required"),
        (call("lookup"), "no tool 'lookup'"),
    ],
)
async def test_an_entry_says_why_a_call_failed(made, why):
    with capture_logs() as entries:
        await AgentTeam([Agent("a", steps(made, "No."), tools=[look_up, add])], observers=[EventLogger()]).run("Go")
    [entry] = [each for each in entries if each["event"] == "tool_call_finished"]
    assert entry["log_level"] == "warning" and why in entry["error"]


async def test_each_event_is_logged_once_with_decisions_and_cancels_from_elsewhere(store):
    agent = Agent("a", steps(call("charge", item="hat")), tools=[ledger_tool([])])
    team, elsewhere = AgentTeam([agent], journal=store, observers=[EventLogger()]), AgentPool(store)
    with capture_logs() as entries:
        [request] = (await team.run("Go", id="r")).waiting
        await elsewhere.approve("r", request.id, by="ops")
        await team.resume("r")
        await elsewhere.cancel("r")
        await team.resume("r")
    assert [entry["seq"] for entry in entries] == [event.seq for event in await stored(team, "r")]
    assert [(each["verdict"], each["by"]) for each in entries if "verdict" in each] == [("approve", "ops")]
    assert "cancelled" in [entry.get("status") for entry in entries]


@pytest.mark.parametrize("log", [[], ["--log", "json"]])
def test_a_teams_own_logger_neither_doubles_entries_nor_lands_in_the_output(log, tmp_path):
    (tmp_path / "app.py").write_text(
        "from callboard import Agent, AgentTeam, EventLogger\n"
        "from callboard.testing import ScriptedClient\n"
        "team = AgentTeam([Agent('a', ScriptedClient(['Done.']))], observers=[EventLogger()])\n"
    )
    done = callboard(tmp_path, "run", "app:team", "Go", "--json", *log)
    assert (json.loads(done.stdout)["output"], done.stderr.count("run_started")) == ("Done.", 1)


async def test_a_step_is_logged_with_its_name_and_branch_and_without_its_arguments():
    @workflow
    async def sums(flow):
        await flow.map(lambda flow, n: flow.call(add, a=n, b=987654), [1], key=lambda n: "first")

    with capture_logs() as entries:
        await AgentTeam(name="t", workflows=[sums], observers=[EventLogger()]).run(sums())
    [entry] = [each for each in entries if each["event"] == "step_started"]
    assert (entry["step"], entry["branch"][-1]) == ("add", "first") and "987654" not in str(entries)
