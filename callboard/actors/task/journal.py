"""How the actors of a task write to the journal: under their lease, so nothing is stored once it has ended.

What they send is a *decision*: a generator that reads the board and yields the events to store.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn, TypeVar

from callboard.actors.process.run_journal import RunJournal
from callboard.actors.process.transaction import Change, Committed, Lease, LeaseEnded, holds
from callboard.actors.process.writer import Commit, CommitSoon
from callboard.core.board import schedule, tasks
from callboard.core.board.state import Board, Deciding, Events, TaskState
from callboard.messages.events import StoredEvent

T = TypeVar("T")
DecideOnTask = Callable[[Board, TaskState], Deciding[T]]


@dataclass(frozen=True, eq=False, repr=False)
class TaskJournal:
    """All that is sent through here is stored in the order in which it was sent."""

    run: RunJournal
    lease: Lease

    async def record_soon(self, *events: StoredEvent) -> None:
        """Record without waiting for the commit. They are stored no later than the task's next `commit`."""
        await self.commit_soon(lambda board, task: (event for event in events))

    async def commit_soon(self, decide: DecideOnTask[None]) -> None:
        await self.run.writer.send(CommitSoon(self.run.feed, self._change(decide)))

    async def commit(self, decide: DecideOnTask[T], durable: bool = False, memo: object = None) -> Committed[T]:
        """Decide on the newest board and wait for the commit. Raises `LeaseEnded` if the task is no longer ours."""
        committed: Committed[T] = await self.run.writer.ask(Commit(self.run.feed, self._change(decide, memo), durable))
        if committed.ends_lease:
            raise LeaseEnded
        return committed

    async def let_go(self, decide: DecideOnTask[None], memo: object = None) -> NoReturn:
        """Commit a decision that ends the lease."""
        await self.commit(decide, memo=memo)
        raise AssertionError("the decision kept the lease")

    async def fail(self, code: str, message: str) -> NoReturn:
        def decide(board: Board, task: TaskState) -> Events:
            yield from tasks.fail(board, task, code, self.run.redactor.text(message))
            yield from schedule.stop_if_done(board)

        await self.let_go(decide)

    async def read(self, look: Callable[[Board, TaskState], T]) -> T:
        def look_at_task(board: Board) -> T:
            if not holds(board, self.lease):
                raise LeaseEnded
            return look(board, board.tasks[self.lease.task_id])

        return await self.run.read(look_at_task)

    def _change(self, decide: DecideOnTask[T], memo: object = None) -> Change:
        return Change(lambda board: decide(board, board.tasks[self.lease.task_id]), self.lease, memo)
