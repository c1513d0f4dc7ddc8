"""The pool coordinator of one run in one process: claims tasks, starts their supervisors and sees the run stop."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, assert_never

import anyio

from callboard.actors.actor import Actor, Crew, is_cancellation
from callboard.actors.commands import Drain
from callboard.actors.executor import cut_off
from callboard.actors.lease import Lease
from callboard.actors.log import warn
from callboard.actors.open_run import OpenRun
from callboard.actors.supervisor import Supervisor
from callboard.actors.writer import Commit
from callboard.core import requests, runs, schedule, tasks, threads
from callboard.core.board import Board, Decide, Events
from callboard.core.conversation import Conversation
from callboard.core.schedule import Claimant
from callboard.errors import CallboardError, JournalError, RunBusy, RunSuspended, describe
from callboard.messages import events as ev
from callboard.messages.results import RunResult
from callboard.messages.tasks import Decision, Request

if TYPE_CHECKING:
    from callboard.actors.runtime import Runtime


class Finished(CallboardError):
    """This coordinator has let go of its run, or is about to. Another can take it up."""


@dataclass(slots=True)
class BoardStirred:
    events: Sequence[ev.StoredEvent]


class Look:
    """A timer ran out, or room was made."""


@dataclass(slots=True)
class ReapWorkers:
    gone: Mapping[str, bool]


@dataclass(slots=True)
class ApproverAnswered:
    request: Request
    decision: Decision | None


@dataclass(slots=True)
class Suspend:
    grace: float
    """Seconds for effects in flight to finish."""


CoordinatorMessage = BoardStirred | Look | ReapWorkers | ApproverAnswered | Suspend


class Coordinator(Actor[CoordinatorMessage]):
    def __init__(self, runtime: "Runtime", crew: Crew, run: OpenRun, me: Claimant) -> None:
        super().__init__(crew, runtime.fail)
        self.run = run
        self.me = me
        self.holders = 0
        """Callers for whom the run is being driven. It is suspended when the last one leaves."""
        self.held = 0
        self.supervisors: dict[str, Supervisor] = {}
        self.done = asyncio.Event()
        self.outcome: RunResult | BaseException | None = None
        self.last_seq = 0
        self._runtime = runtime
        self._parked: dict[str, tuple[Conversation, int]] = {}
        self._asked: set[str] = set()
        self._asking: set[str] = set()
        self._relaying: set[str] = set()
        self._one_question = anyio.Lock()
        self._drained: anyio.Event | None = None
        self._timer: asyncio.TimerHandle | None = None
        me.asking = self._asking

    def receive(self, message: CoordinatorMessage) -> None:
        match message:
            case BoardStirred(events=events):
                self._follow(events)
                self._look()
            case Look():
                self._look()
            case ReapWorkers(gone=gone):
                self._write(lambda board: schedule.reap(board, gone))
            case ApproverAnswered(request=request, decision=decision):
                self._write(partial(self._record_answer, request, decision))
            case Suspend(grace=grace):
                if self._drained is None:
                    self.me.claiming, self._drained = False, anyio.Event()
                    self.spawn(self._suspend, grace, self._drained)
            case _:
                assert_never(message)

    async def begin(self, decide: Decide) -> None:
        """Commit the decision that gives us the run, with our first claims. Its refusal is raised."""
        await self._runtime.writer.ask(self.run, partial(self._take_up, decide))

    def _take_up(self, decide: Decide, board: Board) -> Events:
        if self._drained or self.done.is_set():
            raise Finished
        yield from decide(board)
        board.stirred = True
        self.run.schedule = self._schedule
        self.run.on_stirred = lambda events: self.mailbox.put(BoardStirred(events), reserved=True)

    def finish(self, outcome: RunResult | BaseException) -> None:
        if self.done.is_set():
            return
        self.outcome, self.last_seq = outcome, self.run.stored
        self.run.schedule = self.run.on_stirred = None
        self.crew.stop()
        for supervisor in self.supervisors.values():
            supervisor.crew.stop()
        self.supervisors.clear()
        if self._timer:
            self._timer.cancel()
        self.done.set()
        self.run.wake()
        self._runtime.forget(self)

    def _schedule(self, board: Board) -> Events:
        # Decided here, inside the transaction, so that a run never parks on a request that we will ask about.
        if self._runtime.cast.attends and self._drained is None:
            idle = not board.running and not board.ready
            for name, state in board.open_requests.items():
                ours = state.attendant in (None, self.me.worker) and (idle or not state.request.for_lead)
                if ours and name not in self._asked:
                    self._asking.add(name)
        self._runtime.fit(self)
        yield from schedule.schedule(board, self.me)
        self._runtime.fit(self)  # The next run in this transaction must see the slots that are left.

    def _follow(self, events: Sequence[ev.StoredEvent]) -> None:
        """Start and stop supervisors so that they match the leases on the board."""
        board = self.run.board
        restarted: set[str] = set()
        for event in events:
            if event.type == "task_started":
                restarted.add(event.task_id)
                if event.worker != self.me.worker:
                    self._parked.pop(event.task_id, None)
            # Our copy of a conversation is whole only if it was parked under our own lease.
            elif event.type == "task_waiting" and event.task_id in self.supervisors and event.task_id not in restarted:
                self._parked[event.task_id] = self.supervisors[event.task_id].lease.conversation, event.seq
        for task_id, supervisor in list(self.supervisors.items()):
            task = board.running.get(task_id)
            if task is None or task.epoch != supervisor.lease.epoch:
                self.supervisors.pop(task_id).crew.stop()
                self._on_halt(None)
        for event in events:
            if event.type == "task_started" and event.worker == self.me.worker:
                task = board.running.get(event.task_id)
                if task and task.epoch == event.epoch and self._drained is None:
                    self._start(event, task.first_seq)
        # A commit that was lost takes its requests with it.
        self._asking.difference_update([name for name in self._asking if name not in board.requests])
        for name in self._asking - self._asked:
            self._asked.add(name)
            self.spawn(self._ask_approver, name)
        for mail_id in board.unrelayed.keys() - self._relaying:
            self._relaying.add(mail_id)
            self.spawn(self._runtime.relay, self.run, board.unrelayed[mail_id])

    def _start(self, start: ev.TaskStarted, first_seq: int) -> None:
        runtime = self._runtime
        lease = Lease(runtime.cast, runtime.writer, runtime.journal, self.run, start)
        lease.conversation, read_from = self._parked.pop(start.task_id, (lease.conversation, first_seq))
        supervisor = Supervisor(Crew(runtime.group, self.crew.context), lease, self._on_halt)
        self.supervisors[start.task_id] = supervisor
        supervisor.start(runtime.sourced, read_from)

    def _on_halt(self, failure: JournalError | None) -> None:
        if failure:
            self._runtime.fail(failure)
        elif self._drained and all(supervisor.crew.stopped for supervisor in self.supervisors.values()):
            self._drained.set()
        self._runtime.room_made()

    def _look(self) -> None:
        board = self.run.board
        if self.run.schedule is None:
            return None
        if board.stop and self.run.stored == board.seq:
            return self.finish(runs.result(board))
        if self._drained:
            return None
        if not board.stop and not board.pooled and board.driver != self.me.worker:
            return self.finish(RunBusy(f"Run '{self.run.id}' was taken over while this process was silent."))
        if self._timer:
            self._timer.cancel()
        self._runtime.fit(self)
        if (when := schedule.next_look(board, self.me)) is not None:
            delay = 0 if when <= board.now else when - self.run.clock_offset - time.time()
            self._timer = asyncio.get_running_loop().call_later(delay, self._write, lambda board: iter(()))
        return None

    def _write(self, decide: Decide) -> None:
        def stir(board: Board) -> Events:
            board.stirred = True
            return decide(board)

        self._runtime.writer.mailbox.put(Commit(self.run, stir), reserved=True)

    async def _ask_approver(self, request_id: str) -> ApproverAnswered:
        cast, request = self._runtime.cast, self.run.board.requests[request_id].request
        answer = None
        async with self._one_question:
            if cast.approver and request_id in self.run.board.open_requests:
                try:
                    answer = await threads.call(cast.approver, cast.redactor.model(request.model_copy(deep=True)))
                    if not isinstance(answer, bool | str | Decision | None):
                        raise TypeError(f"it must return True, False, a reason, a Decision or None: {answer!r:.100}")
                except BaseException as error:
                    if is_cancellation(error):
                        raise
                    warn("approver failed", error=cast.redactor.text(describe(error)), run=self.run.id)
                    answer = None
        if isinstance(answer, bool | str):
            reason = answer if isinstance(answer, str) else ""
            answer = Decision(verdict="approve" if answer is True else "deny", text=reason, by="the approver")
        elif answer is None and cast.policy.unattended == "deny":
            answer = Decision(verdict="deny", text="no one is there to approve it", by="the policy")
        return ApproverAnswered(request, answer and cast.redactor.model(answer))

    def _record_answer(self, request: Request, decision: Decision | None, board: Board) -> Events:
        self._asking.discard(request.id)
        try:
            if decision and request.id in board.open_requests:
                yield from requests.decide(board, request.id, decision)
        except CallboardError as refusal:
            warn("approver's decision refused", error=str(refusal), run=self.run.id)
        if (state := board.open_requests.get(request.id)) and state.attendant:
            yield ev.RequestParked(task_id=request.task_id, request_id=request.id)

    async def _suspend(self, grace: float, drained: anyio.Event) -> None:
        for supervisor in list(self.supervisors.values()):
            supervisor.mailbox.put(Drain(), reserved=True)
        self._on_halt(None)
        with anyio.move_on_after(grace):
            await drained.wait()
        for supervisor in self.supervisors.values():
            supervisor.crew.stop()
        await self._runtime.writer.ask(self.run, self._let_go)
        self.finish(RunSuspended(f"Run '{self.run.id}' was suspended before it stopped. Resume it to go on."))

    def _let_go(self, board: Board) -> Events:
        for task in [task for task in board.running.values() if task.worker == self.me.worker]:
            stray = any(f"{board.start.nonce}-{call_id}" in cut_off for call_id in task.calls)
            yield from tasks.release(board, task, "suspended", maybe_running=stray)
        yield from schedule.reap(board, {self.me.worker: True})
        if board.driver == self.me.worker and (board.unfinished or board.unrelayed):
            yield ev.RunSuspended()
