"""A copy of a user's team with something placed around its tools and its models."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

from callboard.actors.cast import Role
from callboard.api.team import AgentTeam
from callboard.core.ports.model import LlmClient
from callboard.core.tools.context import ToolContext
from callboard.core.tools.contract import Tool
from callboard.messages.effects import Preparation


class ToolProxy(Tool):
    """Passes everything on to a tool. Override what should differ."""

    def __init__(self, tool: Tool) -> None:
        self.tool = tool
        self.definition, self.root, self.threaded = tool.definition, tool.root, tool.threaded
        self.built_in = tool.built_in

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return self.tool.validate(arguments)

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
    team: AgentTeam,
    wrap_tool: Callable[[Tool], Tool],
    wrap_client: Callable[[Callable[[], LlmClient]], LlmClient],
    **options: Any,
) -> AgentTeam:
    """`wrap_client` gets a function that makes the real client, so that it need not make one."""

    def wrapped(role: Role) -> Role:
        subagents = {name: wrapped(other) for name, other in role.subagents.items()}
        return replace(role, client=cache(lambda: wrap_client(role.client)), subagents=subagents)

    copy = team.replace(**options)
    copy._cast.roles = {name: wrapped(role) for name, role in copy._cast.roles.items()}
    copy._cast.wrap_tool = wrap_tool
    return copy
