"""An agent, which can also run alone."""

import asyncio
from typing import Any

from callboard.api.definition import AgentDefinition, OutputT
from callboard.api.team import AgentTeam, refuse_inside_loop
from callboard.messages.results import RunResult

TEAM_KEYWORDS = frozenset(AgentTeam.__init__.__kwdefaults__ or ()) - {"budget", "deps"}


class Agent(AgentDefinition[OutputT]):
    """A role that any number of tasks can be given to. `AgentDefinition` describes its arguments."""

    async def run(self, goal: str | None = None, **options: Any) -> RunResult:
        """Run alone, as a team of one. Takes the keywords of `AgentTeam` and of its `run`."""
        for_team = {name: options.pop(name) for name in TEAM_KEYWORDS & options.keys()}
        return await AgentTeam([self], **for_team).run(goal, **options)

    def run_sync(self, goal: str | None = None, **options: Any) -> RunResult:
        """As `run`, for a program that has no event loop."""
        refuse_inside_loop()
        return asyncio.run(self.run(goal, **options))
