"""An extension that looks right works, or is refused at once."""

import asyncio
import logging

import pytest

from callboard import Agent, AgentTeam, ConfigurationError, Hook, PromptBuilder, Task, Tool, ToolDefinition
from callboard.testing import FunctionClient, ScriptedClient
from tests.scripts import add, call, echo_results, steps, stored


class TitleOnly(PromptBuilder):
    def build_system_prompt(self, task, source_root, work_dir):
        return "Be brief."

    async def build_user_message(self, task):
        return task.title


async def test_a_builder_that_uses_only_the_title_loses_nothing_that_the_task_needs():
    model = steps("Written.")
    agents = [Agent("writer", model, instructions="Write in Welsh."), Agent("counter", steps("There are 4,711."))]
    plan = [
        Task(id="count", title="Count", assignee="counter"),
        Task(title="Report", description="One page.", assignee="writer", depends_on=["count"]),
    ]
    await AgentTeam(agents, prompt_builder=TitleOnly()).run(tasks=plan)
    prompt = "\n".join(message.text for message in model.seen[0])
    for part in ("Be brief.", "Write in Welsh.", "One page.", "There are 4,711."):
        assert prompt.count(part) == 1


async def test_a_lead_gets_its_roster_whatever_the_builder_says():
    model = steps("Done.")
    agents = [Agent("lead", model), Agent("counter", model, description="Counts sheep.")]
    await AgentTeam(agents, prompt_builder=TitleOnly()).run("Go")
    assert "Counts sheep." in model.seen[0][0].text


async def test_a_fault_in_a_builder_is_logged_with_its_traceback(caplog):
    class Faulty(PromptBuilder):
        def build_user_message(self, task):
            return {}["region"]

    with caplog.at_level(logging.WARNING, "callboard"):
        result = await AgentTeam([Agent("a", steps("Hi"))], prompt_builder=Faulty()).run("Go")
    assert result.status == "failed" and "in build_user_message" in caplog.text


async def test_an_async_observer_gets_every_event_once_and_in_order(store):
    queue = asyncio.Queue()
    team = AgentTeam([Agent("a", steps(call("add", a=1, b=2), "3"), tools=[add])], journal=store, observers=[queue.put])
    await team.run("Add", id="r")
    assert [queue.get_nowait() for _ in range(queue.qsize())] == await stored(team, "r")


async def test_an_observer_that_changes_an_event_changes_only_its_own_copy():
    def mask(event):
        if event.type == "model_replied":
            for each in event.message.tool_calls:
                each.arguments["a"] = 0
                masked.append(each)

    masked, model = [], steps(call("add", a=1, b=2), echo_results)
    result = await AgentTeam([Agent("a", model, tools=[add])], observers=[mask]).run("Add")
    assert (len(masked), result.output, model.seen[1][-2].tool_calls[0].arguments["a"]) == (1, "3", 1)


async def test_a_replaced_model_serves_every_agent_and_subagent_and_leaves_the_original_alone():
    real = ScriptedClient(["Real."])
    team = AgentTeam([Agent("lead", real, tools=[Agent("scout", real)])])
    mock = ScriptedClient([call("scout", task="Look"), "Seen.", "Mocked."])
    assert ((await team.replace(model=mock).run("Go")).output, real.requests) == ("Mocked.", [])
    assert (await team.run("Go")).output == "Real."


async def too_few(self, arguments): ...


async def by_name(self, city, country, units): ...


def not_async(self, arguments, context): ...


@pytest.mark.parametrize("execute", [too_few, by_name, not_async])
def test_an_execute_of_the_wrong_form_is_refused_before_any_model_sees_it(execute):
    members = {"definition": ToolDefinition(name="weather", effects="read"), "execute": execute}
    with pytest.raises(ConfigurationError, match=r"Weather\.execute .* async def execute\(self, arguments, context\)"):
        Agent("a", tools=[type("Weather", (Tool,), members)()])


@pytest.mark.parametrize(
    "options",
    [
        {"observers": [asyncio.Queue()]},
        {"observers": [lambda run, event: None]},
        {"approver": True},
        {"hooks": [Hook]},
        {"prompt_builder": TitleOnly},
    ],
)
def test_an_extension_that_could_never_be_called_is_refused(options):
    with pytest.raises(ConfigurationError):
        AgentTeam([Agent("a")], **options)


@pytest.mark.parametrize("in_subagent", [False, True])
async def test_a_failed_assertion_in_a_scripted_model_fails_its_test(in_subagent):
    def model(messages):
        assert "tea" in messages[-1].text, "no tea"

    agent = Agent("picky", FunctionClient(model))
    if in_subagent:
        agent = Agent("lead", steps(call("picky", task="Coffee"), "All is well."), tools=[agent])
    with pytest.raises(AssertionError, match="no tea"):
        await agent.run("Coffee")
