"""A rule must name a tool that exists, or else a slip of the hand would switch it off."""

import importlib
import pkgutil
from functools import partial
from types import ModuleType, SimpleNamespace

import anyio
import pytest

from callboard import Agent, AgentTeam, Policy, PromptBuilder, Rule, Tool, ToolCall, tool, toolkit, workflow
from callboard.core.tools import board_tools
from callboard.core.tools.contract import BUILT_IN_NAMES
from callboard.core.tools.output import OutputType
from callboard.errors import ConfigurationError
from tests.scripts import steps


def descendants(kind):
    return [each for child in kind.__subclasses__() for each in (child, *descendants(child))]


def test_the_built_in_names_are_those_of_the_built_in_tools(tmp_path):
    for module in pkgutil.iter_modules(toolkit.__path__, "callboard.toolkit."):
        importlib.import_module(module.name)
    kinds = {kind for kind in descendants(Tool) if kind.built_in is True and kind.__module__.startswith("callboard.")}
    fixed = {kind for kind in kinds if hasattr(kind, "definition")}
    made = [board_tools.board_tool(function) for group in board_tools.GROUPS.values() for function in group]
    made += [board_tools.HandoffTool(["a"]), board_tools.AnswerTool(OutputType(int))]
    made += toolkit.build_tools(tmp_path, ["bash"])
    assert {tool.definition.name for tool in (*fixed, *made)} == BUILT_IN_NAMES
    others = {kind.__name__ for kind in kinds - fixed - set(map(type, made)) if not kind.__subclasses__()}
    assert others <= {"WorkflowTool", "ScopedMemory"}  # One has a workflow's name, and the other a board tool's.


@pytest.mark.parametrize("name", ["ask_user", "git_commit", "handoff", "skill"])
async def test_a_rule_may_name_a_built_in_tool(name):
    team = AgentTeam([Agent("a", steps("Done."), can_ask=True)], policy=Policy(deny=[Rule(tool=name)]))
    assert (await team.run("Go")).output == "Done."


@pytest.mark.parametrize("name", ["ask_user", "git_commit", "handoff", "skill"])
async def test_a_tool_of_ones_own_may_have_the_name_of_an_optional_built_in(name):
    own = tool(effects="read", name=name)(lambda: "mine")
    model = steps(ToolCall(name=name, arguments={}), lambda messages: messages[-1].text)
    assert (await AgentTeam([Agent("a", model, tools=[own])]).run("Go")).output == "mine"


# It is in no variable of this module, so that each way below has to find it.
TOOLS = (tool(effects="external", name="pay")(lambda: "paid"),)


@tool(effects="external")
def ship() -> str:
    return "shipped"


async def helper(flow):
    return await flow.call(TOOLS[0])


class Till:
    @tool(effects="external")
    def pay(self) -> str:
        return "paid"

    async def close(self, flow):
        return await flow.call(self.pay)


BY_NAME, SHOP = {"pay": [*TOOLS]}, ModuleType("shop")
SHOP.pay = TOOLS[0]


def closed_over(target):
    async def steps(flow):
        return await flow.call(target)

    return steps


def through(function):
    async def steps(flow):
        return await function(flow)

    return steps


WAYS = {
    "global": helper,
    "closure": closed_over(*TOOLS),
    "helper": through(helper),
    "workflow": closed_over(workflow(helper)),
    "branch": through(lambda flow: flow.gather(lambda flow: flow.call(*TOOLS))),
    "collection": through(lambda flow: flow.call(BY_NAME["pay"][0])),
    "module": through(lambda flow: flow.call(SHOP.pay)),
    "method": through(Till().close),
    "partial": through(partial(lambda target, flow: flow.call(target), *TOOLS)),
    "default": through(lambda flow, target=TOOLS[0]: flow.call(target)),
    "deps": through(lambda flow: flow.call(flow.deps.pay)),
}


def team_of(flow, denied, **options):
    policy = Policy(mode="full", deny=[Rule(tool=denied)])
    return AgentTeam(name="shop", workflows=[flow], policy=policy, journal=":memory:", **options)


@pytest.mark.parametrize("way", WAYS)
async def test_a_rule_is_checked_against_the_tools_that_a_workflow_reaches(way):
    flow, deps = workflow(WAYS[way], name="close"), SimpleNamespace(pay=TOOLS[0]) if way == "deps" else None
    with pytest.raises(ConfigurationError, match=r"names no tool.*nearest: pay"):
        await team_of(flow, "pya", deps=deps).run(flow())
    assert "pay denied" in (await team_of(flow, "pay", deps=deps).run(flow())).error.message


async def test_a_rule_may_name_another_tool_of_the_workflows_module():
    assert (await team_of(flow := workflow(helper), "ship").run(flow())).output == "paid"


async def test_a_tool_that_is_made_during_a_run_must_be_named():
    @workflow
    async def close(flow):
        return await flow.call(tool(effects="external", name="wire")(lambda: "sent"))

    with pytest.raises(ConfigurationError, match="late_tools"):
        await team_of(close, "wire").run(close())
    assert "wire denied" in (await team_of(close, "wire", late_tools=["wire"]).run(close())).error.message


async def test_a_mistyped_rule_stops_a_submission_and_any_worker():
    team, stop = team_of(flow := workflow(helper), "pya"), anyio.Event()
    stop.set()
    serve = partial(team.serve, stop=stop)
    for attempt in (partial(team.submit, flow()), team.connect, serve, partial(serve, roles=["helper"])):
        with pytest.raises(ConfigurationError, match="names no tool"):
            await attempt()


async def test_a_rule_is_checked_against_the_tools_that_a_prompt_builder_reaches():
    class Adding(PromptBuilder):
        def customize_tools(self, task, tools):
            tools.register(*TOOLS)

    agent = Agent("a", steps("Done."), prompt_builder=Adding())
    with pytest.raises(ConfigurationError, match="names no tool"):
        await agent.run("Go", policy=Policy(deny=[Rule(tool="pya")]))
    assert (await agent.run("Go", policy=Policy(deny=[Rule(tool="pay")]))).output == "Done."
