"""The pool coordinator of one run in one process: claims tasks, starts their supervisors and sees the run stop."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from contextvars import Context
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, assert_never

import anyio

from callboard.actors.actor import Actor, Crew
from callboard.actors.attendant import Attendant
from callboard.actors.commands import Drain
from callboard.actors.executor import cut_off
from callboard.actors.lease import Lease
from callboard.actors.open_run import OpenRun
from callboard.actors.supervisor import Supervisor
from callboard.actors.writer import Commit
from callboard.core.board import runs, schedule, tasks
from callboard.core.board.schedule import Claimant
from callboard.core.board.state import Board, Decide, Events, no_events
from callboard.core.conversation.state import Conversation
from callboard.errors import CallboardError, JournalError, RunBusy, RunSuspended
from callboard.messages import events as ev
from callboard.messages.results import RunResult
from callboard.messages.tasks import Decision, Request

if TYPE_CHECKING:
    from callboard.actors.runtime import Runtime


class Finished(CallboardError):
    """This coordinator has let go of its run, or is about to. Another can take it up."""


@dataclass(slots=True, eq=False, repr=False)
class BoardStirred:
    events: Sequence[ev.StoredEvent]


class Look:
    """A timer ran out, or room was made."""


@dataclass(slots=True, eq=False, repr=False)
class ReapWorkers:
    gone: Mapping[str, bool]


@dataclass(slots=True, eq=False, repr=False)
class ApproverAnswered:
    request: Request
    decision: Decision | None


class Suspend:
    """Let go of the run, once its effects in flight have finished or had their time."""


CoordinatorMessage = BoardStirred | Look | ReapWorkers | ApproverAnswered | Suspend

SUSPENSION_GRACE = 2.0
"""Seconds that a suspension gives effects in flight, which would otherwise be left in doubt."""


class Coordinator(Actor[CoordinatorMessage]):
    def __init__(self, runtime: "Runtime", context: Context, run: OpenRun, me: Claimant) -> None:
        super().__init__(Crew(runtime.fail, context, runtime.leaving))
        self.run = run
        self.me = me
        self.holders = 0
        """Callers for whom the run is being driven. It is suspended when the last one leaves."""
        self.done = asyncio.Event()
        self.outcome: RunResult | BaseException | None = None
        self.last_seq = 0
        self._runtime = runtime
        self._supervisors: dict[str, Supervisor] = {}
        self._parked: dict[str, tuple[Conversation, int]] = {}
        self._relaying: dict[str, ev.MailSent] = {}
        self._drained: anyio.Event | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._attendant = Attendant(runtime.cast, run, me.worker) if runtime.cast.attends else None
        if self._attendant:
            me.asking = self._attendant.asking

    def receive(self, message: CoordinatorMessage) -> None:
        match message:
            case BoardStirred():
                self._follow_leases(message.events)
                self._start_errands()
                self._look()
            case Look():
                self._look()
            case ReapWorkers(gone=gone):
                self._write(lambda board: schedule.reap(board, gone))
            case ApproverAnswered(request=request, decision=decision):
                assert self._attendant is not None
                self._write(partial(self._attendant.record, request, decision))
            case Suspend():
                if self._drained is None:
                    self.me.claiming, self._drained = False, anyio.Event()
                    self.crew.spawn(self, self._suspend, self._drained)
            case _:
                assert_never(message)

    async def begin(self, decide: Decide) -> None:
        """Commit the decision that gives us the run, with our first claims. Its refusal is raised."""
        await self._runtime.writer.ask(Commit(self.run, partial(self._take_up, decide)))

    def schedule(self, board: Board) -> Events:
        if self._attendant and self._drained is None:
            self._attendant.take_on(board)
        if shift := self._runtime.shift:
            shift.fit(board, self.me)
        yield from schedule.schedule(board, self.me)
        if shift:
            shift.fit(board, self.me)  # The next run in this transaction must see the slots that are left.

    def stirred(self, events: Sequence[ev.StoredEvent]) -> None:
        self.tell(BoardStirred(events), reserved=True)

    def finish(self, outcome: RunResult | BaseException) -> None:
        if self.outcome is not None:
            return
        self.outcome, self.last_seq, self.run.follower = outcome, self.run.stored, None
        self.crew.stop()
        for supervisor in self._supervisors.values():
            supervisor.close()
        self._supervisors.clear()
        if self._timer:
            self._timer.cancel()
        self.done.set()
        self.run.wake()
        self._runtime.forget(self)

    def _take_up(self, decide: Decide, board: Board) -> Events:
        if self._drained or self.outcome is not None:
            raise Finished
        yield from decide(board)
        board.stirred, self.run.follower = True, self

    def _follow_leases(self, events: Sequence[ev.StoredEvent]) -> None:
        """Start and stop supervisors so that they match the leases on the board."""
        running, supervisors = self.run.board.running, self._supervisors
        starts: dict[str, ev.TaskStarted] = {}
        for event in events:
            if type(event) is ev.TaskStarted:
                starts[event.task_id] = event
                if event.worker != self.me.worker:
                    self._parked.pop(event.task_id, None)
            # Our copy of a conversation is whole only if it was parked under our own lease.
            elif type(event) is ev.TaskWaiting and event.task_id in supervisors and event.task_id not in starts:
                self._parked[event.task_id] = supervisors[event.task_id].lease.conversation, event.seq
        for task_id, supervisor in list(supervisors.items()):
            task = running.get(task_id)
            if task is None or task.epoch != supervisor.lease.epoch:
                supervisors.pop(task_id).close()
                self._on_halt(None)
        for task_id, start in starts.items():
            if start.worker == self.me.worker and task_id in running and self._drained is None:
                self._start(start, running[task_id].first_seq)

    def _start(self, start: ev.TaskStarted, first_seq: int) -> None:
        runtime = self._runtime
        lease = Lease(runtime.cast, runtime.writer, runtime.journal, self.run, start)
        lease.conversation, read_from = self._parked.pop(start.task_id, (lease.conversation, first_seq))
        supervisor = Supervisor(lease, self._on_halt, self.crew.context, runtime.leaving)
        self._supervisors[start.task_id] = supervisor
        supervisor.start(runtime.sourced, read_from)

    def _start_errands(self) -> None:
        if self._attendant:
            for request in self._attendant.new_questions():
                self.crew.spawn(self, _ask, self._attendant, request)
        for mail_id, sent in self.run.board.unrelayed.items():
            if mail_id not in self._relaying:
                self._relaying[mail_id] = sent
                self.crew.spawn(self, self._runtime.relay, self.run, sent)

    def _on_halt(self, failure: JournalError | None) -> None:
        if failure:
            self._runtime.fail(failure)
        elif self._drained and all(supervisor.crew.stopped for supervisor in self._supervisors.values()):
            self._drained.set()
        self._runtime.news.set()

    def _look(self) -> None:
        board = self.run.board
        if self.run.follower is not self:
            return None
        if self.run.has_stopped:
            return self.finish(runs.result(board))
        if self._drained:
            return None
        if not board.stop and not board.pooled and board.driver != self.me.worker:
            return self.finish(RunBusy(f"Run '{self.run.id}' was taken over while this process was silent."))
        if self._timer:
            self._timer.cancel()
        if shift := self._runtime.shift:
            shift.fit(board, self.me)
        if (when := schedule.next_look(board, self.me)) is not None:
            delay = 0 if when <= board.now else when - self.run.clock_offset - time.time()
            self._timer = asyncio.get_running_loop().call_later(delay, self._write, context=self.crew.context)
        return None

    def _write(self, decide: Decide = no_events) -> None:
        def stir(board: Board) -> Events:
            board.stirred = True
            return decide(board)

        self._runtime.writer.tell(Commit(self.run, stir), reserved=True)

    async def _suspend(self, drained: anyio.Event) -> None:
        for supervisor in list(self._supervisors.values()):
            supervisor.tell(Drain(), reserved=True)
        self._on_halt(None)
        with anyio.move_on_after(SUSPENSION_GRACE):
            await drained.wait()
        for supervisor in self._supervisors.values():
            supervisor.crew.stop()
        await self._runtime.writer.ask(Commit(self.run, self._let_go))
        self.finish(RunSuspended(f"Run '{self.run.id}' was suspended before it stopped. Resume it to go on."))

    def _let_go(self, board: Board) -> Events:
        for task in schedule.held_by(board, self.me):
            stray = any(board.idempotency_key(call_id) in cut_off for call_id in task.calls)
            yield from tasks.release(board, task, "suspended", maybe_running=stray)
        yield from schedule.reap(board, {self.me.worker: True})
        if board.driver == self.me.worker and (board.unfinished or board.unrelayed):
            yield ev.RunSuspended()


async def _ask(attendant: Attendant, request: Request) -> ApproverAnswered:
    return ApproverAnswered(request, await attendant.ask(request))
