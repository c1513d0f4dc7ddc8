"""A copy of a user's team with something placed around its tools and its models."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

from callboard.actors.team_spec import AgentSpec, Model
from callboard.api.team import AgentTeam
from callboard.core.ports.model import LlmClient
from callboard.core.tools.context import ToolContext
from callboard.core.tools.contract import Tool
from callboard.messages.effects import Preparation, Reach


class ToolProxy(Tool):
    """Passes everything on to a tool. Override what should differ."""

    def __init__(self, tool: Tool) -> None:
        self.tool = tool
        self.definition, self.root, self.threaded = tool.definition, tool.root, tool.threaded
        self.built_in = tool.built_in

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return self.tool.validate(arguments)

    def reach(self, arguments: dict[str, Any], context: ToolContext[Any]) -> Reach:
        return self.tool.reach(arguments, context)

    async def prepare(self, arguments: dict[str, Any], context: ToolContext[Any]) -> Preparation | None:
        return await self.tool.prepare(arguments, context)

    async def execute(self, arguments: dict[str, Any], context: ToolContext[Any]) -> Any:
        return await self.tool.execute(arguments, context)

    async def reconcile(self, arguments: dict[str, Any], context: ToolContext[Any]) -> Any:
        return await self.tool.reconcile(arguments, context)

    async def briefing(self, context: ToolContext[Any]) -> str:
        return await self.tool.briefing(context)

    async def advice(self, arguments: dict[str, Any], context: ToolContext[Any]) -> str:
        return await self.tool.advice(arguments, context)


def instrument(
    team: AgentTeam, wrap_tool: Callable[[Tool], Tool], wrap_client: Callable[[LlmClient], LlmClient], **options: Any
) -> AgentTeam:
    def wrapped(agent: AgentSpec) -> AgentSpec:
        models = cache(lambda: [Model(wrap_client(model.client)) for model in agent.models()])
        return replace(agent, models=models, subagents={name: wrapped(each) for name, each in agent.subagents.items()})

    copy = team.replace(**options)
    members = {name: wrapped(agent) for name, agent in copy._spec.members.items()}
    copy._spec = replace(copy._spec, members=members, wrap_tool=wrap_tool)
    return copy
