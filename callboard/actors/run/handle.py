"""One caller's hold on a run, which this process drives for as long as any caller has one."""

from typing import NamedTuple

from callboard.actors.process.run_journal import RunJournal
from callboard.actors.process.runtime import Runtime
from callboard.actors.run import preflight
from callboard.actors.run.coordinator import Coordinator, Finished, TakeUp, Terms
from callboard.core.board import reports, runs
from callboard.core.board.reports import Report
from callboard.core.board.runs import RunRequest
from callboard.core.board.state import GOAL, Board


class _Answered(NamedTuple):
    """The events that answer a request which was made before."""

    first: int
    last: int
    report: Report | None
    """None if the run has gone on since."""


class RunHandle:
    _source: Coordinator | Report | None = None
    """Where the result comes from: a coordinator, or the journal if it has the answer already."""

    def __init__(self, runtime: Runtime, run: RunJournal) -> None:
        self.run = run
        self.resumed_at = self.first_seq = 0
        self.live = run.feed.live_position()
        self.is_repeat = False
        """The request is a message that has been answered before."""
        self._runtime = runtime

    async def take(self, request: RunRequest, terms: Terms) -> None:
        """Call `let_go` afterwards, even if this raises."""
        runtime, run = self._runtime, self.run
        while True:
            self.resumed_at, self.live = run.feed.seq, run.feed.live_position()
            if run.feed.seq and (answered := await run.read(lambda board: _answered(board, request))):
                await runtime.observers.collect([run.id])
                self.first_seq, self.is_repeat = answered.first, request.message is not None
                self._source = answered.report or reports.report(await run.board_at(answered.last))
                return
            decide = await preflight.decision(runtime, run, request, runtime.id)
            if (
                request.message is not None
                and (earlier := runtime.coordinators.get(run.id))
                and not earlier.done.is_set()
            ):
                # Each follow-up gets an answer of its own, unless the conversation is waiting for just such a message.
                seq = run.feed.seq
                if await run.read(lambda board: _must_queue(board, request)):
                    await run.feed.until(lambda: run.feed.seq > seq or earlier.done.is_set())  # noqa: B023
                    continue
            self._source = coordinator = runtime.coordinate(run, terms)
            coordinator.callers += 1
            try:
                await coordinator.mailbox.ask(TakeUp(decide))
            except Finished:
                await coordinator.done.wait()
                continue
            self.first_seq = await run.read(lambda board: board.round.first) if self.resumed_at else 1
            return

    async def let_go(self) -> None:
        if isinstance(coordinator := self._source, Coordinator) and coordinator.outcome is None:
            coordinator.callers -= 1
            if not coordinator.callers:
                await self._runtime.suspend([coordinator])

    def last_seq(self) -> int | None:
        """None until the run has stopped or been let go."""
        if isinstance(self._source, Coordinator):
            return None if self._source.outcome is None else self._source.last_seq
        return self._source.result.seq if self._source else None

    async def report(self) -> Report:
        outcome: Coordinator | Report | BaseException | None = self._source
        if isinstance(outcome, Coordinator):
            await outcome.done.wait()
            outcome = outcome.outcome
        if isinstance(outcome, BaseException):
            raise outcome
        assert outcome is not None
        return outcome


def _answered(board: Board, request: RunRequest) -> _Answered | None:
    if not runs.is_answered(board, request):
        return None
    runs.check_same(board, request)
    asked = board.keyed_rounds.get(request.key or "", board.round)
    is_latest = asked.last is None or (board.stop is not None and board.stop.seq == asked.last)
    return _Answered(asked.first, asked.last or board.seq, reports.report(board) if is_latest else None)


def _must_queue(board: Board, request: RunRequest) -> bool:
    goal = board.tasks.get(GOAL)
    is_awaited = goal is not None and any(wait.mail and not wait.tasks for wait in goal.waits)
    return runs.is_follow_up(board, request) and not is_awaited and not (request.supersede and board.open_requests)
