"""What a pool's worker offers, and how much of that is taken."""

from typing import NamedTuple

from callboard.core.board import schedule
from callboard.core.board.schedule import Claimant
from callboard.core.board.state import Board


class Service(NamedTuple):
    roles: tuple[str, ...]
    slots: int
    run: str | None = None
    """The only run to take, for a pool that ends with it."""


class Shift:
    def __init__(self, service: Service, concurrency: int) -> None:
        self.service = service
        self.draining = False
        self.busy = False
        """The process has had little processor time to spare."""
        self.rank, self.alike = 0, 1
        """This worker's place among the live ones that serve the same roles, and their number."""
        self.held = 0
        """Tasks that it holds, over all runs."""
        self.working: dict[str, int] = {}
        """The same by run, for the runs of which it holds any."""
        self.wary: set[str] = set()
        """The runs of which it holds a task on its last attempt."""
        self._concurrency = concurrency

    @property
    def free_slots(self) -> int:
        return self.service.slots - self.held

    def fit(self, board: Board, me: Claimant) -> None:
        """Size the claims on one run to the free slots and to this worker's share of the work."""
        self.forget(board.run_id)
        me.wary, me.elsewhere, me.peers, me.busy = bool(self.wary), self.held, self.alike, self.busy
        me.concurrency = min(self._concurrency, self.free_slots)
        if mine := schedule.held_by(board, me):
            self.held += len(mine)
            self.working[board.run_id] = len(mine)
            if any(map(schedule.on_last_attempt, mine)):
                self.wary.add(board.run_id)

    def forget(self, run_id: str) -> None:
        self.held -= self.working.pop(run_id, 0)
        self.wary.discard(run_id)
