"""A team as the runtime sees it. The public face builds this once, and no actor changes it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

from callboard.core.board.state import AgentPath
from callboard.core.conversation.prompts import PromptBuilder
from callboard.core.ports.hooks import Hook
from callboard.core.ports.model import LlmClient
from callboard.core.redaction import Redactor
from callboard.core.tools.board_tools import AnswerTool, HandoffTool, WorkflowTool, agent_tool
from callboard.core.tools.contract import Tool, ToolSource
from callboard.core.tools.output import Output, OutputType
from callboard.core.tools.reachable import tools_reached
from callboard.core.tools.rule_check import check_rules
from callboard.core.workflow.spec import Workflow
from callboard.errors import ConfigurationError
from callboard.messages.chat import Usage
from callboard.messages.events import StoredEvent
from callboard.messages.policy import Policy
from callboard.messages.tasks import Assignment, Limits, RateLimit, Request, Restrictions, Retry

Sourced = Mapping[ToolSource, Sequence[Tool]]
"""The tools that each open source, such as an MCP server, offers."""


class Model:
    """A client, and what its calls cost."""

    def __init__(self, client: LlmClient) -> None:
        self.client = client
        self.name = str(client.name or "")
        self._rates: dict[int, tuple[float, float]] = {}

    def cost(self, usage: Usage) -> float | None:
        usd = self.client.cost(usage)
        return None if usd is None else float(usd)

    def rates(self, prompt_tokens: int) -> tuple[float, float]:
        """The most that an input and an output token cost in a prompt of this size, since prices come in tiers."""
        size = 1 << prompt_tokens.bit_length()
        if size not in self._rates:
            prompt = self.cost(Usage(input_tokens=size, output_tokens=0)) or 0
            cached = self.cost(Usage(input_tokens=size, cache_write_tokens=size, output_tokens=0)) or 0
            whole = self.cost(Usage(input_tokens=size, output_tokens=1000)) or 0
            self._rates[size] = max(prompt, cached) / size, max(0, whole - prompt) / 1000
        return self._rates[size]


@dataclass(frozen=True, eq=False, repr=False)
class AgentSpec:
    """An agent of the team's code, or a workflow."""

    name: str
    description: str
    instructions: str | Callable[[Assignment], Any]
    models: Callable[[], Sequence[Model]]
    """Its model and then the fallbacks. They are made on first use, so reading and deciding need no API key."""
    tools: Sequence[Tool | ToolSource]
    subagents: Mapping[str, "AgentSpec"]
    presets: bool
    teamwork: Sequence[str]
    output: OutputType | None
    limits: Limits
    plan_approval: Literal["lead", "person"] | None
    builder: PromptBuilder
    handoffs: Sequence[str] = ()
    can_ask: bool = False
    worktree: bool = False
    teamwork_in_steps: bool = False
    """It named its teamwork, and so keeps it in the tasks that a workflow gives it."""
    workflow: Workflow[..., Any] | None = None
    """Set if a function drives its tasks, and no model."""

    @classmethod
    def of_workflow(cls, workflow: Workflow[..., Any]) -> Self:
        nothing: Any = {"tools": (), "subagents": {}, "presets": False, "teamwork": (), "output": None, "limits": {}}
        return cls(
            workflow.name, "", "", list, **nothing, plan_approval=None, builder=PromptBuilder(), workflow=workflow
        )

    def load(self, stored: Output) -> Any:
        """One of its outputs, as its type."""
        kind = self.workflow.returns if self.workflow else self.output
        return kind.load(stored) if kind else stored.value

    def walk(self, above: AgentPath = ()) -> Iterator[tuple[AgentPath, "AgentSpec"]]:
        yield (path := (*above, self.name)), self
        for agent in self.subagents.values():
            yield from agent.walk(path)

    def own_tools(self, sourced: Sourced) -> list[Tool]:
        """Those that it was given, its subagents, and the one for its typed answer."""
        given = [tool for item in self.tools for tool in (sourced[item] if isinstance(item, ToolSource) else [item])]
        return [*given, *self._board_tools]

    @cached_property
    def _board_tools(self) -> list[Tool]:
        tools: list[Tool] = [
            WorkflowTool(agent.workflow) if agent.workflow else agent_tool(agent.name, agent.description)
            for agent in self.subagents.values()
        ]
        tools += [HandoffTool(self.handoffs)] if self.handoffs else []
        return tools + ([AnswerTool(self.output)] if self.output else [])

    @property
    def has_fixed_tools(self) -> bool:
        """False if its prompt builder may give it other tools, or if it is a workflow, which can call any."""
        return not self.workflow and type(self.builder).customize_tools is PromptBuilder.customize_tools

    def require_price(self) -> None:
        for model in self.models():
            if model.cost(Usage(input_tokens=1, output_tokens=1)) is None:
                raise ConfigurationError(
                    f"A money budget is set, but {model.name or type(model.client).__name__}, the model of "
                    f"'{self.name}', has no known price. Give one in dollars for a million tokens, as in "
                    "create_client(MODEL, price=Price(input=3, output=15)) or with --price 3,15."
                )


@dataclass(frozen=True, eq=False, repr=False)
class TeamSpec:
    """A handle that has no team's code has a spec without members."""

    name: str
    redactor: Redactor
    members: Mapping[str, AgentSpec] = field(default_factory=dict)
    workflows: Mapping[str, AgentSpec] = field(default_factory=dict)
    policy: Policy = field(default_factory=Policy)
    work_dir: Path | None = None
    source_root: Path | None = None
    protected: tuple[Path, ...] = ()
    hooks: Sequence[Hook] = ()
    approver: Callable[[Request], Any] | None = None
    observers: Sequence[Callable[[StoredEvent], object]] = ()
    deps: Any = None
    deps_for: Callable[[Mapping[str, Any]], Any] | None = None
    keep_days: float | None = None
    concurrency: int = 1
    rate_limit: RateLimit | None = None
    retry: Retry = field(default_factory=Retry)
    lease: float = 30
    pool_mail: bool = False
    late_tools: Sequence[str] = ()
    cwd: Path = field(default_factory=Path.cwd)
    wrap_tool: Callable[[Tool], Tool] | None = None
    """Crash tests and replays use this to stand between the runtime and every tool but the board's."""

    @cached_property
    def agents(self) -> dict[AgentPath, AgentSpec]:
        """The members, the workflows, and all their subagents."""
        roles = (*self.members.values(), *self.workflows.values())
        return {path: agent for role in roles for path, agent in role.walk()}

    @property
    def roles(self) -> tuple[str, ...]:
        """All whose tasks a worker can take."""
        return (*self.members, *self.workflows)

    @cached_property
    def gating_hooks(self) -> tuple[str, ...]:
        return tuple(f"the hook {type(hook).__name__}" for hook in self.hooks if getattr(hook, "gates", True))

    @cached_property
    def holds_answers(self) -> bool:
        return any(getattr(hook, "judges_answers", False) for hook in self.hooks)

    def tool_named(self, name: str, sourced: Sourced) -> Tool | None:
        items = [item for agent in self.agents.values() for item in agent.tools]
        tools = (tool for item in items for tool in (sourced.get(item, ()) if isinstance(item, ToolSource) else [item]))
        return next((tool for tool in tools if tool.definition.name == name), None)

    @cached_property
    def limits(self) -> dict[AgentPath, Limits]:
        return {path: agent.limits for path, agent in self.agents.items()}

    @cached_property
    def restrictions(self) -> Restrictions:
        plans = [f"plan approval for '{'/'.join(path)}'" for path, agent in self.agents.items() if agent.plan_approval]
        return Restrictions(
            policies=(self.policy,), guards=(*self.gating_hooks, *plans), holds_answers=self.holds_answers
        )

    @cached_property
    def only_reads(self) -> bool:
        """Whether it is certain, before any run, that no tool does more than read."""
        return all(
            agent.has_fixed_tools
            and all(isinstance(item, Tool) and item.definition.effects.read_only for item in agent.tools)
            for agent in self.agents.values()
        )

    def check_roots(self) -> None:
        """Refuse a `work_dir` that leaves one of the file tools nothing to work on."""
        allowed = [folder for folder in (self.work_dir, self.source_root) if folder]
        tools = (item for agent in self.agents.values() for item in agent.tools if isinstance(item, Tool))
        for tool in tools if self.work_dir and self.policy.workspace_only else ():
            if (root := tool.root) and not any(root.is_relative_to(f) or f.is_relative_to(root) for f in allowed):
                raise ConfigurationError(
                    f"The tool '{tool.definition.name}' works in {root}, which is outside the team's work_dir "
                    f"{self.work_dir}, so every call would be denied. Build the tools for that folder too."
                )

    def check_rules(self, sourced: Sourced) -> None:
        """Refuse a rule that none of the tools can match. While a server is not open, its tools are unknown."""
        agents, policy = self.agents.values(), self.policy
        if not any(rule.tool for rule in (*policy.allow, *policy.deny, *policy.ask)):
            return
        if all(item in sourced for agent in agents for item in agent.tools if isinstance(item, ToolSource)):
            tools = [*self._reached_tools, *(tool for agent in agents for tool in agent.own_tools(sourced))]
            late = None if all(agent.has_fixed_tools for agent in agents) else self.late_tools
            check_rules(policy, [tool.definition for tool in tools], late)

    @cached_property
    def _reached_tools(self) -> list[Tool]:
        """Workflows and prompt builders declare no tools, so these are found in their code."""
        agents = [agent for agent in self.agents.values() if not agent.has_fixed_tools]
        functions = [agent.workflow.function if agent.workflow else agent.builder.customize_tools for agent in agents]
        return tools_reached(functions, self.deps)

    def policies_for(self, run: Restrictions) -> tuple[Policy, ...]:
        """A call has to pass this team's policy and each one that its run was given."""
        return tuple(dict.fromkeys([self.policy, *run.policies]))

    def denies_unattended(self, run: Restrictions) -> bool:
        return any(policy.unattended == "deny" for policy in (self.policy, *run.policies))

    def attends(self, run: Restrictions) -> bool:
        """Whether the run's requests get an answer in this process."""
        return self.approver is not None or self.denies_unattended(run)
