"""What a submitted run needs of its pool, as lines in the journal's queue.

The lines are worked out from the board and stored in the same transaction as the events that changed it. So workers
find work without reading any run, and a run that waits costs them nothing.
"""

from collections.abc import Sequence

from callboard.core.board import schedule
from callboard.core.board.restrictions import missing_guards
from callboard.core.board.state import Board
from callboard.core.ports.journal import QueueEntry
from callboard.messages.results import WorkerInfo

HEAD_START = 2.0
"""Seconds for which a run that must be stopped or have its mail relayed is left to the worker that follows it."""


def entries(board: Board, followed: bool) -> list[QueueEntry]:
    if not board.pooled or board.ended:
        return []
    start, holders, roles = board.start, schedule.holders(board), ready_roles(board)
    found = [QueueEntry("held", worker, board.now) for worker in sorted(holders)]
    # A run's place is taken anew at each change, so one that has just been served goes behind those that have not.
    found += [
        QueueEntry("ready", role, board.now, start.priority, len(board.running), start.concurrency_key)
        for role in roles
    ]
    times = [alarm[0]] if (alarm := board.next_alarm()) and not board.exhausted else []
    if not board.stop and (board.unrelayed or not (holders or roles or times)):
        times.append(board.now + HEAD_START * followed)
    return [*found, QueueEntry("alarm", "", min(times))] if times else found


def ready_roles(board: Board) -> list[str]:
    """The agents of the team's code that have a task to start."""
    if board.exhausted or not board.ready:
        return []
    roles = {role for role in list(board.queues) if role and board.first_ready(role)}
    return sorted(roles.union(map(board.role_of, board.assignable)) if board.first_ready(None) else roles)


def obstacle(board: Board, workers: Sequence[WorkerInfo]) -> str | None:
    """Why none of these workers can take a task of a submitted run that is ready."""
    team, roles = board.start.team, ready_roles(board) if board.pooled else []
    serving = [worker for worker in workers if worker.team == team and worker.serving and worker.state == "alive"]
    serving = [worker for worker in serving if worker.only in (None, board.run_id)]
    if not (roles and serving):
        return f"No live worker serves the team '{team}'. Start one with `callboard worker`." if roles else None
    lacks = [missing_guards(board.restrictions, worker.guards) for worker in serving]
    if all(lacks):
        fewest = min(lacks, key=len)
        return f"The run was submitted with {' and '.join(fewest)}, which no live worker has."
    able = [worker for worker, missing in zip(serving, lacks, strict=True) if not missing]
    served = {role for worker in able for role in worker.roles or worker.agents}
    wanted = [role for role in roles if role not in served and (board.first_ready(role) or served.isdisjoint(roles))]
    return f"No live worker has the role or the code for '{wanted[0]}'." if wanted else None
