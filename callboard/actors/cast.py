"""The team as the runtime sees it: its roles and settings, and the part that each task plays."""

import inspect
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

from callboard.core.board.state import Board, TaskState
from callboard.core.conversation import prompts
from callboard.core.conversation.output import OutputType
from callboard.core.conversation.prompts import PromptBuilder
from callboard.core.ports.hooks import Hook
from callboard.core.ports.model import LlmClient
from callboard.core.redaction import Redactor
from callboard.core.tools import board_tools
from callboard.core.tools.board_tools import AnswerTool, BoardTool
from callboard.core.tools.contract import Tool, ToolRegistry, ToolSource
from callboard.core.tools.policy import Verdict
from callboard.core.values import digest, duplicate
from callboard.errors import ConfigurationError, RunConflict
from callboard.guards.access import Access
from callboard.messages.base import unchecked
from callboard.messages.chat import Usage
from callboard.messages.effects import ToolDefinition
from callboard.messages.events import StoredEvent
from callboard.messages.policy import Policy
from callboard.messages.tasks import Assignment, Limits, RateLimit, Request, Retry

_ONE_TOKEN = unchecked(Usage)(input_tokens=1, output_tokens=1)


@dataclass(eq=False, repr=False)
class Role:
    """An agent of the team's code."""

    name: str
    description: str
    instructions: str
    client: Callable[[], LlmClient]
    tools: Sequence[Tool | ToolSource]
    subagents: Mapping[str, "Role"]
    presets: bool
    teamwork: Sequence[str]
    output: OutputType | None
    limits: Limits
    plan_approval: Literal["lead", "person"] | None
    builder: PromptBuilder

    def walk(self) -> Iterator["Role"]:
        yield self
        for role in self.subagents.values():
            yield from role.walk()

    @cached_property
    def own_board_tools(self) -> list[BoardTool]:
        delegates = [board_tools.agent_tool(role.name, role.description) for role in self.subagents.values()]
        return [*delegates, *([AnswerTool(self.output)] if self.output else [])]


class Toolset(NamedTuple):
    """Definitions as a conversation's model is offered them."""

    definitions: tuple[ToolDefinition, ...]
    fingerprint: str
    size: int


@dataclass(slots=True, eq=False, repr=False)
class Part:
    """What one task is given."""

    role: Role
    assignment: Assignment
    tools: dict[str, Tool]
    barred: Collection[str]
    """Those of `tools` that the policy always denies. They are not offered, but a call of one is told why."""
    gated: bool
    """It may only read until a plan is approved: its own, or that of an agent above it."""
    read_only: bool

    @property
    def offered(self) -> dict[str, Tool]:
        return {name: tool for name, tool in self.tools.items() if name not in self.barred}


@dataclass(eq=False, repr=False)
class Cast:
    """A team's roles and settings, with what has been worked out from them so far."""

    name: str
    redactor: Redactor
    roles: Mapping[str, Role] = field(default_factory=dict)
    policy: Policy = field(default_factory=Policy)
    work_dir: Path | None = None
    source_root: Path | None = None
    protected: tuple[Path, ...] = ()
    hooks: Sequence[Hook] = ()
    approver: Callable[[Request], Any] | None = None
    observers: Sequence[Callable[[StoredEvent], object]] = ()
    deps: Any = None
    concurrency: int = 1
    rate_limit: RateLimit | None = None
    retry: Retry = field(default_factory=Retry)
    lease: float = 30
    pool_mail: bool = False
    resource_reader: Tool | None = None
    wrap_tool: Callable[[Tool], Tool] | None = None
    """For crash tests and replays, which stand between the runtime and every tool but the board's."""
    cwd: Path = field(default_factory=Path.cwd)
    _toolsets: dict[tuple[int, ...], Toolset] = field(default_factory=dict)
    _verdicts: dict[str, tuple[ToolDefinition, Verdict]] = field(default_factory=dict)
    _rates: dict[tuple[int, int], tuple[float, float]] = field(default_factory=dict)
    _access: dict[tuple[str, Path | None], Access] = field(default_factory=dict)

    @cached_property
    def every_role(self) -> list[Role]:
        return [role for top in self.roles.values() for role in top.walk()]

    @cached_property
    def limits(self) -> dict[str, Limits]:
        return {role.name: role.limits for role in reversed(self.every_role)}

    @cached_property
    def clients(self) -> list[LlmClient]:
        found = {id(client): client for role in self.every_role for client in with_fallbacks(role.client())}
        return list(found.values())

    @cached_property
    def attends(self) -> bool:
        """Whether requests get an answer in this process."""
        return self.approver is not None or self.policy.unattended == "deny"

    def access(self, tool: Tool) -> Access:
        key = tool.definition.name, tool.root
        if key not in self._access:
            base = tool.root or self.work_dir or self.cwd
            self._access[key] = Access((self.policy,), key[0], base, self.work_dir, self.source_root, self.protected)
        return self._access[key]

    def judge(self, tool: Tool, arguments: Mapping[str, Any]) -> Verdict:
        definition = tool.definition
        if (known := self._verdicts.get(definition.name)) and known[0] is definition:
            return known[1]
        verdict, effects = self.access(tool).judge(definition, arguments), definition.effects
        if not (effects.paths or effects.urls or effects.command):
            self._verdicts[definition.name] = definition, verdict
        return verdict

    def rates(self, client: LlmClient, tokens: int) -> tuple[float, float]:
        """The most that an input and an output token cost in a prompt of this size, since prices come in tiers."""
        key = id(client), tokens.bit_length()
        if key not in self._rates:
            size = 1 << key[1]
            prompt = client.cost(Usage(input_tokens=size, output_tokens=0)) or 0
            cached = client.cost(Usage(input_tokens=size, cache_write_tokens=size, output_tokens=0)) or 0
            whole = client.cost(Usage(input_tokens=size, output_tokens=1000)) or 0
            self._rates[key] = max(prompt, cached) / size, max(0, whole - prompt) / 1000
        return self._rates[key]

    def roots(self, part: Part) -> tuple[Path, Path]:
        """The root to read and the one to write: as given, or else where the task's tools work."""
        work_dir = self.work_dir or next((tool.root for tool in part.tools.values() if tool.root), self.cwd)
        return self.source_root or work_dir, work_dir

    def role_for(self, board: Board, task: TaskState) -> Role:
        name = task.agent or ""
        if task.parent:
            above = self.role_for(board, task.parent)
            if name in above.subagents:
                return above.subagents[name]
            if name in prompts.PRESETS:
                blank: dict[str, Any] = {"output": None, "limits": {}, "plan_approval": None}
                return replace(above, name=name, instructions=prompts.PRESETS[name], **blank)
        elif role := self.roles.get(board.role_of(name)):
            if spawned := board.teammates.get(name):
                instructions = f"{prompts.AGENT.format(name=name)} Your role: {spawned.role}.\n{spawned.instructions}"
                return replace(role, name=name, instructions=instructions, output=None)
            return role
        raise RunConflict(f"the agent '{name}' is gone")

    async def part_for(self, board: Board, task: TaskState, sourced: Mapping[ToolSource, Sequence[Tool]]) -> Part:
        role = self.role_for(board, task)
        gated = role.plan_approval is not None
        read_only = task.parent is not None and role.name in ("explore", "plan")
        above = task.parent
        while above:
            gated |= self.role_for(board, above).plan_approval is not None
            read_only |= above.parent is not None and above.agent in ("explore", "plan")
            above = above.parent
        own = [tool for item in role.tools for tool in (sourced[item] if isinstance(item, ToolSource) else [item])]
        registry = ToolRegistry([*own, *role.own_board_tools])
        for group in self._groups(board, task, role):
            for function in board_tools.GROUPS[group]:
                if function.__name__ not in registry:
                    registry.register(board_tools.board_tool(function))
        given: dict[str, Any] = {
            "assignee": task.agent,
            "metadata": duplicate(board.start.metadata | task.task.metadata),
            "inputs": {name: duplicate(board.tasks[name].output) for name in task.task.depends_on},
        }
        assignment = Assignment(**task.task.__dict__ | given, run_id=board.run_id, instructions=role.instructions)
        chosen = await settled(role.builder.customize_tools(assignment, registry))
        offered = ToolRegistry(chosen) if chosen is not None and chosen is not registry else registry
        tools = {tool.definition.name: tool for tool in offered if tool.definition.effects.read_only or not read_only}
        if self.resource_reader and tools.keys() - {"final_answer"}:
            tools.setdefault(self.resource_reader.definition.name, self.resource_reader)
        if wrap := self.wrap_tool:
            tools = {name: tool if isinstance(tool, BoardTool) else wrap(tool) for name, tool in tools.items()}
        barred: Collection[str] = ()
        if self.policy.deny or self.policy.network == "deny":
            barred = {name for name, tool in tools.items() if self.access(tool).bars(tool.definition)}
        return Part(role, assignment, tools, barred, gated, read_only)

    def notes(self, board: Board, task: TaskState, part: Part) -> list[str]:
        """What the system prompt says about an agent's place and its tools."""
        tools = part.offered
        notes = [prompts.WITH_TOOLS] if tools.keys() - {"final_answer"} else []
        if "task_create" in tools:
            roster = [f"- {role.name}: {role.description}" for role in self.roles.values() if role is not part.role]
            notes.append(prompts.LEAD.format(roster="\n".join(roster) or "(spawn teammates as you need them)"))
        elif "mail_send" in tools:
            notes.append(prompts.TEAMMATE.format(names=", ".join(board.members[:50])))
        if "plan_submit" in tools:
            notes.append(prompts.PLAN_FIRST)
        return [*notes, *([prompts.TYPED] if "final_answer" in tools else [])]

    def toolset(self, definitions: tuple[ToolDefinition, ...]) -> Toolset:
        key = tuple(map(id, definitions))
        if key not in self._toolsets:
            if len(self._toolsets) > 1000:
                self._toolsets.clear()
            dumps = [definition.model_dump(mode="json") for definition in definitions]
            size = sum(len(tool.name) + len(tool.description) + len(repr(tool.parameters)) + 60 for tool in definitions)
            self._toolsets[key] = Toolset(definitions, digest(dumps), size)
        return self._toolsets[key]

    def _groups(self, board: Board, task: TaskState, role: Role) -> Iterator[str]:
        """An agent is offered only the board tools that it can use."""
        if task.kind == "goal":
            yield from (group for group in role.teamwork if group in ("tasks", "spawn"))
            if any(other.plan_approval == "lead" for other in self.roles.values() if other is not role):
                yield "review"
        if task.kind != "subagent":
            yield from (group for group in role.teamwork if group in ("mail", "memory"))
        if role.presets:
            yield "subagents"
        if role.presets or role.subagents:
            yield "wait"
        if role.plan_approval:
            yield "plan"


def require_prices(roles: Iterable[Role]) -> None:
    for role in roles:
        for client in with_fallbacks(role.client()):
            if client.cost(_ONE_TOKEN) is None:
                raise ConfigurationError(
                    f"A money budget is set, but {client.name or type(client).__name__}, the model of '{role.name}', "
                    "has no known price. Give one in dollars for a million tokens, as in "
                    "create_client(MODEL, price=Price(input=3, output=15)), or set the client's `price`."
                )


def with_fallbacks(client: LlmClient | None) -> list[LlmClient]:
    chain: list[LlmClient] = []
    while client is not None and not any(client is earlier for earlier in chain):
        chain.append(client)
        client = client.fallback
    return chain


async def settled(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value
