"""An agent, which can also run alone."""

import asyncio
from typing import Any

from callboard.api.definition import AgentDefinition, OutputT
from callboard.api.team import AgentTeam, refuse_inside_loop
from callboard.messages.results import RunResult

TEAM_KEYWORDS = frozenset(AgentTeam.__init__.__kwdefaults__ or ()) - {"budget", "deps"}


class Agent(AgentDefinition[OutputT]):
    """A model with instructions and tools. It can be given any number of tasks, each a conversation of its own.

    Args:
        model: `"provider:name"`, an `LlmConfig` or any `LlmClient`. By default, the team's.
        instructions: text, or a sync or async function of the `Assignment`. Each new message from the user is
            answered under what they are then.
        description: what the lead, or an agent that has this one as a tool, is told about it.
        tools: tools, packs, MCP servers, workflows and other agents.
        handoffs: the members of its team, or their names, to whom it may hand its conversation over.
        can_ask: whether it may ask the user a question and wait for the answer.
        worktree: whether each of its tasks gets a git worktree, which is merged when the task completes.
        skills: folders that hold skills, each as `NAME/SKILL.md`.
        output: a type that every answer is validated against.
        budget: limits for each of its conversations.
        plan_approval: who must approve its plan before it may do more than read. True means "lead".
        subagents: whether it may hand work to the presets `explore`, `plan` and `general`.
        teamwork: the board tools that it gets, out of "tasks" and "spawn" (which only a lead uses),
            "mail" and "memory". By default all in a team, but none alone, with handoffs or for a workflow.
    """

    async def run(self, goal: str | None = None, **options: Any) -> RunResult:
        """Run alone, as a team of one. Takes the keywords of `AgentTeam` and of its `run`."""
        for_team = {name: options.pop(name) for name in TEAM_KEYWORDS & options.keys()}
        return await AgentTeam([self], **for_team).run(goal, **options)

    def run_sync(self, goal: str | None = None, **options: Any) -> RunResult:
        """As `run`, for a program that has no event loop."""
        refuse_inside_loop()
        return asyncio.run(self.run(goal, **options))
