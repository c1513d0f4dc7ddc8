"""What a submitted run needs of its pool, as lines in the journal's queue.

The lines are worked out from the board and stored in the same transaction as the events that changed it. So workers
find work without reading any run, and a run that waits costs them nothing.
"""

from callboard.core.board import schedule
from callboard.core.board.state import Board
from callboard.core.ports.journal import QueueEntry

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
