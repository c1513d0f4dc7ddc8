"""Everything that can happen in a run. These are both the journal's records and the stream's events.

Fields at their default are left out of the journal, so a default is part of the journal's format.
"""

from typing import Any, Literal

from pydantic import Field

from callboard.messages.base import Frozen
from callboard.messages.chat import Attachment, ChatMessage, Image, ResultStatus, ToolCall, Usage
from callboard.messages.effects import Operation, Preparation, ToolDefinition
from callboard.messages.tasks import (
    Account,
    Decision,
    Failure,
    Limits,
    Request,
    Restrictions,
    SecretFingerprint,
    Task,
    TaskKind,
    Wait,
)

HookPoint = Literal[
    "MessageReceived",
    "TaskCreated",
    "TaskCompleted",
    "TeammateIdle",
    "PlanSubmitted",
    "BeforeToolCall",
    "AfterToolCall",
]
MessageSource = Literal["system", "task", "mail", "outputs", "feedback", "correction", "note"]
ReleaseReason = Literal["suspended", "lost", "crashed", "error", "budget", "handoff"]


class Event(Frozen):
    """The journal writer fills in all of these but `task_id`."""

    run_id: str = ""
    seq: int = 0
    time: float = 0
    """Unix time, by the journal's clock."""
    task_id: str = ""
    agent: str = ""
    parent: str = ""
    """On a subagent's events, the task that spawned it."""


# The run


class RunStarted(Event):
    type: Literal["run_started"] = "run_started"
    team: str
    agents: tuple[str, ...]
    goal: str | None = None
    plan: str | None = None
    """A digest of the tasks that were given."""
    metadata: dict[str, Any] = Field(default_factory=dict)
    limits: Limits = Field(default_factory=dict)
    packs: dict[str, str] = Field(default_factory=dict)
    launch: dict[str, Any] = Field(default_factory=dict)
    """How the command line made the team, if it did."""
    nonce: str
    driver: str | None = None
    """The worker that drives the run, or None if it was submitted to a pool."""
    restrictions: Restrictions = Field(default_factory=Restrictions)
    secrets: tuple[SecretFingerprint, ...] = ()
    priority: int = 0
    concurrency_key: str | None = None
    workflow: str | None = None
    arguments: dict[str, Any] = Field(default_factory=dict)
    """The workflow's."""
    key: str | None = None
    """That of a chat's first message."""
    account: Account | None = None
    memory_scope: str | None = None
    untrusted: tuple[str, ...] = ()
    """The sources of untrusted content in the run that this one continues."""


class RunResumed(Event):
    type: Literal["run_resumed"] = "run_resumed"
    driver: str | None = None
    limits: Limits = Field(default_factory=dict)
    account: Account | None = None


class RunContinued(Event):
    type: Literal["run_continued"] = "run_continued"
    message: str
    key: str | None = None


class RestrictionsChanged(Event):
    type: Literal["restrictions_changed"] = "restrictions_changed"
    restrictions: Restrictions


class ClockStepped(Event):
    """The journal's clock was set forward or back by `seconds`, which is not time that passed."""

    type: Literal["clock_stepped"] = "clock_stepped"
    seconds: float


class RunSuspended(Event):
    type: Literal["run_suspended"] = "run_suspended"


class BudgetExceeded(Event):
    type: Literal["budget_exceeded"] = "budget_exceeded"
    message: str


class RunStopped(Event):
    type: Literal["run_stopped"] = "run_stopped"
    status: Literal["completed", "failed", "cancelled", "waiting"]
    error: Failure | None = None
    wake_at: float | None = None
    """When the first of a waiting run's timers ends."""


# The board


class TaskCreated(Event):
    type: Literal["task_created"] = "task_created"
    task: Task
    kind: TaskKind = "task"
    creator: str | None = None
    preset: bool = False
    """The assignee is a built-in kind of subagent, not an agent of the team's code."""
    arguments: dict[str, Any] | None = None
    """If the assignee is a workflow, its arguments."""
    attachments: tuple[Attachment, ...] = ()
    history: tuple[ChatMessage, ...] = ()
    """An earlier conversation that this one goes on from."""


class TaskStarted(Event):
    """A lease: until the task is let go, only `worker` writes for it, and only under `epoch`."""

    type: Literal["task_started"] = "task_started"
    worker: str
    epoch: int
    limits: Limits = Field(default_factory=dict)


class TaskReleased(Event):
    """Back on the board unfinished. Its conversation goes on when it is next started."""

    type: Literal["task_released"] = "task_released"
    reason: ReleaseReason
    detail: str = ""
    maybe_running: bool = False
    """Its calls in flight are not known to be dead."""


class TaskWaiting(Event):
    type: Literal["task_waiting"] = "task_waiting"
    waits: tuple[Wait, ...]


class TaskWoken(Event):
    """Its sleep ran out. Other wake conditions follow from the events that meet them."""

    type: Literal["task_woken"] = "task_woken"


class TaskCompleted(Event):
    type: Literal["task_completed"] = "task_completed"
    output: Any = None
    """A typed answer is here as JSON, after its type's validators and defaults."""
    given: Any = None
    """The answer as the model gave it, kept only if its type cannot be rebuilt from `output`."""


class TaskFailed(Event):
    type: Literal["task_failed"] = "task_failed"
    error: Failure


class TaskCancelled(Event):
    type: Literal["task_cancelled"] = "task_cancelled"
    error: Failure


class TaskSkipped(Event):
    type: Literal["task_skipped"] = "task_skipped"
    error: Failure


class TaskReopened(Event):
    type: Literal["task_reopened"] = "task_reopened"
    follow_up: bool = False
    limits: Limits = Field(default_factory=dict)
    """Those of a resume, which take the place of the same ones of its agent or its own."""
    anew: TaskCreated | None = None
    """What takes the place of a goal that a hook turned down before it began."""


class HandedOver(Event):
    """Another agent takes over the task's conversation."""

    type: Literal["handed_over"] = "handed_over"
    to: str


class OutputsDelivered(Event):
    """A task was told how these tasks ended."""

    type: Literal["outputs_delivered"] = "outputs_delivered"
    tasks: tuple[str, ...]


class TeammateSpawned(Event):
    type: Literal["teammate_spawned"] = "teammate_spawned"
    name: str
    role: str
    instructions: str
    like: str
    """The agent whose model and tools it has."""


class TeammateIdle(Event):
    type: Literal["teammate_idle"] = "teammate_idle"


class TeammateShutdown(Event):
    """It was cancelled, and takes no unassigned task until the next follow-up."""

    type: Literal["teammate_shutdown"] = "teammate_shutdown"
    name: str


class SubagentChanged(Event):
    type: Literal["subagent_spawned", "subagent_completed", "subagent_failed"]


class MemoryChanged(Event):
    type: Literal["memory_changed"] = "memory_changed"
    key: str
    value: Any = None
    """None deletes the key."""


class WorktreeChanged(Event):
    """A step in the life of a task's worktree. Opening and merging are intents, and `merged` is that of the removal."""

    type: Literal[
        "worktree_opening",
        "worktree_opened",
        "worktree_merging",
        "worktree_conflict",
        "worktree_merged",
        "worktree_removed",
    ]
    root: str
    """The workspace that it is a copy of."""
    path: str
    files: tuple[str, ...] = ()
    """The first 200 that were merged, or that conflict."""
    snapshot: str = ""
    """The key under which undo finds what the merge wrote."""
    branch: str = ""
    """Where the task's commits are, if they did not fit on the user's branch."""


# A conversation


class ToolsDeclared(Event):
    """A set of tools, recorded once however many conversations use it."""

    type: Literal["tools_declared"] = "tools_declared"
    fingerprint: str
    tools: tuple[ToolDefinition, ...]


class ToolsChosen(Event):
    type: Literal["tools_chosen"] = "tools_chosen"
    fingerprint: str


class MessageAdded(Event):
    type: Literal["message_added"] = "message_added"
    source: MessageSource
    sender: str = ""
    text: str
    briefings: tuple[str, ...] = ()
    """On a system prompt, which replaces any earlier one: what its builder was told about the world."""
    attachments: tuple[Attachment, ...] = ()
    history: tuple[ChatMessage, ...] = ()
    """Messages that come before this one."""


class ModelCallStarted(Event):
    """A reservation, which stays spent unless the call's real usage is recorded."""

    type: Literal["model_call_started"] = "model_call_started"
    model: str = ""
    tokens: int = 0
    usd: float = 0


class ModelReplied(Event):
    type: Literal["model_replied"] = "model_replied"
    message: ChatMessage
    usage: Usage


class ModelCallFailed(Event):
    type: Literal["model_call_failed"] = "model_call_failed"
    error: str
    billed: bool = False
    overflow: bool = False
    retry_in: float | None = None
    usage: Usage | None = None
    busy: bool = False
    """The provider is overloaded, or holds us to a rate limit."""
    removes: Literal["reasoning", "picture"] | None = None
    """What the provider refused. It is taken out of the history."""


class RateLimited(Event):
    type: Literal["rate_limited"] = "rate_limited"
    seconds: float


class CompactionRequested(Event):
    type: Literal["compaction_requested"] = "compaction_requested"


class Compacted(Event):
    """Before message `upto`, tool output is dropped or, with a summary, all but the task is replaced."""

    type: Literal["compacted"] = "compacted"
    upto: int
    summary: str | None = None
    uris: dict[str, str] = Field(default_factory=dict)
    """By call, where its dropped output can be read."""
    effects: tuple[str, ...] = ()
    """The latest calls that changed something, of those that this and earlier summaries replace."""
    usage: Usage | None = None


class ToolCallStarted(Event):
    """The intent. It is in the journal before the tool starts."""

    type: Literal["tool_call_started"] = "tool_call_started"
    call_id: str
    tool: str
    arguments: dict[str, Any] = Field(default_factory=dict)
    operations: tuple[Operation, ...] = ("read",)
    idempotent: bool = False
    digest: str = ""
    """Of an unsafe call, by its validated arguments, so that 5 and "5" are one call."""
    allowed_by: str = ""
    prepared: Preparation | None = None
    untrusted: str = ""
    """If its result will be untrusted, the source in words."""


class ToolCallWaiting(Event):
    type: Literal["tool_call_waiting"] = "tool_call_waiting"
    call_id: str
    wait: Wait


class ToolCallFinished(Event):
    type: Literal["tool_call_finished"] = "tool_call_finished"
    call_id: str
    tool: str
    status: ResultStatus = "completed"
    text: str = ""
    images: tuple[Image, ...] = ()
    is_json: bool = False
    whole: str | None = None
    """If `text` was cut to fit, where the content store has all of it."""
    closed: bool = False
    """The call got this result because its task ended."""
    review: bool = False
    """Hooks have yet to see this result."""
    raised: bool = False
    """The tool itself raised an exception or ran out of time."""
    notes: dict[str, Any] = Field(default_factory=dict)
    """What the tool set in `context.notes`."""


class AnswerGiven(Event):
    """A typed answer, given through the answer tool."""

    type: Literal["answer_given"] = "answer_given"
    output: Any = None
    given: Any = None


class HookDecided(Event):
    type: Literal["hook_passed", "hook_rejected"]
    point: HookPoint
    call_id: str = ""
    feedback: str = ""
    replaced: bool = False
    value: Any = None
    """What the hooks put in the place of a result or an answer."""


class CustomEvent(Event):
    type: Literal["custom"] = "custom"
    name: str
    data: Any = None


# A workflow


class StepStarted(Event):
    """A workflow wants a call made. From here on it is a call like a model's, and ends in `tool_call_finished`."""

    type: Literal["step_started"] = "step_started"
    call: ToolCall
    branch: tuple[str, ...] = ()
    occurrence: int = 1
    """Among the steps of that name on that branch."""
    digest: str = ""
    """Of its arguments."""
    first_try: str = ""
    """The failed call that this one tries again, and whose idempotency key it has."""


class StepsBlamed(Event):
    """The workflow is about to fail because these steps did. A retry runs them again."""

    type: Literal["steps_blamed"] = "steps_blamed"
    calls: tuple[str, ...] = ()
    reactions: tuple[str, ...] = ()
    """Steps that it made while it handled the failure, and that a retry therefore need not come to."""


class ChangesAccepted(Event):
    """The workflow may from now on leave out or change the steps that it has recorded so far."""

    type: Literal["changes_accepted"] = "changes_accepted"


class SignalSent(Event):
    type: Literal["signal_sent"] = "signal_sent"
    name: str
    value: Any = None
    key: str | None = None


class SignalTaken(Event):
    type: Literal["signal_taken"] = "signal_taken"
    name: str


class ContinuedAsNew(Event):
    """The workflow goes on in another run, which gets the signals that it has not taken."""

    type: Literal["continued_as_new"] = "continued_as_new"
    next_id: str
    arguments: dict[str, Any] = Field(default_factory=dict)


# Requests


class RequestOpened(Event):
    type: Literal["request_opened"] = "request_opened"
    request: Request
    attendant: str | None = None
    """The worker whose approver is being asked."""


class RequestParked(Event):
    type: Literal["request_parked"] = "request_parked"
    request_id: str


class RequestDecided(Event):
    type: Literal["request_decided"] = "request_decided"
    request_id: str
    decision: Decision


class PlanSubmitted(Event):
    type: Literal["plan_submitted"] = "plan_submitted"
    text: str = ""

    @property
    def plan(self) -> str:
        """The text of the plan."""
        return self.text


class PlanDecided(Event):
    type: Literal["plan_approved", "plan_rejected"]
    text: str = ""


# Mail


class MailSent(Event):
    """`task_id` is the sender's; it is empty for mail from the host program."""

    type: Literal["mail_sent"] = "mail_sent"
    id: str
    sender: str
    to: str
    text: str
    key: str | None = None
    tasks: tuple[str, ...] = ()
    """The conversations that get it."""
    held_for: tuple[str, ...] = ()
    """Agents without a conversation, who get it with their next task."""
    attachments: tuple[Attachment, ...] = ()
    screened_by: tuple[str, ...] = ()
    """Of mail from the host program, the gating hooks that have seen it."""
    untrusted: tuple[str, ...] = ()
    """Of mail from another run, the sources of untrusted content there."""


class MailScreened(Event):
    """Hooks have seen mail that came through a handle without them. Its reader gets `text`."""

    type: Literal["mail_screened"] = "mail_screened"
    id: str
    text: str
    rejected: bool = False
    by: tuple[str, ...] = ()


class MailDelivered(Event):
    type: Literal["mail_delivered"] = "mail_delivered"
    ids: tuple[str, ...]


class MailRelayed(Event):
    """Mail for the whole pool has been passed on to the other runs."""

    type: Literal["mail_relayed"] = "mail_relayed"
    id: str


class TopicChanged(Event):
    type: Literal["topic_joined", "topic_left"]
    topic: str
    member: str


# Live only: these are never stored, and repeat the last stored `seq`.


class Delta(Event):
    type: Literal["text_delta", "thinking_delta"]
    text: str


class DeltaReset(Event):
    """The text streamed so far in this turn is void."""

    type: Literal["delta_reset"] = "delta_reset"


class Lagged(Event):
    """This consumer fell behind and missed some deltas. It misses no stored event."""

    type: Literal["lagged"] = "lagged"
    missed: int


StoredEvent = (
    RunStarted | RunResumed | RunContinued | RunSuspended | BudgetExceeded | RunStopped
    | RestrictionsChanged | ClockStepped
    | TaskCreated | TaskStarted | TaskReleased | TaskWaiting | TaskWoken | TaskReopened
    | TaskCompleted | TaskFailed | TaskCancelled | TaskSkipped | OutputsDelivered
    | TeammateSpawned | TeammateIdle | TeammateShutdown | SubagentChanged | MemoryChanged | WorktreeChanged
    | ToolsDeclared | ToolsChosen | MessageAdded | CompactionRequested | Compacted
    | ModelCallStarted | ModelReplied | ModelCallFailed | RateLimited
    | ToolCallStarted | ToolCallWaiting | ToolCallFinished | AnswerGiven | HookDecided | CustomEvent
    | RequestOpened | RequestParked | RequestDecided | PlanSubmitted | PlanDecided
    | MailSent | MailScreened | MailDelivered | MailRelayed | TopicChanged | HandedOver
    | StepStarted | StepsBlamed | ChangesAccepted | SignalSent | SignalTaken | ContinuedAsNew
)  # fmt: skip
LiveEvent = Delta | DeltaReset | Lagged
AgentEvent = StoredEvent | LiveEvent
"""Any event of a run. Its `type` says which."""
