"""What one task is given: its agent, its tools and the rules that they are under."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from callboard.actors.task.memory import ScopedMemory
from callboard.actors.team_spec import AgentSpec, Sourced, TeamSpec
from callboard.core.board.views import Ancestor, TaskView
from callboard.core.conversation import prompts, small_models
from callboard.core.ports.journal import JournalConnection
from callboard.core.tools import board_tools
from callboard.core.tools.board_tools import BoardTool
from callboard.core.tools.context import ToolContext
from callboard.core.tools.contract import Tool, ToolRegistry
from callboard.core.values import digest
from callboard.errors import RunConflict
from callboard.guards.access import Access
from callboard.messages.effects import ToolDefinition
from callboard.messages.tasks import Assignment
from callboard.toolkit.resources import ResourceReaderExecutor

READ_ONLY_PRESETS = ("explore", "plan")


class Toolset(NamedTuple):
    """Tools as a model is offered them, and as the journal records them."""

    definitions: tuple[ToolDefinition, ...]

    @property
    def fingerprint(self) -> str:
        return digest([definition.model_dump(mode="json") for definition in self.definitions])

    @property
    def size(self) -> int:
        """Roughly, in bytes of a prompt."""
        return sum(
            len(tool.name) + len(tool.description) + len(repr(tool.parameters)) + 60 for tool in self.definitions
        )


@dataclass(frozen=True, eq=False, repr=False)
class TaskSetup:
    team: TeamSpec
    view: TaskView
    agent: AgentSpec
    assignment: Assignment
    all_tools: Mapping[str, Tool]
    """All that today's code gives it."""
    needs_plan: Sequence[bool]
    """For each task from the team's member down to this one: whether it may only read until its plan is approved."""
    is_small_model: bool
    deps: Any = None
    kept: Callable[[type[Any]], Any] | None = None
    worktree: tuple[Path, Path] | None = None
    """The top of the user's repository, and the copy of it in which the task works."""
    _access: dict[tuple[Path, str], Access] = field(default_factory=dict)

    @cached_property
    def barred(self) -> set[str]:
        """The tools that the policy always denies. They are not offered, but a call of one is told why."""
        if not any(
            policy.deny or policy.network == "deny" for policy in self.team.policies_for(self.view.restrictions)
        ):
            return set()
        return {name for name, tool in self.all_tools.items() if self.access(tool).bars(tool.definition)}

    @cached_property
    def tools(self) -> Mapping[str, Tool]:
        """Those that a call can name. A task that has begun gets no new ones."""
        known = {definition.name for definition in self.toolset.definitions} | self.barred
        return {name: tool for name, tool in self.all_tools.items() if name in known}

    @cached_property
    def definitions(self) -> dict[str, ToolDefinition]:
        """Of all today's tools, without secrets."""
        found = {name: _redacted(tool.definition, self.team) for name, tool in self.all_tools.items()}
        return {each.name: each for each in small_models.simplify([*found.values()])} if self.is_small_model else found

    @cached_property
    def toolset(self) -> Toolset:
        """A task that has begun is offered what it was offered before, byte for byte."""
        offered = (definition for name, definition in self.definitions.items() if name not in self.barred)
        return Toolset(tuple(offered) if self.view.tools is None else self.view.tools)

    @cached_property
    def offered(self) -> list[str]:
        return [definition.name for definition in self.toolset.definitions]

    @property
    def roots(self) -> tuple[Path, Path]:
        """The root to read and the one to write: as given, or else where the task's tools work."""
        work_dir = self.team.work_dir or next((tool.root for tool in self.tools.values() if tool.root), self.team.cwd)
        return self.team.source_root or work_dir, work_dir

    def access(self, tool: Tool) -> Access:
        key = tool.root or self.team.work_dir or self.team.cwd, tool.definition.name
        if key not in self._access:
            self._access[key] = self.access_from(*key)
        return self._access[key]

    def access_from(self, base: Path, tool: str) -> Access:
        team = self.team
        return Access(
            team.policies_for(self.view.restrictions),
            tool,
            base,
            team.work_dir,
            team.source_root,
            team.protected,
            self.view.restrictions.granted,
            self.worktree,
        )

    def context(self, tool: Tool, call_id: str = "", first_try: str = "", **fields: Any) -> ToolContext[Any]:
        return ToolContext(
            deps=self.deps,
            metadata=self.assignment.metadata,
            run_id=self.view.run_id,
            task_id=self.view.id,
            agent=self.view.agent,
            call_id=call_id,
            idempotency_key=self.view.idempotency_key(first_try or call_id),
            access=self.access(tool),
            redactor=self.team.redactor,
            kept=self.kept,
            **fields,
        )


async def set_up(
    team: TeamSpec,
    view: TaskView,
    sourced: Sourced,
    small_model: bool | None = None,
    deps: Any = None,
    memory: JournalConnection | None = None,
) -> TaskSetup:
    """Raises `RunConflict` if today's code lacks the task's agent. A replay says what model it had, and makes none."""
    lineage = [_agent(team, view, ancestor) for ancestor in view.lineage]
    agent, needs_plan = lineage[-1], [each.plan_approval is not None for each in lineage]
    assignment = Assignment(**dict(view.task), run_id=view.run_id, inputs=view.inputs)
    if deps is None:
        deps = await resolved(team.deps_for(assignment.metadata)) if team.deps_for else team.deps
    if agent.workflow:
        return TaskSetup(team, view, agent, assignment, {}, needs_plan, False, deps)

    instructions = (
        await resolved(agent.instructions(assignment)) if callable(agent.instructions) else agent.instructions
    )
    if not isinstance(instructions, str):
        raise TypeError(f"The instructions of '{agent.name}' must come out as text, not {instructions!r:.100}")
    assignment = assignment.model_copy(update={"instructions": instructions})
    registry = ToolRegistry(agent.own_tools(sourced))
    if view.memory_scope is not None and "team_memory" not in registry and view.kind != "subagent":
        registry.register(ScopedMemory(memory, view.memory_scope))
    for function in [function for group in _groups(team, view, agent) for function in board_tools.GROUPS[group]]:
        if function.__name__ not in registry:
            registry.register(board_tools.board_tool(function))
    chosen = await resolved(agent.builder.customize_tools(assignment, registry))
    tools = {tool.definition.name: tool for tool in (registry if chosen in (None, registry) else ToolRegistry(chosen))}
    if any(ancestor.preset and ancestor.name in READ_ONLY_PRESETS for ancestor in view.lineage):
        tools = {name: tool for name, tool in tools.items() if _only_reads(tool)}
    if tools.keys() - {"final_answer"} or prompts.cut_inputs(view.inputs) or view.created.attachments:
        tools.setdefault("read_resource", ResourceReaderExecutor())
    if wrap := team.wrap_tool:
        tools = {name: tool if isinstance(tool, BoardTool) else wrap(tool) for name, tool in tools.items()}
    is_small_model = agent.models()[0].client.small_model if small_model is None else small_model
    return TaskSetup(team, view, agent, assignment, tools, needs_plan, bool(is_small_model), deps)


async def resolved(value: Any) -> Any:
    """What a method gave, whether it is sync or async."""
    return await value if inspect.isawaitable(value) else value


def _only_reads(tool: Tool) -> bool:
    return tool.definition.effects.read_only and not (isinstance(tool, BoardTool) and tool.delegates)


def _agent(team: TeamSpec, view: TaskView, ancestor: Ancestor) -> AgentSpec:
    """A preset and a spawned teammate borrow the model and the tools of an agent of the team's code."""
    if (agent := team.agents.get(ancestor.path)) is None:
        raise RunConflict(f"the agent '{ancestor.name}' is gone")
    if ancestor.preset:
        instructions = prompts.PRESETS[ancestor.name]
        return replace(
            agent, name=ancestor.name, instructions=instructions, output=None, plan_approval=None, handoffs=()
        )
    if view.spawned and ancestor is view.lineage[0]:
        role = f"{prompts.AGENT.format(name=ancestor.name)} Your role: {view.spawned.role}."
        return replace(agent, name=ancestor.name, instructions=f"{role}\n{view.spawned.instructions}", output=None)
    return agent


def _groups(team: TeamSpec, view: TaskView, agent: AgentSpec) -> Iterator[str]:
    """An agent is offered only the board tools that it can use."""
    if view.kind == "goal":
        yield from (group for group in agent.teamwork if group in ("tasks", "spawn"))
        if any(other.plan_approval == "lead" for other in team.members.values() if other is not agent):
            yield "review"
    if view.kind != "subagent" and (agent.teamwork_in_steps or not view.is_step):
        yield from (group for group in agent.teamwork if group in ("mail", "memory"))
    if agent.presets:
        yield "subagents"
    if agent.presets or agent.subagents:
        yield "wait"
    if agent.can_ask:
        yield "ask"
    if agent.plan_approval:
        yield "plan"


def _redacted(tool: ToolDefinition, team: TeamSpec) -> ToolDefinition:
    if not team.redactor.secrets:
        return tool
    hidden = {"description": team.redactor.text(tool.description), "parameters": team.redactor.schema(tool.parameters)}
    return tool.model_copy(update=hidden)
