"""The coordinator of one run in one process: it takes tasks, starts their supervisors, and sees the run stop.

It does one thing whatever it is told: it looks at the board, and makes its children match what it finds there. So a
supervisor that crashed is restarted in the same way as it was started: its task goes back on the board, and is taken
again under a new lease.
"""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from callboard.actors.mailbox import Mailbox, Question
from callboard.actors.process.run_journal import RunJournal
from callboard.actors.process.services import Services
from callboard.actors.process.transaction import Lease, LeaseEnded, holds
from callboard.actors.run import approver
from callboard.actors.run.outlook import Outlook, outlook
from callboard.actors.task.messages import Drain
from callboard.actors.task.supervisor import Supervisor
from callboard.core.board import schedule, tasks
from callboard.core.board.reports import Report
from callboard.core.board.schedule import Claimant
from callboard.core.board.state import ENDED, Board, Decide, Deciding, Events
from callboard.core.ports.journal import CLAIM_HOLDS, Wanted
from callboard.errors import (
    CodeChanged,
    FailedAssertion,
    JournalError,
    RunBusy,
    RunNotFound,
    RunSuspended,
    describe,
    first_error,
)
from callboard.log import warn_of
from callboard.messages import events as ev

SUSPENSION_GRACE = 2.0
"""Seconds that a suspension gives effects in flight, which would otherwise be left in doubt."""


@dataclass(frozen=True, eq=False)
class TakeUp(Question[None]):
    """Commit the decision that gives this process the run. Its refusal is the asker's."""

    decide: Decide[None]


@dataclass(frozen=True)
class Offer:
    """From a pool's worker: take up to this many more tasks."""

    slots: int
    holds_others: bool


@dataclass(frozen=True)
class Look:
    """The board has changed, or a timer is due."""


@dataclass(frozen=True)
class Down:
    """A child has ended: the supervisor that had this lease, or the errand of this name."""

    child: Lease | str
    error: BaseException | None


@dataclass(frozen=True)
class Suspend:
    """Let go of the run, once its effects in flight have finished or had their time."""


@dataclass(frozen=True)
class Holding:
    """To a pool's worker: what this coordinator holds now."""

    run_id: str
    sender: object
    """Tells this coordinator from an earlier one of the same run, whose last message may still be unread."""
    tasks: int = 0
    is_last_attempt: bool = False
    declines: bool = False
    """It left tasks that are ready."""
    answers_offer: bool = False
    has_ended: bool = False


class Terms(NamedTuple):
    roles: tuple[str, ...]
    patience: float = schedule.PATIENCE
    deps: Any = None
    """Those of the caller who drives the run, in place of the team's."""
    worker: "Mailbox[Any] | None" = None
    """In a pool's worker, tasks are taken only when it offers slots. Otherwise the run is driven until it stops."""


class Finished(Exception):
    """This coordinator has let go of its run. Another can take it up."""


class Coordinator:
    """Owns the run's supervisors, its timer and its errands."""

    _children: asyncio.TaskGroup

    def __init__(self, services: Services, run: RunJournal, terms: Terms) -> None:
        self.mailbox: Mailbox[TakeUp | Offer | Look | Down | Suspend] = Mailbox(services.team.concurrency + 64)
        self.run = run
        self.callers = 0
        """Those for whom the run is being driven. It is suspended when the last one leaves."""
        self.is_pooled = False
        self.done = asyncio.Event()
        self.outcome: Report | BaseException | None = None
        self.last_seq = 0
        self._services = services
        self._terms = terms
        self._supervisors: dict[Lease, tuple[Supervisor, asyncio.Task[None]]] = {}
        self._errands: dict[str, asyncio.Task[None]] = {}
        self._answered: frozenset[str] = frozenset()
        self._has_turn = False
        self._timer: asyncio.TimerHandle | None = None
        self._reported = Holding(run.id, self.mailbox)

    async def work(self) -> None:
        self.run.feed.on_change = lambda: self.mailbox.nudge(Look())
        outcome: Report | BaseException
        try:
            async with asyncio.TaskGroup() as self._children:
                try:
                    outcome = await self._serve()
                finally:
                    self._stop_children()
        except Exception as error:
            outcome = first_error(error)
        if isinstance(outcome, BaseException) and not isinstance(outcome, Finished):
            with suppress(JournalError, RunNotFound, RunSuspended):
                await self.run.commit(lambda board: schedule.suspend(board, self._services.worker))
        if self._terms.worker:
            await self._terms.worker.send(replace(self._reported, tasks=0, has_ended=True))
        self.finish(self.run.feed.failure or outcome if isinstance(outcome, BaseException) else outcome)

    def finish(self, outcome: Report | BaseException) -> None:
        if self.outcome is None:
            self.outcome, self.run.feed.on_change = outcome, None
            self.last_seq = outcome.result.seq if isinstance(outcome, Report) else self.run.feed.seq
            self.mailbox.close(Finished())
            self.done.set()
            self.run.feed.wake()

    async def _serve(self) -> Report | BaseException:
        is_ours = self._terms.worker is not None
        while True:
            seen, message = None, await self.mailbox.receive()
            match message:
                case TakeUp():
                    try:
                        seen, is_ours = await self._schedule(self._room(), message.decide), True
                        message.answer(None)
                    except Exception as refusal:
                        message.fail(refusal)
                case Offer():
                    seen = await self._schedule(message.slots, _rewrite_queue, message.holds_others)
                case Down():
                    await self._on_down(message)
                case Suspend():
                    await self._drain()
                    return RunSuspended(f"Run '{self.run.id}' was suspended before it stopped. Resume it to go on.")
            if is_ours and (ending := await self._follow(seen or await self._look(), isinstance(message, Offer))):
                return ending

    async def _look(self) -> Outlook:
        room = self._room()
        seen = await self.run.read(lambda board: outlook(board, self._claimant(board, room), self._is_driving))
        return await self._schedule(room) if seen.due_in is not None and seen.due_in <= 0 else seen

    async def _schedule(self, room: int, first: Decide[None] | None = None, holds_others: bool = False) -> Outlook:
        """Take up to `room` more tasks, wake those whose time has come, and stop the run if nothing is left to do."""

        def decide(board: Board) -> Deciding[Outlook]:
            if first:
                yield from first(board)
            is_held_back = board.pooled and board.start.concurrency_key and self._is_driving and not self._has_turn
            yield from schedule.schedule(board, self._claimant(board, 0 if is_held_back else room, holds_others))
            return outlook(board, self._claimant(board, 0 if is_held_back else self._room()), self._is_driving)

        return await self.run.commit(decide)

    async def _follow(self, seen: Outlook, answers_offer: bool) -> Report | BaseException | None:
        """Make the children match the board. Returns the outcome once there is nothing more to do here."""
        self.is_pooled = seen.is_pooled
        for lease in self._supervisors.keys() - seen.leases:
            self._supervisors.pop(lease)[1].cancel()
        if keeping := self._services.kept.tasks_of(self.run.id):
            ended = await self.run.read(lambda board: [name for name in keeping if board.tasks[name].status in ENDED])
            await self._services.kept.close(self.run.id, ended)
        for lease in [lease for lease in seen.leases if lease not in self._supervisors]:
            supervisor = Supervisor(self._services, self.run, lease, self._terms.deps)
            self._supervisors[lease] = supervisor, self._start(lease, supervisor.run())
        if seen.to_approve and "approve" not in self._errands:
            self._errands["approve"] = self._start("approve", self._approve(seen))
        if seen.to_relay and "relay" not in self._errands:
            self._errands["relay"] = self._start("relay", self._relay(seen.to_relay))
        self._set_timer(seen.due_in)

        if self._terms.worker:
            holding = Holding(self.run.id, self.mailbox, len(seen.leases), seen.is_last_attempt, seen.has_ready)
            before, self._reported = self._reported, holding
            if not (seen.leases or self.mailbox.unread or (not seen.has_stopped and (self._errands or seen.is_parked))):
                return Finished()
            if answers_offer or holding != before:
                await self._terms.worker.send(replace(holding, answers_offer=answers_offer))
            return None
        if seen.is_keyed and not self._has_turn:
            await self._ask_for_turn()
        if not (seen.has_stopped or seen.is_pooled or seen.driver == self._services.worker):
            return RunBusy(f"Run '{self.run.id}' was taken over while this process was silent.")
        return seen.report

    async def _on_down(self, down: Down) -> None:
        lease, error, team = down.child, down.error, self._services.team
        if isinstance(lease, str):
            del self._errands[lease]
        if error is None or isinstance(error, LeaseEnded):
            return
        if (
            isinstance(lease, str)
            or isinstance(error, JournalError | FailedAssertion | CodeChanged)
            or self.run.feed.failure
        ):
            raise error
        warn_of("task crashed", error, team.redactor.text, run=self.run.id, task=lease.task_id)
        detail = team.redactor.text(describe(error))[:2000]

        def restart(board: Board) -> Events:
            if holds(board, lease):
                yield from tasks.hand_back(board, board.tasks[lease.task_id], "crashed", detail)

        await self.run.commit(restart)

    async def _drain(self) -> None:
        for supervisor, _ in self._supervisors.values():
            supervisor.mailbox.post(Drain())
        self.mailbox.close(Finished())
        if self._supervisors and not self.run.feed.failure:
            await asyncio.wait([task for _, task in self._supervisors.values()], timeout=SUSPENSION_GRACE)

    async def _approve(self, seen: Outlook) -> None:
        assert seen.to_approve is not None
        await approver.answer_request(self._services.team, self.run, seen.to_approve)
        self._answered |= {seen.to_approve.id}

    async def _relay(self, sent: ev.MailSent) -> None:
        """Pass mail for the whole pool on to the team's other runs."""

        def record(board: Board) -> Events:
            if sent.id in board.unrelayed:
                yield ev.MailRelayed(id=sent.id)

        key, sender = f"{self.run.feed.key.nonce}-{sent.id}", f"{sent.sender} of run {self.run.id}"
        team, untrusted = self._services.team.name, await self.run.read(lambda board: board.untrusted.sources)
        await self._services.runs.broadcast(team, sent.text, key, sender, skip=self.run.id, untrusted=untrusted)
        await self.run.commit(record)

    async def _ask_for_turn(self) -> None:
        """A run that has a concurrency key gets its turn from the queue, also when a caller drives it."""
        wanted = Wanted(self._services.team.name, self._terms.roles, ready=1, alarms=0, only=self.run.id)
        self._has_turn = bool((await self.run.store.claim(wanted)).ready)
        self._set_timer(0 if self._has_turn else CLAIM_HOLDS)

    def _start(self, name: Lease | str, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        async def monitored() -> None:
            try:
                await work
                await self.mailbox.send(Down(name, None))
            except Exception as error:
                await self.mailbox.send(Down(name, first_error(error)))

        task = self._children.create_task(monitored())
        task.add_done_callback(lambda _: work.close())  # It may be cancelled before it has begun.
        return task

    def _stop_children(self) -> None:
        self.mailbox.close(Finished())
        self._set_timer(None)
        for task in (*(task for _, task in self._supervisors.values()), *self._errands.values()):
            task.cancel()

    def _set_timer(self, seconds: float | None) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = (
            None if seconds is None else asyncio.get_running_loop().call_later(seconds, self.mailbox.nudge, Look())
        )

    @property
    def _is_driving(self) -> bool:
        return self._terms.worker is None

    def _room(self) -> int:
        return self._services.team.concurrency if self._is_driving else 0

    def _claimant(self, board: Board, more: int, holds_others: bool = False) -> Claimant:
        team, worker, terms = self._services.team, self._services.worker, self._terms
        room = min(team.concurrency, len(schedule.held_by(board, worker)) + more)
        answered = self._answered if team.attends(board.restrictions) else None
        return Claimant(
            worker, terms.roles, team.limits, team.restrictions.guards, room, holds_others, terms.patience, answered
        )


def _rewrite_queue(board: Board) -> Events:
    """A claim hides the run from other workers until its entries are written again, whether or not we take a task."""
    board.needs_scheduling = True
    yield from ()
