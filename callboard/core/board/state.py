"""The board: the state of a run that all its workers share.

Nothing but `fold` changes it, one event at a time, so every process that has read the same events has the same
board. It knows tasks, leases, calls without a result, requests, mail and spending. It holds no conversation.

A decision is a generator that reads the board and yields events. The journal's writer runs it inside the
transaction, on the newest board, and folds each event before the decision goes on.
"""

import heapq
from collections import defaultdict, deque
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from callboard.core.board.budget import Meter
from callboard.core.board.failures import Failures
from callboard.core.board.untrusted import Mark
from callboard.messages import events as ev
from callboard.messages.chat import ToolCall
from callboard.messages.effects import ToolDefinition
from callboard.messages.tasks import (
    Account,
    Decision,
    Failure,
    Limits,
    Request,
    Restrictions,
    RunStatus,
    Task,
    TaskKind,
    TaskStatus,
    Wait,
)

GOAL = "goal"
"""The id of the lead's task."""
ENDED = frozenset({"completed", "failed", "cancelled", "skipped"})

T = TypeVar("T")
Deciding = Generator[ev.StoredEvent, None, T]
"""A decision under way. Its return value goes to whoever asked. It refuses, by raising, before its first event."""
Events = Deciding[None]
Decide = Callable[["Board"], Deciding[T]]
AgentPath = tuple[str, ...]
"""Names an agent of the team's code: a member of the team, and then each subagent on the way down to it."""


class RequestState(NamedTuple):
    request: Request
    attendant: str | None
    """The worker whose approver is being asked."""
    decision: Decision | None = None


class CallState(NamedTuple):
    """What the journal says of a call whose result its task may not use yet. `fold` fills it in."""

    call: ToolCall
    truncated: bool = False
    """The reply that made it hit the output limit."""
    hooks_passed: frozenset[ev.HookPoint] = frozenset()
    rejected: bool = False
    """By a hook."""
    approval: RequestState | None = None
    """The request for its approval, with the answer once there is one."""
    intent: ev.ToolCallStarted | None = None
    """Stored before its tool starts. A call that is found with one and no result was interrupted."""
    maybe_running: bool = False
    """Its execution was interrupted and is not known to be dead."""
    doubt: RequestState | None = None
    """An `in_doubt` request opened since the call last started."""
    wait: Wait | None = None
    """What a board tool, a deferred call or a workflow's own step waits for."""
    first_try: str = ""
    """The earlier call whose idempotency key this one has."""
    result: ev.ToolCallFinished | None = None
    """A result that hooks have yet to see."""
    made_at: int = 0
    """The event in which it was made."""

    @property
    def edited(self) -> dict[str, Any] | None:
        """The arguments that a person approved in place of the call's own."""
        return self.approval.decision.arguments if self.approval and self.approval.decision else None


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
    preset: bool
    meters: list[Meter]
    """Its own, those of the tasks above a subagent, and last the run's."""
    agent: str | None
    since: float
    created: ev.TaskCreated
    status: TaskStatus = "pending"
    completion: ev.TaskCompleted | None = None
    error: Failure | None = None
    # Its lease.
    worker: str | None = None
    epoch: int = 0
    first_seq: int = 0
    lease_seq: int = 0
    """The events at which it was first started, and last."""
    errors: int = 0
    """Attempts that ended in a failure of the model."""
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
    # Its calls.
    tools: str | None = None
    """The fingerprint of the tools that it was given."""
    calls: dict[str, CallState] = field(default_factory=dict)
    failures: Failures = field(default_factory=Failures)
    notes: dict[str, Any] = field(default_factory=dict)
    worktree: ev.WorktreeChanged | None = None
    plan_approved: bool = False
    rejections: int = 0
    """Answers that a hook sent back."""
    handoffs: int = 0
    """Since the user's last message."""
    # Its model.
    reservation: ev.ModelCallStarted | None = None
    busy_since: float | None = None
    """When its provider began to turn it away as overloaded."""
    turns: int = 0
    raised_limits: Limits = field(default_factory=dict)
    compaction_due: bool = False

    @property
    def output(self) -> Any:
        return self.completion.output if self.completion else None

    @property
    def is_workflow(self) -> bool:
        return self.created.arguments is not None

    @property
    def is_step(self) -> bool:
        """Whether a workflow asked for it."""
        return self.creator is not None and self.creator.is_workflow

    @property
    def lineage(self) -> list["TaskState"]:
        """The tasks from the member of the team down to this one."""
        return [*self.parent.lineage, self] if self.parent else [self]

    @property
    def has_effect_in_flight(self) -> bool:
        """Whether a call that changes something has started under the present lease and not ended."""
        intents = (state.intent for state in self.calls.values() if state.intent and not (state.result or state.wait))
        return any(intent.seq > self.lease_seq and intent.operations != ("read",) for intent in intents)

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


class Board:
    start: ev.RunStarted
    restrictions: Restrictions
    """These two exist once `seq` is above zero."""

    def __init__(self, run_id: str) -> None:
        self.run_id = run_id
        self.seq = 0
        self.time = 0.0
        """Of the last event."""
        self.now = 0.0
        """The journal's clock, which the writer sets before a decision."""
        self.driver: str | None = None
        self.pooled = False
        self.stop: ev.RunStopped | None = None
        self.exhausted: str | None = None
        """Says which of the run's own limits has run out."""
        self.round = Round(1)
        self.keyed_rounds: dict[str, Round] = {}
        self.meter = Meter("the run")
        self.account: Account | None = None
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
        self.needs_scheduling = False
        """Something happened that may call for a claim or a stop. The writer clears it when it tells of that."""

        self.requests: dict[str, RequestState] = {}
        self.open_requests: dict[str, RequestState] = {}
        self.unknown: set[str] = set()
        """Digests of unsafe calls that may have happened."""
        self.untrusted = Mark()

        self.mail: dict[str, MailState] = {}
        self.mail_keys: dict[tuple[str, str], str] = {}
        self.held: dict[str, list[ev.MailSent]] = defaultdict(list)
        """By agent, the mail that waits for its next task."""
        self.topics: dict[str, dict[str, None]] = defaultdict(dict)
        self.unrelayed: dict[str, ev.MailSent] = {}

        self.signals: dict[str, deque[ev.SignalSent]] = {}
        """By name, those that no step has taken."""
        self.signal_keys: set[str] = set()
        self.contents: list[bytes] = []
        """What a decision wants put into the content store with its events. The writer empties this."""
        self.successor: ev.ContinuedAsNew | None = None

    @property
    def status(self) -> RunStatus:
        """A run that a process drives, or that only sits out a timer in a pool, counts as running."""
        if self.stop:
            return self.stop.status
        is_asleep = self.pooled and not self.ready and self.next_alarm() is not None
        return "running" if self.running or self.driver or is_asleep else "queued"

    @property
    def ended(self) -> bool:
        return self.stop is not None and self.stop.status != "waiting"

    @property
    def members(self) -> list[str]:
        return [*self.start.agents, *self.teammates]

    @property
    def assignable(self) -> list[str]:
        """Who may take an unassigned task: anyone, but a lead that has a goal leaves them to its teammates."""
        members = self.members
        members = members[1:] if self.start.goal is not None and len(members) > 1 else members
        return [member for member in members if member not in self.shut_down] or members

    def role_of(self, agent: str) -> str:
        """The agent of the team's code that a member is, or was spawned from."""
        return self.teammates[agent].like if agent in self.teammates else agent

    def path_of(self, task: TaskState, agent: str) -> AgentPath:
        """The agent of the team's code whose model and tools `agent` has in this task."""
        if task.parent is None:
            return (self.role_of(agent),)
        above = self.path_of(task.parent, task.parent.agent or "")
        return above if task.preset else (*above, agent)

    def first_ready(self, role: str | None) -> TaskState | None:
        queue = self.queues[role]
        while queue:
            task = self.tasks[queue[0][2]]
            if task.id in self.ready and self.queue_of(task) == role:
                return task
            heapq.heappop(queue)  # Entries that no longer hold are dropped when they come to the top.
        return None

    def queue_of(self, task: TaskState) -> str | None:
        agent = task.lineage[0].agent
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
            or wait.signal in self.signals
            or (wait.until is not None and wait.until <= self.now)
            or (wait.tasks and all(ended))
        )
