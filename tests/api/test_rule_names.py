"""A rule must name a tool that exists, or else a slip of the hand would switch it off."""

import importlib
import pkgutil

import pytest

from callboard import Agent, AgentTeam, Policy, Rule, Tool, toolkit
from callboard.core.tools import board_tools
from callboard.core.tools.contract import BUILT_IN_NAMES
from callboard.core.tools.output import OutputType
from tests.scripts import steps


def descendants(kind):
    return [each for child in kind.__subclasses__() for each in (child, *descendants(child))]


def test_the_built_in_names_are_those_of_the_built_in_tools(tmp_path):
    for module in pkgutil.iter_modules(toolkit.__path__, "callboard.toolkit."):
        importlib.import_module(module.name)
    kinds = {kind for kind in descendants(Tool) if kind.built_in is True and kind.__module__.startswith("callboard.")}
    fixed = {kind for kind in kinds if hasattr(kind, "definition")}
    made = [board_tools.board_tool(function) for group in board_tools.GROUPS.values() for function in group]
    made += [board_tools.HandoffTool(["a"]), board_tools.AnswerTool(OutputType(int)), *toolkit.build_tools(tmp_path, ["bash"])]
    assert {tool.definition.name for tool in (*fixed, *made)} == BUILT_IN_NAMES
    others = {kind.__name__ for kind in kinds - fixed - set(map(type, made)) if not kind.__subclasses__()}
    assert others <= {"WorkflowTool", "ScopedMemory"}  # One has a workflow's name, and the other a board tool's.


@pytest.mark.parametrize("name", ["ask_user", "git_commit", "handoff", "skill"])
async def test_a_rule_may_name_a_built_in_tool(name):
    team = AgentTeam([Agent("a", steps("Done."), can_ask=True)], policy=Policy(deny=[Rule(tool=name)]))
    assert (await team.run("Go")).output == "Done."
