"""What a caller gets back."""

from collections.abc import Mapping
from typing import Any, Generic, Literal

from pydantic import Field, SkipValidation
from typing_extensions import TypeVar

from callboard.messages.base import Frozen
from callboard.messages.chat import Usage
from callboard.messages.tasks import Failure, Request, RunStatus, TaskKind, TaskStatus

OutputT = TypeVar("OutputT", default=Any)


class TaskResult(Frozen):
    """One task of a run, as it stands."""

    id: str
    title: str
    kind: TaskKind
    status: TaskStatus
    agent: str | None
    parent: str | None
    output: Any
    error: Failure | None
    usage: Usage
    """With that of its subagents."""
    worker: str | None
    """Who holds it, while it is running."""
    since: float
    """When it got its status, in Unix time."""


class RunResult(Frozen, Generic[OutputT]):
    """A run as it stood at one event. Only a completed run has an output."""

    id: str
    team: str
    status: RunStatus
    output: OutputT
    error: Failure | None
    usage: Usage
    waiting: list[Request]
    tasks: dict[str, TaskResult]
    metadata: dict[str, Any]
    memory: dict[str, Any]
    """The team's shared key-value space."""
    seq: int
    """The last event that this result takes in."""
    wake_at: float | None = None
    """For a run that waits on a timer: when it ends, in Unix time."""
    continued_as: str | None = None
    """The id of the run in which its workflow goes on."""
    obstacle: str | None = None
    """For a submitted run, from `get` and `runs`: why no live worker can take a task that is ready."""


class RunSummary(Frozen):
    """A run's line in the journal's index."""

    id: str
    team: str
    title: str
    status: RunStatus
    pooled: bool
    metadata: dict[str, Any]
    memory_scope: str | None = Field(default=None, exclude=True)
    """Only for the store, which indexes a new run by it. A listing does not have it."""
    created: float
    changed: float
    """When it got its status or, if it has stopped, its last event."""


class Spending(Frozen):
    """What the runs of one account have used, with what calls in progress have reserved."""

    account: str
    usd: float
    tokens: int
    turns: int


class Schedule(Frozen):
    """A standing order to submit a run."""

    name: str
    team: str
    cron: str
    timezone: str
    next_at: float


class Receipt(Frozen):
    """Who a piece of mail went to, and who has read it."""

    id: str
    recipients: list[str]
    read_by: list[str]

    @property
    def delivered(self) -> bool:
        """Whether every recipient has read the mail."""
        return set(self.recipients) <= set(self.read_by)


class WorkerInfo(Frozen):
    """A process that drives a run or serves a pool."""

    id: str
    team: str
    host: str
    pid: int
    serving: bool = False
    roles: tuple[str, ...] = ()
    """Empty for all."""
    only: str | None = None
    """The id of the one run that it is for, if it takes no other."""
    agents: tuple[str, ...] = ()
    """All that its code has."""
    guards: tuple[str, ...] = ()
    """Its gating hooks and plan approvals."""
    started: float = 0
    state: Literal["alive", "silent", "dead"] = "alive"
    """`silent`: its lease ran out, but it may be frozen rather than dead."""


class WatchCursor(dict[str, int]):
    """The last event of each run by its id. It also remembers which run had that id, since ids can be used again."""

    nonces: Mapping[str, str] = {}


class PoolSnapshot(Frozen):
    runs: list[RunResult]
    """Those that have not ended."""
    workers: list[WorkerInfo]
    cursor: SkipValidation[dict[str, int]] = Field(default_factory=dict)
    """For `team.watch`. It can be stored as JSON, and kept up with `cursor[event.run_id] = event.seq`."""
