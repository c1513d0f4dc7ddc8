"""What callers are told of a run. Nothing here shares a mutable value with the board."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from callboard.core.board.state import GOAL, AgentPath, Board, TaskState
from callboard.core.values import duplicate
from callboard.messages.chat import Usage
from callboard.messages.results import RunResult, RunSummary, TaskResult
from callboard.messages.tasks import Failure


class Author(NamedTuple):
    """Whose output type a completed task's output has."""

    path: AgentPath
    given: Any


class Report(NamedTuple):
    result: RunResult
    """Its outputs are as stored: plain JSON."""
    authors: Mapping[str, Author]


def report(board: Board) -> Report:
    results = {task.id: _task_result(board, task) for task in board.tasks.values()}
    result = RunResult(
        id=board.run_id,
        team=board.start.team,
        status=board.status,
        output=results[answering(results)].output,
        error=board.stop.error if board.stop else None,
        usage=board.meter.usage(),
        waiting=[state.request.model_copy(deep=True) for state in board.open_requests.values()],
        tasks=results,
        metadata=duplicate(board.start.metadata),
        memory=duplicate(board.memory),
        seq=board.seq,
        continued_as=board.successor.next_id if board.successor else None,
        wake_at=board.stop.wake_at if board.stop else None,
    )
    # Presets and spawned teammates borrow an agent's tools, but not its output type.
    authors = {
        task.id: Author(board.path_of(task, task.agent or ""), duplicate(task.completion.given))
        for task in board.tasks.values()
        if task.completion and task.status == "completed"
        if not (task.preset or (task.parent is None and task.agent in board.teammates))
    }
    return Report(result, authors)


def unreadable(summary: RunSummary, why: str) -> RunResult:
    """Stands for a damaged run in a listing."""
    return RunResult(
        id=summary.id,
        team=summary.team,
        status="failed",
        output=None,
        error=Failure(code="damaged", message=why),
        usage=Usage(),
        waiting=[],
        tasks={},
        metadata=summary.metadata,
        memory={},
        seq=0,
    )


def answering(results: Mapping[str, TaskResult]) -> str:
    """The task whose output is the run's: the lead's, or else the last of the plan."""
    if GOAL in results:
        return GOAL
    return next(task.id for task in reversed(list(results.values())) if task.kind == "task")


def summary(board: Board) -> RunSummary:
    first = next(iter(board.tasks.values()), None)
    return RunSummary(
        id=board.run_id,
        team=board.start.team,
        title=first.task.title[:200] if first else "",
        status=board.status,
        pooled=board.pooled,
        metadata=duplicate(board.start.metadata),
        memory_scope=board.start.memory_scope,
        created=board.start.time,
        changed=board.now,
    )


def _task_result(board: Board, task: TaskState) -> TaskResult:
    return TaskResult(
        id=task.id,
        title=task.task.title,
        kind=task.kind,
        status="pending" if board.exhausted and task.status == "waiting" else task.status,
        agent=task.agent,
        parent=task.creator.id if task.creator else None,
        output=duplicate(task.output) if task.status == "completed" else None,
        error=task.error,
        usage=task.meters[0].usage(),
        worker=task.worker,
        since=task.since,
    )
