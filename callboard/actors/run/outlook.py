"""What a coordinator needs to know of the board, copied out for it."""

from typing import NamedTuple

from callboard.actors.process.transaction import Lease
from callboard.core.board import queue, reports, schedule
from callboard.core.board.reports import Report
from callboard.core.board.schedule import Claimant
from callboard.core.board.state import Board
from callboard.messages.events import MailSent
from callboard.messages.tasks import Request


class Outlook(NamedTuple):
    leases: list[Lease]
    """Those that this worker holds."""
    is_last_attempt: bool
    due_in: float | None
    """Seconds until scheduling has something to do although no event has come."""
    to_approve: Request | None
    is_parked: bool
    """A request that this worker's approver has passed over is still open."""
    to_relay: MailSent | None
    has_ready: bool
    is_pooled: bool
    is_keyed: bool
    driver: str | None
    has_stopped: bool
    report: Report | None


def outlook(board: Board, me: Claimant, wants_report: bool) -> Outlook:
    mine, due = schedule.held_by(board, me.worker), schedule.next_look(board, me)
    requests = [] if board.stop else schedule.to_approve(board, me)
    return Outlook(
        leases=[Lease(task.id, task.epoch) for task in mine],
        is_last_attempt=any(map(schedule.on_last_attempt, mine)),
        due_in=None if due is None else due - board.now,
        to_approve=board.open_requests[requests[0]].request.model_copy(deep=True) if requests else None,
        is_parked=any(name in board.open_requests for name in me.answered or ()),
        to_relay=next(iter(board.unrelayed.values()), None),
        has_ready=board.pooled and any(role in me.roles for role in queue.ready_roles(board)),
        is_pooled=board.pooled,
        is_keyed=board.pooled and board.start.concurrency_key is not None,
        driver=board.driver,
        has_stopped=board.stop is not None,
        report=reports.report(board) if board.stop and wants_report else None,
    )
