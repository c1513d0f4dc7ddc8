"""Decisions that put tasks on the board and take them off."""

from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import count
from typing import Any

from callboard.core.board import budget
from callboard.core.board.budget import Exceeded
from callboard.core.board.state import ENDED, GOAL, Board, Events, TaskState
from callboard.errors import Refusal
from callboard.messages import events as ev
from callboard.messages.effects import ToolDefinition
from callboard.messages.tasks import Failure, Task, TaskKind, Wait
from callboard.text import nearest

ATTEMPTS = 3
RESTARTS_A_MINUTE = 3


def check_plan(board: Board, members: Sequence[str], tasks: Sequence[Task], prefix: str = "t") -> list[Task]:
    """The tasks, each with an id and after those that it depends on, or a refusal with the cause."""
    taken = {task.id for task in tasks}
    free = (name for n in count(len(board.tasks) + 1) if (name := f"{prefix}{n}") not in taken)
    named: dict[str, Task] = {}
    for task in tasks:
        name = task.id or next(name for name in free if name not in board.tasks)
        if name == GOAL:
            raise Refusal(f"The task id '{GOAL}' is kept for the lead's task. Choose another.")
        if name in named or name in board.tasks:
            raise Refusal(f"The task id '{name}' is used twice. Give each task its own.")
        if task.assignee is not None and task.assignee not in members:
            raise Refusal(
                f"Task '{name}' has an unknown assignee, '{task.assignee}'. Choose from: {', '.join(members)}."
            )
        named[name] = task if task.id else task.model_copy(update={"id": name})
    for task in named.values():
        for other in task.depends_on:
            if other not in named and (other not in board.tasks or other == GOAL):
                known = [name for name in (*named, *board.tasks) if name not in (GOAL, task.id)]
                hint = f"The nearest: {nearest(other, known)}" if known else "There are none, so leave depends_on out"
                raise Refusal(f"Task '{task.id}' depends on an unknown task, '{other}'. {hint}.")
    place = {name: index for index, name in enumerate(named)}
    if all(place.get(other, -1) < place[task.id] for task in named.values() for other in task.depends_on):
        return list(named.values())
    try:
        order = list(TopologicalSorter({task.id: task.depends_on for task in named.values()}).static_order())
    except CycleError as error:
        cycle = " -> ".join(error.args[1][::-1][:20])
        raise Refusal(f"These tasks depend on each other in a cycle: {cycle}. Remove one dependency.") from None
    return [named[name] for name in order if name in named]


def create(board: Board, task: Task, kind: TaskKind = "task", creator: str | None = None, **fields: Any) -> Events:
    """Add a task that `check_plan` has passed."""
    yield ev.TaskCreated(task_id=task.id, task=task, kind=kind, creator=creator, **fields)
    if kind == "subagent":
        yield ev.SubagentChanged(type="subagent_spawned", task_id=task.id)
    for other in (board.tasks[name] for name in task.depends_on):
        if other.status in ENDED and other.status != "completed":
            yield _skip(board.tasks[task.id], other)
            return


def choose_tools(board: Board, task_id: str, fingerprint: str, tools: tuple[ToolDefinition, ...]) -> Events:
    if fingerprint not in board.toolsets:
        yield ev.ToolsDeclared(fingerprint=fingerprint, tools=tools)
    yield ev.ToolsChosen(task_id=task_id, fingerprint=fingerprint)


def complete(board: Board, task: TaskState, output: object, given: object = None) -> Events:
    """Accept an answer, unless mail came while it was being written."""
    if task.inbox:
        return
    yield ev.TaskCompleted(task_id=task.id, output=output, given=given)
    if task.kind == "subagent":
        yield ev.SubagentChanged(type="subagent_completed", task_id=task.id)
    elif goes_idle(board, task):
        yield ev.TeammateIdle(task_id=task.id)


def wait(board: Board, task: TaskState, waits: tuple[Wait, ...]) -> Events:
    yield ev.TaskWaiting(task_id=task.id, waits=waits)


def hand_over(board: Board, task: TaskState, to: str) -> Events:
    yield ev.TaskReleased(task_id=task.id, reason="handoff")
    yield ev.HandedOver(task_id=task.id, to=to)


def goes_idle(board: Board, task: TaskState) -> bool:
    """Whether this task is the last work in sight for its agent."""
    agent = task.agent or ""
    others = any(other != task.id for other in board.conversations[agent])
    is_teammate = task.kind != "subagent" and not task.is_workflow
    return is_teammate and not others and board.first_ready(board.role_of(agent)) is None


def fail(board: Board, task: TaskState, code: str, message: str) -> Events:
    yield from _end(board, task, ev.TaskFailed(task_id=task.id, error=Failure(code=code, message=message)))


def cancel(board: Board, task: TaskState, reason: str) -> Events:
    if task.status not in ENDED:
        error = Failure(code="cancelled", message=reason)
        yield from _end(board, task, ev.TaskCancelled(task_id=task.id, error=error))


def release(
    board: Board, task: TaskState, reason: ev.ReleaseReason, detail: str = "", maybe_running: bool = False
) -> Events:
    """Put a running task back, and fail it if it has had all its chances."""
    yield ev.TaskReleased(task_id=task.id, reason=reason, detail=detail, maybe_running=maybe_running)
    if task.errors >= ATTEMPTS:
        yield from fail(board, task, "model_error", f"{detail} (after {ATTEMPTS} attempts)")
    elif task.losses >= ATTEMPTS:
        message = f"The process that ran this task died {ATTEMPTS} times in a row before it made progress."
        yield from fail(board, task, "worker_lost", message)
    elif reason == "crashed" and sum(board.now - when < 60 for when in task.crashes) > RESTARTS_A_MINUTE:
        yield from fail(board, task, "crashed", f"{detail} (after {RESTARTS_A_MINUTE} restarts in a minute)")


def hand_back(board: Board, task: TaskState, reason: ev.ReleaseReason, detail: str = "") -> Events:
    """Release a task of a process that lives on. A thread cannot be killed, so its calls in flight may yet act."""
    yield from release(board, task, reason, detail, task.has_effect_in_flight)


def run_out(board: Board, task: TaskState, exceeded: Exceeded) -> Events:
    """The budget of the run or its account leaves the task pending; any other fails it."""
    if any(exceeded.owner == meter.owner for meter in task.meters[:-1]):
        yield from fail(board, task, "budget_exceeded", str(exceeded))
        return
    if not board.exhausted:
        yield ev.BudgetExceeded(message=f"{exceeded} {exceeded.way_on}")
    if exceeded.limit == "seconds":
        yield from close_calls(task, "the time budget ran out", started_only=True)
    yield ev.TaskReleased(task_id=task.id, reason="budget", detail=str(exceeded))


def check_failures(board: Board, task: TaskState) -> Events:
    """Fail a task that has used up its failure budget."""
    limit = budget.conversation_limit("tool_failures", task.meters)
    if limit is not None and (streak := task.failures.beyond(limit, budget.is_set("tool_failures", task.meters))):
        exceeded = Exceeded(task.meters[0].owner, "tool_failures", limit)
        yield from fail(board, task, "budget_exceeded", f"{exceeded} The last: {streak.last_failure}")


def close_calls(task: TaskState, why: str, started_only: bool = False) -> Events:
    """Give each open call its one result."""
    for opened in [state for state in task.calls.values() if not state.result]:
        finished = ev.ToolCallFinished(
            task_id=task.id,
            call_id=opened.call.id,
            tool=opened.call.name,
            status="cancelled",
            closed=True,
            text=f"Cancelled before it {'finished' if opened.intent else 'ran'}: {why}",
        )
        if opened.intent and opened.intent.operations != ("read",):
            text = f"Interrupted, so it may or may not have taken effect. Check before you repeat it: {why}"
            yield finished.model_copy(update={"status": "unknown", "text": text})
        elif not started_only:
            yield finished


def _end(board: Board, task: TaskState, ending: ev.TaskFailed | ev.TaskCancelled) -> Events:
    yield from close_calls(task, ending.error.message)
    yield ending
    if task.kind == "subagent":
        yield ev.SubagentChanged(type="subagent_failed", task_id=task.id)
    for child in [board.tasks[name] for name in task.unreported]:
        if child.kind == "subagent" or child.is_step:
            yield from cancel(board, child, f"Its parent, '{task.id}', ended.")
    causes = [task]
    while causes:
        cause = causes.pop()
        for dependant in cause.dependants:
            if dependant.status not in ENDED:
                yield _skip(dependant, cause)
                causes.append(dependant)


def _skip(task: TaskState, cause: TaskState) -> ev.TaskSkipped:
    message = f"It depends on '{cause.id}', which {'failed' if cause.status == 'failed' else 'was ' + cause.status}"
    why = f": {cause.error.message}" if cause.error and cause.status != "skipped" else "."
    return ev.TaskSkipped(task_id=task.id, error=Failure(code="dependency_failed", message=message + why))
