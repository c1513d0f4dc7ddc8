"""The one path of every tool call: clearance, budget, intent, and after execution, result."""

from callboard.actors import hooks
from callboard.actors.clearance import Clearance
from callboard.actors.commands import CallAdvanced, ExecuteTool, ToolReturned
from callboard.actors.lease import Lease
from callboard.core.board import budget
from callboard.core.board.state import Board, Events, no_events
from callboard.core.conversation.state import CallState
from callboard.core.ports.hooks import AfterToolCall
from callboard.core.tools import board_tools
from callboard.core.tools.board_tools import BoardTool, Desk
from callboard.core.tools.contract import Tool
from callboard.core.tools.results import fit
from callboard.messages import events as ev
from callboard.messages.base import unchecked
from callboard.messages.chat import ToolCall, ToolResult
from callboard.messages.effects import Preparation

MOST_STALE = 100

_intent, _outcome = unchecked(ev.ToolCallStarted), unchecked(ev.ToolCallFinished)


class CallGate:
    def __init__(self, lease: Lease) -> None:
        self._lease = lease
        self._clearance = Clearance(lease)
        self._stale: dict[str, int] = {}
        self.effects: set[str] = set()
        """Mutating calls between their intent and their result."""
        self.draining = False

    async def advance(self, state: CallState) -> ExecuteTool | CallAdvanced:
        """Take a call one stretch further, from wherever the journal has it."""
        lease, call = self._lease, state.call
        if state.result:
            result = ToolResult(text=state.result.text, images=state.result.images, status=state.result.status)
            await hooks.consult(lease, AfterToolCall, call.id, call=call, result=result)
            if not state.settled:  # The hooks were taken out of the code since.
                lease.note(
                    ev.HookDecided(type="hook_passed", task_id=lease.task_id, point="AfterToolCall", call_id=call.id)
                )
            return CallAdvanced(call.id)
        if state.wait:
            if not lease.board.is_met(state.wait, lease.task):
                return CallAdvanced(call.id, state.wait)
            result, reported = board_tools.wake_result(lease.board, lease.task, state.wait)
            return await self._finish(call, result, True, ev.OutputsDelivered(task_id=lease.task_id, tasks=reported))
        clearing = await self._clearance.clear(state, call.id in self._stale)
        if isinstance(clearing, ExecuteTool):
            return await self._start(clearing)
        if isinstance(clearing, ToolResult):
            return await self._finish(call, clearing, ran=False)
        return CallAdvanced(call.id, clearing)

    async def returned(self, message: ToolReturned) -> CallAdvanced:
        call, result = message.call, message.result
        if result is None:
            self._stale[call.id] = self._stale.get(call.id, 0) + 1
            self.effects.discard(call.id)
            if self._stale[call.id] < MOST_STALE:
                return CallAdvanced(call.id)
            result = ToolResult(status="failed", text="Its target keeps changing, so nothing was done. Try later.")
        return await self._finish(call, result, True)

    async def ask_ahead(self, state: CallState) -> None:
        """Open the request that a later call will need, so that a person sees a turn's questions together."""
        if not state.result and self._clearance.would_ask(state):
            clearing = await self._clearance.clear(state, state.call.id in self._stale)
            if state.rejected and isinstance(clearing, ToolResult):
                await self._finish(state.call, clearing, ran=False)

    async def _start(self, order: ExecuteTool) -> ExecuteTool | CallAdvanced:
        """Check the budget and record the intent, in one transaction."""
        lease, call, tool = self._lease, order.call, order.tool
        prepared = None if type(tool).prepare is Tool.prepare else await self._clearance.prepare(order)
        if prepared is not None and not isinstance(prepared, Preparation):
            return await self._finish(call, prepared, ran=False)
        if self.draining:
            return CallAdvanced(call.id)
        intent = _intent(
            task_id=lease.task_id,
            call_id=call.id,
            tool=call.name,
            arguments=call.arguments,
            operations=tool.definition.effects.operations,
            idempotent=tool.definition.idempotent,
            digest=order.digest,
            allowed_by=order.allowed_by,
            prepared=prepared,
        )
        exceeded, on_board = None, isinstance(tool, BoardTool)

        def intend(board: Board) -> Events:
            nonlocal exceeded
            task = board.tasks[lease.task_id]
            counted = task.calls[call.id].intent is not None or call.name == "final_answer"
            if exceeded := None if counted else budget.check_count("tool_calls", task.meters):
                return
            yield intent
            if on_board:
                assert isinstance(tool, BoardTool)
                by_lead = lease.part.role.plan_approval == "lead"
                desk = Desk(board, task, call, lease.attendant, by_lead, lease.cast.pool_mail, bool(lease.cast.hooks))
                yield from tool.decide(desk, order.arguments)

        if order.mutating:
            self.effects.add(call.id)
        await lease.commit(intend, order.mutating)
        if exceeded or on_board:
            self.effects.discard(call.id)
            return CallAdvanced(call.id, exceeded)
        order.context.prepared = prepared.data if prepared else {}
        return order

    async def _finish(self, call: ToolCall, result: ToolResult, ran: bool, *also: ev.StoredEvent) -> CallAdvanced:
        lease, status = self._lease, result.status
        if not ran and status == "completed":  # An earlier execution of it did.
            ran = bool((opened := lease.task.calls.get(call.id)) and opened.intent)
        finished = _outcome(
            task_id=lease.task_id,
            call_id=call.id,
            tool=call.name,
            status=status,
            text=await fit(lease.cast.redactor.text(result.text), lease.content),
            images=result.images,
            review=ran and bool(lease.cast.hooks),
            notes=lease.call_notes.pop(call.id, {}),
        )
        lease.tool_notes.update(finished.notes)
        lease.note(*also, finished)
        if status == "unknown":
            await lease.commit(no_events)  # The next call must find it on the board.
        self.effects.discard(call.id)
        return CallAdvanced(call.id)
