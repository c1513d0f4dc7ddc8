"""One caller's hold on a run, which this process drives for as long as any caller has one."""

from callboard.actors import preflight
from callboard.actors.coordinator import Coordinator, Finished
from callboard.actors.open_run import OpenRun
from callboard.actors.runtime import Runtime
from callboard.core.board import runs
from callboard.core.board.runs import Order
from callboard.messages.results import RunResult


class Drive:
    _source: Coordinator | RunResult | None = None
    """Where the result comes from: a coordinator, or the journal if it has the answer already."""

    def __init__(self, runtime: Runtime, run: OpenRun) -> None:
        self.run = run
        self.resumed_at = self.first_seq = self.live_from = 0
        self._runtime = runtime

    async def take(self, order: Order) -> None:
        """Call `let_go` afterwards, even if this raises."""
        runtime, run = self._runtime, self.run
        while True:
            self.resumed_at, self.live_from = run.stored, run.live_count
            if run.board.seq and runs.is_answered(run.board, order):
                runs.check_same(run.board, order)
                answered = run.board.keyed_rounds.get(order.key or "", run.board.round)
                self.first_seq, self._source = answered.first, await self._result_at(answered.last)
                return
            decide = await preflight.decision(runtime, run, order, runtime.id)
            if runs.is_follow_up(run.board, order) and (earlier := runtime.coordinators.get(run.id)):
                await earlier.done.wait()  # Each follow-up gets an answer of its own.
                continue
            self._source = coordinator = runtime.coordinate(run)
            coordinator.holders += 1
            try:
                await coordinator.begin(decide)
            except Finished:
                await coordinator.done.wait()
                continue
            self.first_seq = run.board.round.first
            return

    async def let_go(self) -> None:
        if isinstance(coordinator := self._source, Coordinator) and coordinator.outcome is None:
            coordinator.holders -= 1
            if not coordinator.holders:
                await self._runtime.suspend([coordinator])

    def last_seq(self) -> int | None:
        """None until the run has stopped or been let go."""
        if isinstance(self._source, Coordinator):
            return None if self._source.outcome is None else self._source.last_seq
        return self._source.seq if self._source else None

    async def result(self) -> RunResult:
        outcome: Coordinator | RunResult | BaseException | None = self._source
        if isinstance(outcome, Coordinator):
            await outcome.done.wait()
            outcome = outcome.outcome
        if isinstance(outcome, BaseException):
            raise outcome
        assert outcome is not None
        return outcome

    async def _result_at(self, seq: int | None) -> RunResult:
        board = self.run.board
        if seq is not None and not (board.stop and board.stop.seq == seq):
            board = await self._runtime.writer.board_at(self.run.id, seq)
        return runs.result(board)
