"""The tool contract."""

import copy
import inspect
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from callboard.core.tools.arguments import clarified
from callboard.core.tools.context import ToolContext
from callboard.errors import ConfigurationError, OutcomeUnknown, Refusal
from callboard.messages.effects import Preparation, Reach, ToolDefinition

RESERVED_NAMES = frozenset(
    {
        *("read", "ls", "find", "grep", "edit", "write", "bash", "web_fetch"),
        *("git_status", "git_diff", "git_log", "read_resource", "discover_tools"),
        *("task_create", "task_list", "task_wait", "task_cancel", "teammate_spawn", "subagent_run"),
        *("mail_send", "mail_wait", "mail_topic", "team_memory", "plan_submit", "plan_review", "final_answer"),
    }
)
"""Only a built-in tool may have one of these names."""

BUILT_IN_NAMES = RESERVED_NAMES | {"ask_user", "git_commit", "handoff", "skill"}
"""An agent gets the four others only on request, so users may give those names to tools of their own.

The core cannot import the toolkit, so a test holds this to the tools that exist.
"""


class Tool(ABC):
    """Something that a model can call. Set `definition` and implement `execute`."""

    definition: ToolDefinition
    root: Path | None = None
    """Where this tool's relative paths start, if not in the team's `work_dir`."""
    threaded: bool = False
    """Whether `execute` runs on a thread, which a timeout cannot stop."""
    built_in: bool = False
    _needs_instance: bool = False
    """It is a method as its class holds it, which has no `self` yet."""

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The arguments as the other methods take them, or a `Refusal` that says how to fix them."""
        if self._schema.is_valid(arguments):
            return copy.deepcopy(arguments)
        arguments = dict(clarified(arguments, self._accepted))
        problems = [(error.absolute_path, error.message) for error in self._schema.iter_errors(arguments)]
        if problems:
            raise self.invalid(problems)
        return copy.deepcopy(arguments)

    def reach(self, arguments: dict[str, Any], context: ToolContext[Any]) -> Reach:
        """How far this call goes. Only a built-in tool is asked."""
        return "declared"

    async def prepare(self, arguments: dict[str, Any], context: ToolContext[Any]) -> Preparation | None:
        """Look, without changing anything, at what the call would do. It may run more than once."""
        return None

    @abstractmethod
    async def execute(self, arguments: dict[str, Any], context: ToolContext[Any]) -> Any:
        """Do the work. Return text, JSON, a pydantic model, an `Image` or a `ToolResult`."""

    async def reconcile(self, arguments: dict[str, Any], context: ToolContext[Any]) -> Any:
        """After an interruption: the call's result if it happened, or None if it did not. Raise if it is unclear."""
        raise OutcomeUnknown("the tool cannot check")

    async def briefing(self, context: ToolContext[Any]) -> str:
        """Text for the system prompt, asked for once when a conversation starts."""
        return ""

    async def advice(self, arguments: dict[str, Any], context: ToolContext[Any]) -> str:
        """What the model is told to do next when the policy has denied this call."""
        return "Do not retry; find another way."

    def invalid(self, problems: Sequence[tuple[Iterable[object], str]]) -> Refusal:
        """The refusal for a list of (where, what is wrong) pairs."""
        found = [f"{'.'.join(map(str, place)) or 'arguments'}: {text[:300]}" for place, text in problems[:8]]
        takes = ", ".join(self._accepted.get("properties", {})) or "no named arguments"
        return Refusal(
            f"Invalid arguments for '{self.definition.name}'. {'; '.join(found)}. "
            f"It takes: {takes}. Fix the call and try again."
        )

    @property
    def _accepted(self) -> dict[str, Any]:
        return self.definition.parameters

    @cached_property
    def _schema(self) -> Any:
        from jsonschema import Draft202012Validator, validators
        from referencing import Registry

        schema = self._accepted
        # With an empty registry, a remote `$ref` is an error instead of a download.
        return validators.validator_for(schema, Draft202012Validator)(schema, registry=Registry())


class ToolSource(ABC):
    """Tools that exist only while a connection is open, such as an MCP server's."""

    name: str
    secrets: Sequence[str] = ()
    """Values that must never reach the journal."""

    @abstractmethod
    def connect(self) -> AbstractAsyncContextManager[Sequence[Tool]]:
        """The runtime enters and leaves this in one task, and calls the tools from others."""


class ToolRegistry:
    """Tools by name, in the order that they were registered."""

    def __init__(self, tools: Iterable[Tool] = ()) -> None:
        self._tools: dict[str, Tool] = {}
        for tool in tools:
            self.register(tool)

    def register(self, tool: Tool) -> Tool:
        """Add a tool under its name."""
        if not isinstance(tool, Tool) or not isinstance(getattr(tool, "definition", None), ToolDefinition):
            name = getattr(tool, "__name__", type(tool).__name__)
            raise ConfigurationError(
                f"'{name}' is not a tool. Decorate a function with @tool(effects=...), "
                "or subclass Tool and give it a ToolDefinition."
            )
        if tool._needs_instance:
            raise ConfigurationError(f"Tool '{tool.definition.name}' is a method. Take it from an object of its class.")
        check_name(tool)
        _check_methods(type(tool))
        if tool.definition.name in self._tools:
            raise ConfigurationError(f"Two tools are named '{tool.definition.name}'. Rename one of them.")
        self._tools[tool.definition.name] = tool
        return tool

    def remove(self, name: str) -> None:
        """Take a tool out, if it is there."""
        self._tools.pop(name, None)

    def get(self, name: str) -> Tool | None:
        """The tool of this name, if there is one."""
        return self._tools.get(name)

    def __contains__(self, name: object) -> bool:
        return name in self._tools

    def __iter__(self) -> Iterator[Tool]:
        return iter(list(self._tools.values()))

    def __len__(self) -> int:
        return len(self._tools)


def check_name(tool: Tool) -> None:
    if tool.definition.name in RESERVED_NAMES and not tool.built_in:
        raise ConfigurationError(f"'{tool.definition.name}' is the name of a built-in tool. Rename your tool.")


@lru_cache(maxsize=1024)
def _check_methods(kind: type[Tool]) -> None:
    """A method of the wrong shape would otherwise fail only when a model calls the tool."""
    for name in ("validate", "prepare", "execute", "reconcile", "briefing", "advice"):
        own, model = getattr(kind, name), getattr(Tool, name)
        wanted, is_async = list(inspect.signature(model).parameters), inspect.iscoroutinefunction(model)
        try:
            if inspect.isfunction(inspect.getattr_static(kind, name)):
                inspect.signature(own).bind(*wanted)
            if inspect.iscoroutinefunction(inspect.unwrap(own)) != is_async != inspect.iscoroutinefunction(own):
                raise TypeError
        except TypeError:
            form = f"{'async ' * is_async}def {name}({', '.join(wanted)})"
            raise ConfigurationError(f"{kind.__name__}.{name} has the wrong form. Write it as: {form}") from None
