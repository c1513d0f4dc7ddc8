"""The state that a run's workers share. `fold` builds it from events; decisions read it."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from callboard.core.board.budget import Meter
from callboard.messages import events as ev
from callboard.messages.base import unchecked
from callboard.messages.chat import ToolCall
from callboard.messages.effects import ToolDefinition
from callboard.messages.tasks import Decision, Failure, Limits, Request, RunStatus, Task, TaskKind, TaskStatus, Wait

GOAL = "goal"
"""The id of the lead's task."""
ENDED = frozenset({"completed", "failed", "cancelled", "skipped"})

Events = Iterator[ev.StoredEvent]
Decide = Callable[["Board"], Events]
"""A decision. Each event that it yields is folded before it goes on, so it refuses before its first."""


def no_events(board: "Board") -> Events:
    return iter(())


@dataclass(slots=True, eq=False, repr=False)
class RequestState:
    request: Request
    attendant: str | None
    decision: Decision | None = None


@dataclass(slots=True, eq=False, repr=False)
class OpenCall:
    """A call that has no result yet."""

    call: ToolCall
    intent: ev.ToolCallStarted | None = None
    maybe_running: bool = False
    approval: RequestState | None = None
    doubt: RequestState | None = None
    """An `in_doubt` request opened since the call last started."""


@dataclass(slots=True, eq=False, repr=False)
class TaskState:
    """A task, and all that has become of it but the words of its conversation."""

    id: str
    task: Task
    kind: TaskKind
    number: int
    creator: "TaskState | None"
    parent: "TaskState | None"
    """Of a subagent, its creator."""
    meters: list[Meter]
    """Its own, those of the tasks above a subagent, and last the run's."""
    agent: str | None
    since: float
    status: TaskStatus = "pending"
    output: Any = None
    error: Failure | None = None
    # Its lease.
    worker: str | None = None
    epoch: int = 0
    first_seq: int = 0
    errors: int = 0
    losses: int = 0
    """Workers that died holding it since it last made progress."""
    crashes: tuple[float, ...] = ()
    # Its place among the others. Dicts serve as ordered sets.
    blockers: int = 0
    dependants: list["TaskState"] = field(default_factory=list)
    unreported: dict[str, None] = field(default_factory=dict)
    """Tasks that it created and whose endings it has not been told."""
    waits: tuple[Wait, ...] = ()
    awaited: list[set[str]] = field(default_factory=list)
    inbox: list[ev.MailSent] = field(default_factory=list)
    # Its conversation, without the words.
    tools: str | None = None
    calls: dict[str, OpenCall] = field(default_factory=dict)
    reservation: ev.ModelCallStarted | None = None
    turns: int = 0
    raised: Limits = field(default_factory=dict)
    plan_approved: bool = False
    compaction_due: bool = False
    notes: dict[str, Any] = field(default_factory=dict)

    @property
    def root(self) -> "TaskState":
        return self.parent.root if self.parent else self

    @property
    def label(self) -> str:
        return f"{self.agent} ({self.id})" if self.agent else self.id


@dataclass(slots=True, eq=False, repr=False)
class MailState:
    recipients: list[str]
    read_by: list[str] = field(default_factory=list)


@dataclass(slots=True, eq=False, repr=False)
class Round:
    """The events from a goal or a follow-up to the ending that answers it."""

    first: int
    message: str | None = None
    last: int | None = None


_UNSTARTED = unchecked(ev.RunStarted)(team="", agents=(), nonce="", metadata={}, limits={}, packs={}, launch={})


class Board:
    def __init__(self, run_id: str) -> None:
        self.run_id = run_id
        self.seq = 0
        self.now = 0.0
        self.start = _UNSTARTED
        self.driver: str | None = None
        self.pooled = False
        self.stop: ev.RunStopped | None = None
        self.exhausted: str | None = None
        self.round = Round(1)
        self.keyed_rounds: dict[str, Round] = {}
        self.meter = Meter("the run")
        self.largest_call: dict[str, int] = {}
        self.toolsets: dict[str, tuple[ToolDefinition, ...]] = {}
        self.teammates: dict[str, ev.TeammateSpawned] = {}
        self.shut_down: set[str] = set()
        self.memory: dict[str, Any] = {}

        self.tasks: dict[str, TaskState] = {}
        self.subagents = 0
        self.unfinished = 0
        self.ready: set[str] = set()
        self.running: dict[str, TaskState] = {}
        self.waiting: dict[str, TaskState] = {}
        self.queues: dict[str | None, list[tuple[int, int, str]]] = defaultdict(list)
        """Heaps of ready tasks, by the role that must run them."""
        self.load: dict[str, int] = defaultdict(int)
        self.conversations: dict[str, dict[str, TaskState]] = defaultdict(dict)
        """By agent, its tasks that have started and not ended."""
        self.watchers: dict[str, dict[str, TaskState]] = defaultdict(dict)
        self.alarms: list[tuple[float, str, int]] = []
        self.stirred = False
        """Something happened that may call for a claim or a stop."""

        self.requests: dict[str, RequestState] = {}
        self.open_requests: dict[str, RequestState] = {}
        self.unknown: set[str] = set()
        """Digests of unsafe calls that may have happened."""

        self.mail: dict[str, MailState] = {}
        self.mail_keys: dict[tuple[str, str], str] = {}
        self.held: dict[str, list[ev.MailSent]] = defaultdict(list)
        self.topics: dict[str, dict[str, None]] = defaultdict(dict)
        self.unrelayed: dict[str, ev.MailSent] = {}

    @property
    def status(self) -> RunStatus:
        return self.stop.status if self.stop else "running" if self.running else "queued"

    @property
    def ended(self) -> bool:
        return self.stop is not None and self.stop.status != "waiting"

    @property
    def members(self) -> list[str]:
        return [*self.start.agents, *self.teammates]

    @property
    def hands(self) -> list[str]:
        """Who may take an unassigned task: anyone, but a lead that has a goal leaves them to its teammates."""
        members = self.members
        members = members[1:] if self.start.goal is not None and len(members) > 1 else members
        return [member for member in members if member not in self.shut_down] or members

    def idempotency_key(self, call_id: str) -> str:
        return f"{self.start.nonce}-{call_id}"

    def role_of(self, agent: str) -> str:
        """The agent of the team's code that a member is, or was made from."""
        return self.teammates[agent].like if agent in self.teammates else agent

    def first_ready(self, role: str | None) -> TaskState | None:
        queue = self.queues[role]
        while queue:
            task = self.tasks[queue[0][2]]
            if task.id in self.ready and self.queue_of(task) == role:
                return task
            heapq.heappop(queue)
        return None

    def queue_of(self, task: TaskState) -> str | None:
        agent = task.root.agent
        return agent and self.role_of(agent)

    def next_alarm(self) -> tuple[float, TaskState] | None:
        while self.alarms:
            when, task_id, epoch = self.alarms[0]
            if (task := self.waiting.get(task_id)) and task.epoch == epoch:
                return when, task
            heapq.heappop(self.alarms)
        return None

    def is_met(self, wait: Wait, task: TaskState) -> bool:
        ended = (self.tasks[other].status in ENDED for other in wait.tasks)
        return bool(
            (wait.request and wait.request not in self.open_requests)
            or (wait.mail and task.inbox)
            or (wait.until is not None and wait.until <= self.now)
            or (wait.tasks and all(ended))
        )
