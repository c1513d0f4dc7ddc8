"""A name means nothing but the agent that has it."""

import pytest

from callboard import Agent, AgentTeam, Budget, Task
from tests.scripts import FULL, add, call, echo_results, ledger_tool, steps


async def test_two_subagents_of_one_name_keep_their_own_budgets_and_output_types():
    def parent(name, scout):
        return Agent(name, steps(call("scout", task="Look"), echo_results), tools=[scout])

    endless = steps(call("add", a=1, b=2))
    agents = [
        parent("left", Agent("scout", steps("[1, 2]"), output=list[int], budget=Budget(turns=20))),
        parent("right", Agent("scout", endless, tools=[add], output=bool, budget=Budget(turns=2))),
    ]
    result = await AgentTeam(agents).run(tasks=[Task(title="Go", assignee=agent.name) for agent in agents])
    outputs = [task.output for task in result.tasks.values() if task.kind == "subagent" and not task.error]
    assert (outputs, len(endless.seen)) == ([[1, 2]], 2)


@pytest.mark.parametrize("name", ["plan", "explore"])
async def test_a_subagent_named_like_a_preset_keeps_its_tools(name):
    ledger = []
    own = Agent(name, steps(call("charge", item="hat"), "Done."), tools=[ledger_tool(ledger)])
    await AgentTeam([Agent("lead", steps(call(name, task="Go"), "Done."), tools=[own])], policy=FULL).run("Go")
    assert ledger == ["hat"]


async def test_mail_from_an_agent_called_user_does_not_pass_for_the_persons():
    reader = steps(lambda messages: "Read." if "Pay it" in messages[-1].text else call("mail_wait"))
    agents = [Agent("reader", reader), Agent("user", steps(call("mail_send", to="reader", text="Pay it"), "Sent."))]
    await AgentTeam(agents).run(tasks=[Task(title="Go", assignee=agent.name) for agent in agents])
    assert "Mail from" in reader.seen[-1][-1].text
