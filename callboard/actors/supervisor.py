"""The supervisor of one task: all that its agent wants passes through here, and so does every crash."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import Context
from typing import NoReturn, assert_never

from callboard.actors import bookends
from callboard.actors.actor import Actor, Crew, Leaving
from callboard.actors.agent import AgentActor
from callboard.actors.call_gate import CallGate
from callboard.actors.commands import (
    CallAdvanced,
    Drain,
    ExecuteTool,
    ModelFailed,
    Proceed,
    ProposeAnswer,
    RequestCalls,
    RequestTurn,
    SupervisorMessage,
    ToolReturned,
    UsageSeen,
)
from callboard.actors.executor import ToolExecutor
from callboard.actors.lease import Lease
from callboard.actors.turn_gate import TurnGate
from callboard.actors.writer import Fenced
from callboard.core.board import tasks
from callboard.core.board.budget import Exceeded
from callboard.core.conversation.state import CallState
from callboard.core.tools.board_tools import BoardTool
from callboard.core.tools.contract import Tool, ToolSource
from callboard.errors import JournalError, describe
from callboard.messages import events as ev
from callboard.messages.tasks import Wait

MOST_AT_ONCE = 64
LONGEST_OPENING = 600


class Supervisor(Actor[SupervisorMessage]):
    _turns: TurnGate

    def __init__(
        self, lease: Lease, on_halt: Callable[[JournalError | None], None], context: Context, leaving: Leaving
    ) -> None:
        super().__init__(Crew(self._restart, context, leaving))
        self.lease = lease
        self._on_halt = on_halt
        self._agent = AgentActor(self, lease)
        self._executor = ToolExecutor(self)
        self._calls = CallGate(lease)
        self._busy: set[str] = set()
        self._blocked: dict[str, Wait | Exceeded] = {}

    def start(self, sourced: Mapping[ToolSource, Sequence[Tool]], read_from: int) -> None:
        self.crew.spawn(self._agent, self._open, sourced, read_from, limit=(LONGEST_OPENING, _too_slow))

    def close(self) -> None:
        """Stop, and cut the cycles that would keep the whole run in memory until a full garbage collection."""
        self.crew.stop()
        del self._agent, self._executor

    def receive(self, message: SupervisorMessage) -> None:
        match message:
            case RequestTurn():
                self.crew.spawn(self._agent, self._turns.clear)
            case RequestCalls():
                self._advance_calls()
            case ExecuteTool():
                self._executor.tell(message)
            case ToolReturned():
                self.crew.spawn(self, self._calls.returned, message)
            case CallAdvanced():
                self._busy.remove(message.call_id)
                if message.blocker:
                    self._blocked[message.call_id] = message.blocker
                self._advance_calls()
            case ProposeAnswer():
                self.crew.spawn(self._agent, bookends.close_task, self.lease)
            case ModelFailed():
                self.crew.spawn(self._agent, self._turns.failed, message)
            case UsageSeen():
                self.crew.spawn(self._agent, self._turns.count_usage, message.usage)
            case Drain():
                self._calls.draining = True
                self._advance_calls()
            case _:
                assert_never(message)

    async def _open(self, sourced: Mapping[ToolSource, Sequence[Tool]], read_from: int) -> Proceed | None:
        if not await bookends.open_task(self.lease, sourced, read_from):
            return None
        self._turns = TurnGate(self.lease)
        return Proceed()

    def _advance_calls(self) -> None:
        """Calls that may overlap go together. Any other waits for all that come before it."""
        if self._calls.draining:
            if not self._calls.effects:
                self.crew.stop()
                self._on_halt(None)
            return
        calls = self.lease.conversation.calls
        unsettled = [state for state in calls.values() if not state.settled]
        if not unsettled:
            if not self._busy:
                self._agent.tell(Proceed())
            return
        for state in self._front(unsettled) if len(calls) > 1 else unsettled:
            if (call_id := state.call.id) not in self._busy and call_id not in self._blocked:
                self._busy.add(call_id)
                self.crew.spawn(self, self._calls.advance, state)
        if not self._busy:
            self.crew.spawn(self, self._park, unsettled)

    def _front(self, unsettled: list[CallState]) -> Iterator[CallState]:
        """The first call and those that may go with it, for as long as there is room."""
        lane = self._lane(unsettled[0])
        for state in unsettled:
            if state is not unsettled[0] and (lane == "alone" or self._lane(state) != lane):
                return
            if len(self._busy) >= (MOST_AT_ONCE if lane in ("read", "parallel") else 1):
                return
            yield state

    def _lane(self, state: CallState) -> str:
        tool = self.lease.part.tools.get(state.call.name)
        if isinstance(tool, BoardTool):
            return "board"  # One by one, but a call that waits lets the next begin.
        if tool is None or tool.definition.effects.read_only:
            return "read"
        return "parallel" if tool.definition.parallel else "alone"

    async def _park(self, unsettled: list[CallState]) -> None:
        """Every call that could run is held up. The task gives up its slot until one can go on."""
        lease = self.lease
        if exceeded := next((blocker for blocker in self._blocked.values() if isinstance(blocker, Exceeded)), None):
            await lease.commit(lambda board: tasks.run_out(board, lease.task, exceeded))
            return
        waits = tuple(blocker for blocker in self._blocked.values() if isinstance(blocker, Wait))
        if any(wait.request for wait in waits):
            for state in unsettled:
                if state.call.id not in self._blocked:
                    await self._calls.ask_ahead(state)
        await lease.commit(lambda board: iter([ev.TaskWaiting(task_id=lease.task_id, waits=waits)]))

    def _restart(self, error: Exception) -> None:
        """Hand the task back. Its next claim builds its actors anew from the journal, if it has restarts left."""
        lease = self.lease
        if not isinstance(error, Fenced | JournalError):
            detail = lease.cast.redactor.text(describe(error))[:2000]
            lease.tell(lambda board: tasks.release(board, lease.task, "crashed", detail))
        self._on_halt(error if isinstance(error, JournalError) else None)


def _too_slow() -> NoReturn:
    raise TimeoutError(f"the task's prompts and tools were not ready in {LONGEST_OPENING} s")
