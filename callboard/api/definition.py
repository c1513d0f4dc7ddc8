"""What a user says of an agent, checked when it is said."""

import copy
import os
import re
import unicodedata
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Generic, Literal, Self

from typing_extensions import TypeForm, TypeVar

from callboard.core.board.mail import EVERYONE
from callboard.core.conversation.prompts import PromptBuilder
from callboard.core.ports.model import LlmClient
from callboard.core.tools.contract import RESERVED_NAMES, Tool, ToolRegistry, ToolSource
from callboard.core.tools.output import OutputType
from callboard.core.workflow.spec import Workflow
from callboard.errors import ConfigurationError
from callboard.kinds import check_kinds, texts
from callboard.messages.tasks import Assignment, Budget, refuse_account

if TYPE_CHECKING:
    from callboard.adapters.providers import LlmConfig

__all__ = ["TEAMWORK", "AgentDefinition", "ToolSource"]

OutputT = TypeVar("OutputT", default=str, covariant=True)

TEAMWORK = ("tasks", "spawn", "mail", "memory")


class AgentDefinition(Generic[OutputT]):
    """The settings of an `Agent`, whose docstring describes them."""

    def __init__(
        self,
        name: str,
        model: "str | LlmConfig | LlmClient | None" = None,
        *,
        instructions: str | Callable[[Assignment], str | Awaitable[str]] = "",
        description: str = "",
        tools: Iterable[Any] = (),
        output: "TypeForm[OutputT] | None" = None,
        budget: Budget | None = None,
        plan_approval: Literal["lead", "person"] | bool = False,
        subagents: bool = False,
        teamwork: Collection[Literal["tasks", "spawn", "mail", "memory"]] | None = None,
        prompt_builder: PromptBuilder | None = None,
        handoffs: "Iterable[str | AgentDefinition[Any]]" = (),
        can_ask: bool = False,
        worktree: bool = False,
        skills: Iterable[str | os.PathLike[str]] = (),
    ) -> None:
        check_kinds("An agent", locals(), budget=Budget, prompt_builder=PromptBuilder)
        if not isinstance(name, str) or not _is_name(name) or name in EVERYONE:
            raise ConfigurationError(
                f"Agent name {name!r} must be 1 to 64 letters, digits, spaces, '_', '.' or '-', "
                "and neither 'run' nor 'pool', which are mail addresses."
            )
        if plan_approval not in ("lead", "person", True, False):
            raise ConfigurationError(f"plan_approval is 'lead', 'person' or False; got {plan_approval!r}.")
        if teamwork is not None and not all(group in TEAMWORK for group in teamwork):
            raise ConfigurationError(f"teamwork is a list out of {', '.join(TEAMWORK)}; got {teamwork!r}.")
        self.name = name
        self.model = model
        self.instructions = instructions
        self.description = (
            description or ("" if callable(instructions) else instructions).strip().partition("\n")[0][:200]
        )
        self.tools: list[Tool | ToolSource | AgentDefinition[Any] | Workflow[..., Any]] = list(_flatten(tools))
        if folders := [skills] if isinstance(skills, str | os.PathLike) else list(skills):
            from callboard.toolkit.skills import SkillExecutor

            if not all(isinstance(folder, str | os.PathLike) for folder in folders):
                raise ConfigurationError("An agent's skills is a list of folders.")
            self.tools.append(SkillExecutor(folders))
        self.worktree = worktree
        self.output = output
        self.budget = refuse_account(budget)
        targets = [handoffs] if isinstance(handoffs, str) else handoffs
        self.handoffs = texts("handoffs", (to.name if isinstance(to, AgentDefinition) else to for to in targets))
        self.can_ask = can_ask
        self.plan_approval = "lead" if plan_approval is True else plan_approval or None
        self.subagents = subagents
        self.teamwork = teamwork
        self.prompt_builder = prompt_builder
        self.output_type = None if output in (None, str) else OutputType(output)
        self.packs = dict(_packs(tools))

        registry = ToolRegistry(
            item for item in self.tools if not isinstance(item, ToolSource | AgentDefinition | Workflow)
        )
        taken = set(RESERVED_NAMES)
        for other in (item for item in self.tools if isinstance(item, AgentDefinition | Workflow)):
            if other.name in taken or other.name in registry or not re.fullmatch(r"[\w-]+", other.name, re.ASCII):
                raise ConfigurationError(
                    f"The agent '{other.name}' cannot be a tool of '{name}' under that name. "
                    "Give it one of ASCII letters, digits, '_' and '-' that no other tool has."
                )
            taken.add(other.name)

    def __repr__(self) -> str:
        return f"Agent({self.name!r})"

    def _answer_type(self) -> OutputT:
        """Only for type checkers, which learn from it what `flow.ask` gives."""
        raise NotImplementedError

    def without_model(self) -> Self:
        """A copy that uses its team's model, as do its subagents."""
        agent = copy.copy(self)
        agent.model = None
        agent.tools = [item.without_model() if isinstance(item, AgentDefinition) else item for item in self.tools]
        return agent


def _is_name(name: str) -> bool:
    """Many scripts write vowels as combining marks, which a pattern does not count as letters."""
    letters = "".join("a" if unicodedata.category(each).startswith("M") else each for each in name)
    return bool(re.fullmatch(r"\w[\w .-]{0,63}", letters))


def _flatten(tools: Any) -> Iterator[Any]:
    if isinstance(tools, Iterable) and not isinstance(tools, str | Tool | ToolSource):
        for item in tools:
            yield from _flatten(item)
    else:
        yield tools


def _packs(tools: Any) -> Iterator[tuple[str, str]]:
    if hasattr(tools, "fingerprint"):
        yield tools.name, tools.fingerprint
    elif isinstance(tools, list | tuple):
        for item in tools:
            yield from _packs(item)
