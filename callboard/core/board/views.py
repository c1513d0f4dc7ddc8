"""Copies of parts of the board, for actors that do not own it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from callboard.core.board.mail import HOST
from callboard.core.board.state import AgentPath, Board, CallState, TaskState
from callboard.core.values import duplicate
from callboard.messages import events as ev
from callboard.messages.effects import ToolDefinition
from callboard.messages.tasks import Account, Restrictions, Task, TaskKind


class Ancestor(NamedTuple):
    """A task's agent, or that of a task above it."""

    name: str
    path: AgentPath
    preset: bool


class TaskView(NamedTuple):
    """A task as its supervisor finds it."""

    run_id: str
    nonce: str
    task: Task
    """With its agent as the assignee, and its metadata laid over the run's."""
    kind: TaskKind
    number: int
    parent: str
    from_lead: bool
    """The lead made it with `task_create`."""
    is_step: bool
    """A workflow made it with `flow.ask`."""
    created: ev.TaskCreated
    is_handed_over: bool
    has_worktree: bool
    """It, or a task above it, has had one."""
    has_new_message: bool
    """From the user."""
    lineage: tuple[Ancestor, ...]
    """From the member of the team down to this task's agent."""
    spawned: ev.TeammateSpawned | None
    members: tuple[str, ...]
    inputs: dict[str, Any]
    restrictions: Restrictions
    first_guards: tuple[str, ...]
    """Those of the team that began the run, whose hooks saw its goal."""
    account: Account | None
    memory_scope: str | None
    is_pooled: bool
    limits_money: bool
    tools: tuple[ToolDefinition, ...] | None
    """Those that it was given, unless it is only starting."""
    calls: Mapping[str, CallState]
    notes: Mapping[str, Any]
    errors: int
    first_seq: int
    """The event at which it was first started."""
    seq: int
    """The last event that this view takes in."""

    @property
    def id(self) -> str:
        return self.task.id

    @property
    def agent(self) -> str:
        return self.lineage[-1].name

    def idempotency_key(self, call_id: str) -> str:
        return f"{self.nonce}-{call_id}"


def view_of(board: Board, task: TaskState) -> TaskView:
    metadata = duplicate(board.start.metadata | task.task.metadata)
    return TaskView(
        run_id=board.run_id,
        nonce=board.start.nonce,
        task=task.task.model_copy(update={"assignee": task.agent, "metadata": metadata}),
        kind=task.kind,
        number=task.number,
        parent=task.parent.id if task.parent else "",
        from_lead=task.creator is not None and task.parent is None and not task.is_step,
        is_step=task.is_step,
        created=task.created,
        is_handed_over=task.handoffs > 0,
        has_worktree=any(each.worktree for each in task.lineage),
        has_new_message=any(mail.sender == HOST for mail in task.inbox),
        lineage=tuple(Ancestor(t.agent or "", board.path_of(t, t.agent or ""), t.preset) for t in task.lineage),
        spawned=board.teammates.get(task.lineage[0].agent or ""),
        members=tuple(board.members),
        inputs={name: duplicate(board.tasks[name].output) for name in task.task.depends_on},
        restrictions=board.restrictions,
        first_guards=board.start.restrictions.guards,
        account=board.account,
        memory_scope=board.start.memory_scope,
        is_pooled=board.pooled,
        limits_money=any(each.limits.get("usd") is not None for each in (*task.meters, board.account) if each),
        tools=board.toolsets[task.tools] if task.tools else None,
        calls=dict(task.calls),
        notes=duplicate(task.notes),
        errors=task.errors,
        first_seq=task.first_seq,
        seq=board.seq,
    )
