"""What a tool is and what it does to the world."""

import re
from collections.abc import Iterable
from typing import Any, Literal, get_args

from pydantic import Field

from callboard.errors import ConfigurationError
from callboard.messages.base import Frozen

Operation = Literal["read", "write", "process", "network", "external"]
OPERATIONS: tuple[Operation, ...] = get_args(Operation)
DEFAULT_TIMEOUT = 120.0
Reach = Literal["declared", "read", "confined", "unprotected"]
"""How far one call goes, where that differs from call to call.

`read`: it only reads, whatever its tool declares. `confined`: a command without a network, which can change only what
undo brings back. `unprotected`: a command that has asked to change what undo cannot bring back.
"""


class ToolEffectDeclaration(Frozen):
    """A tool's operations, and the names of the arguments that the policy must look at."""

    operations: tuple[Operation, ...]
    reversible: bool = False
    paths: tuple[str, ...] = ()
    """Arguments that hold a path or a list of paths."""
    urls: tuple[str, ...] = ()
    """Arguments that hold a URL or a list of URLs."""
    command: str | None = None
    """The argument that holds a shell command or an argv list."""

    def __init__(
        self,
        operations: str | Iterable[str],
        reversible: bool = False,
        *,
        paths: str | Iterable[str] = (),
        urls: str | Iterable[str] = (),
        command: str | None = None,
    ) -> None:
        given = set(_names(operations))
        if not given or not given.issubset(OPERATIONS):
            raise ConfigurationError(f"Effects are one or more of {', '.join(OPERATIONS)}; got {operations!r}.")
        fields = {"reversible": reversible, "paths": _names(paths), "urls": _names(urls), "command": command}
        fields["operations"] = tuple(name for name in OPERATIONS if name in given)
        super().__init__(**fields)

    @property
    def read_only(self) -> bool:
        """Whether reading is all that the tool does."""
        return self.operations == ("read",)


Effects = str | Iterable[str] | ToolEffectDeclaration


class ToolDefinition(Frozen):
    """A tool as the model, the policy and the journal see it."""

    name: str
    description: str = ""
    parameters: dict[str, Any] = Field(default_factory=lambda: {"type": "object", "properties": {}})
    effects: ToolEffectDeclaration
    idempotent: bool = False
    parallel: bool = False
    timeout: float = DEFAULT_TIMEOUT
    untrusted: bool = False
    """Strangers can write what it returns."""

    def __init__(self, *, name: str, effects: Effects | dict[str, Any] | None = None, **fields: Any) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
            raise ConfigurationError(f"Tool name {name!r} must be 1 to 64 letters, digits, '_' or '-'.")
        if not effects:
            raise ConfigurationError(
                f"Tool '{name}' declares no effects. "
                'Add effects="external" (or read, write, process, network) to its definition.'
            )
        timeout = fields.get("timeout", DEFAULT_TIMEOUT)
        if not isinstance(timeout, int | float) or not 0 < timeout < float("inf"):
            raise ConfigurationError(f"Tool '{name}' needs a finite timeout above zero; got {timeout!r}.")
        if not isinstance(effects, ToolEffectDeclaration | dict):
            effects = ToolEffectDeclaration(effects)
        super().__init__(**fields | {"name": name, "effects": effects})


class Preparation(Frozen):
    """What a tool's read-only `prepare` step found. It is journaled with the call's intent."""

    preview: str = ""
    """What a person sees before approving: a diff or a command."""
    data: dict[str, Any] = Field(default_factory=dict)
    """JSON for `execute`, `reconcile` and undo, which find it in `context.prepared`."""


def _names(value: str | Iterable[str]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) or not isinstance(value, Iterable) else tuple(value)
