"""What a tool knows about the call that it serves."""

from collections.abc import Callable, Mapping, MutableMapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar, cast

from callboard.core.ports.content import ContentStore
from callboard.core.redaction import Redactor

Deps = TypeVar("Deps")


class ToolAccess(Protocol):
    """The part of `guards.access.Access` that is needed here."""

    @property
    def folder(self) -> Path: ...


@dataclass(slots=True)
class ToolContext(Generic[Deps]):
    """Annotate a parameter with this type to receive it. The model does not see that parameter."""

    deps: Deps = cast(Any, None)  # noqa: RUF009
    metadata: Mapping[str, Any] = field(default_factory=dict)
    run_id: str = ""
    task_id: str = ""
    agent: str = ""
    call_id: str = ""
    idempotency_key: str = ""
    """The same for every retry of this call, and unique across runs."""
    prepared: Mapping[str, Any] = field(default_factory=dict)
    """The `data` that `prepare` returned for this call."""
    content: ContentStore | None = None
    """The run's content store."""
    access: ToolAccess | None = None
    """The policy, for a tool that reaches further than its arguments show."""
    emit: Callable[[str, Any], None] = lambda name, data: None
    """`emit(name, data)` adds a `custom` event with JSON data to the run's stream."""
    notes: MutableMapping[str, Any] = field(default_factory=dict)
    """JSON that this task's tools keep from call to call. What a call sets is journaled with its result."""
    redactor: Redactor = field(default_factory=Redactor)
    """Knows the team's secrets."""
    reply_id: str = ""
    """The same for all calls of one reply. The model made each of them without seeing the others' results."""
    untrusted: tuple[str, ...] = ()
    """The sources of the untrusted content that the run has taken in."""
    kept: Callable[[type[Any]], Any] | None = None
    """Gives the task's one object of a class, which this process makes when first asked and closes with the task."""

    @property
    def work_dir(self) -> Path:
        """The folder that the policy resolves this tool's relative paths against."""
        return self.access.folder if self.access else Path()
