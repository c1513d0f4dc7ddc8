"""The one path of every tool call: validation, policy, hooks, budget, intent, and after execution, result."""

from dataclasses import dataclass
from typing import Any, Literal

import anyio
from pydantic_core import to_jsonable_python

from callboard.actors import hooks
from callboard.actors.commands import CallAdvanced, ExecuteTool, ToolReturned
from callboard.actors.executor import cut_off
from callboard.actors.lease import Lease
from callboard.core import board_tools, budget, prompts, requests
from callboard.core.board import Board, Events, OpenCall
from callboard.core.board_tools import BoardTool, Desk
from callboard.core.canonical import call_digest, clip, digest, plain
from callboard.core.content import PAGE_BYTES
from callboard.core.context import ToolContext
from callboard.core.conversation import CallState
from callboard.core.hints import nearest
from callboard.core.hooks import AfterToolCall, BeforeToolCall, PlanSubmitted, TaskCreated
from callboard.core.intake import fit, take_result
from callboard.core.recovery import Recovery, recovery_for
from callboard.core.tool import Tool
from callboard.errors import describe
from callboard.messages import events as ev
from callboard.messages.base import unchecked
from callboard.messages.chat import ResultStatus, ToolCall, ToolResult
from callboard.messages.effects import Preparation
from callboard.messages.tasks import Wait

MOST_STALE = 100


_intent, _outcome = unchecked(ev.ToolCallStarted), unchecked(ev.ToolCallFinished)


@dataclass(slots=True)
class Cleared:
    """A call on its way to its tool."""

    call: ToolCall
    tool: Tool
    arguments: dict[str, Any]
    context: ToolContext[Any]
    allowed_by: str

    def digest(self) -> str:
        if self.tool.definition.effects.read_only or self.tool.definition.idempotent:
            return ""
        return digest([self.call.name, to_jsonable_python(self.arguments, fallback=repr, bytes_mode="base64")])


class CallGate:
    def __init__(self, lease: Lease) -> None:
        self._lease = lease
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
        match await self._clear(state):
            case Cleared() as cleared:
                return await self._start(cleared)
            case ToolResult() as result:
                return await self._finish(call, result, ran=False)
            case wait:
                return CallAdvanced(call.id, wait)

    async def returned(self, message: ToolReturned) -> CallAdvanced:
        call, result = message.call, message.result
        if result is None:
            self._stale[call.id] = self._stale.get(call.id, 0) + 1
            self.effects.discard(call.id)
            if self._stale[call.id] < MOST_STALE:
                return CallAdvanced(call.id)
            result = ToolResult(status="failed", text="Its target keeps changing, so nothing was done. Try later.")
        return await self._finish(call, result, ran=True)

    async def ask_ahead(self, state: CallState) -> None:
        """Open the request that a later call will need, so that a person sees a turn's questions together."""
        lease, call = self._lease, state.call
        tool = lease.part.tools.get(call.name)
        if tool and not state.result and lease.cast.judge(tool, call.arguments).answer == "ask":
            outcome = await self._clear(state)
            if state.rejected and isinstance(outcome, ToolResult):
                await self._finish(call, outcome, ran=False)

    async def _clear(self, state: CallState) -> Cleared | ToolResult | Wait:
        """All that comes before the budget: the call is cleared, has its result already, or needs a decision."""
        lease, call = self._lease, state.call
        opened = lease.task.calls.get(call.id) or OpenCall(call)
        # Whatever stops a call that was interrupted, the model must not hear that it never ran.
        interrupted = opened.intent is not None and call.id not in self._stale
        unsafe = interrupted and opened.intent is not None and opened.intent.operations != ("read",)

        def refuse(status: ResultStatus, text: str) -> ToolResult:
            if unsafe:
                return ToolResult(status="unknown", text=f"Interrupted; it may or may not have taken effect. {text}")
            return ToolResult(status=status, text=text)

        if opened.doubt:
            if (decision := opened.doubt.decision) is None:
                return Wait(request=opened.doubt.request.id)
            if decision.verdict == "settle":
                return ToolResult(text=decision.text)
            if decision.verdict == "deny":
                return refuse("denied", f"It was decided not to run it again: {decision.text or 'no reason given'}")

        tool = lease.part.tools.get(call.name)
        if state.cut_off:
            return refuse("failed", prompts.CUT_OFF_CALL)
        if tool is None:
            return refuse(
                "failed",
                f"There is no tool '{call.name}'. Call one of: {nearest(call.name, lease.part.tools, 20)}.",
            )
        if call.malformed is not None:
            text = f"The arguments are not a JSON object: {call.malformed[:200]}\nCall again with valid JSON."
            return refuse("failed", text)
        try:
            arguments = tool.validate(call.arguments)
        except Exception as error:
            return refuse("failed", describe(error))

        context = lease.context(tool, call.id)
        verdict = lease.cast.judge(tool, call.arguments)
        cleared = Cleared(call, tool, arguments, context, verdict.reason)
        if verdict.answer == "deny":
            return refuse("denied", f"Denied by the policy: {verdict.reason}. Do not retry; find another way.")
        if lease.part.gated and self._needs_plan(tool):
            return refuse("denied", f"Denied. {prompts.PLAN_FIRST}")
        if lease.cast.hooks and (feedback := await self._consult(cleared)):
            return refuse("denied", f"Rejected: {feedback}")

        if opened.doubt and opened.doubt.decision:
            cleared.allowed_by = f"approved by {opened.doubt.decision.by or 'a person'}"
            return cleared
        if interrupted and (recovered := await self._recover(cleared, opened)):
            return recovered
        if (
            lease.board.unknown
            and not opened.intent
            and lease.board.unknown & {call_digest(call), cleared.digest()} - {""}
        ):
            return await self._ask(cleared, "in_doubt", "an identical call ended with an unknown outcome")
        if opened.approval:
            if (decision := opened.approval.decision) is None:
                return Wait(request=opened.approval.request.id)
            if decision.verdict != "approve" or opened.approval.request.digest != call_digest(call):
                return refuse("denied", f"Denied by {decision.by or 'a person'}: {decision.text or 'no reason given'}")
            cleared.allowed_by = f"approved by {decision.by or 'a person'}"
        elif verdict.answer == "ask" and not opened.intent:
            return await self._ask(cleared, "approval", verdict.reason)
        return cleared

    def _needs_plan(self, tool: Tool) -> bool:
        if tool.definition.effects.read_only and tool.definition.name not in board_tools.DELEGATING:
            return False
        lease, task = self._lease, self._lease.task
        while task.plan_approved or not lease.cast.role_for(lease.board, task).plan_approval:
            if task.parent is None:
                return False
            task = task.parent
        return True

    async def _consult(self, cleared: Cleared) -> str | None:
        lease, call, arguments = self._lease, cleared.call, cleared.arguments
        if feedback := await hooks.consult(lease, BeforeToolCall, call.id, call=call):
            return feedback
        if call.name == "task_create":
            return await hooks.consult(lease, TaskCreated, call.id, board_tools.proposed_task(arguments))
        if call.name == "plan_submit":
            return await hooks.consult(lease, PlanSubmitted, call.id, plan=arguments["plan"])
        return None

    async def _recover(self, cleared: Cleared, opened: OpenCall) -> ToolResult | Wait | None:
        """Settle an intent that has no result. None means that the call may run again."""
        tool, context, intent = cleared.tool, cleared.context, opened.intent
        assert intent is not None
        if recovery_for(intent, tool.definition) is Recovery.RERUN:
            return None
        context.prepared = intent.prepared.data if intent.prepared else {}
        try:
            with anyio.fail_after(tool.definition.timeout):
                found = await tool.reconcile(cleared.arguments, context)
        except (Exception, SystemExit) as error:
            why = describe(error)
        else:
            if found is not None and found is not False:
                return take_result(found)
            if not opened.maybe_running and context.idempotency_key not in cut_off:
                return None
            why = "it has not happened yet, but its earlier execution may still be running"
        preview = intent.prepared.preview if intent.prepared else ""
        return await self._ask(cleared, "in_doubt", f"it was interrupted and may have taken effect ({why})", preview)

    async def _ask(
        self, cleared: Cleared, kind: Literal["approval", "in_doubt"], reason: str, preview: str | None = None
    ) -> Wait | ToolResult:
        lease = self._lease
        if preview is None:
            prepared = await self._prepare(cleared)
            if isinstance(prepared, ToolResult) and self._is_next(cleared.call):
                return prepared  # No one is asked about a call that cannot work.
            preview = prepared.preview if isinstance(prepared, Preparation) else ""
        reason = lease.cast.redactor.text(reason)

        def ask(board: Board) -> Events:
            yield requests.ask(board, lease.task, cleared.call, kind, reason, preview, lease.attendant)

        [opened] = await lease.commit(ask)
        assert isinstance(opened, ev.RequestOpened)
        return Wait(request=opened.request.id)

    def _is_next(self, call: ToolCall) -> bool:
        return next(state for state in self._lease.conversation.calls.values() if not state.settled).call is call

    async def _prepare(self, cleared: Cleared) -> Preparation | ToolResult | None:
        tool = cleared.tool
        try:
            with anyio.fail_after(tool.definition.timeout):
                prepared = await tool.prepare(cleared.arguments, cleared.context)
            if prepared is None:
                return None
            preview = clip(self._lease.cast.redactor.text(prepared.preview), PAGE_BYTES)
            return Preparation(preview=preview, data=plain(prepared.data))
        except (Exception, SystemExit) as error:
            return ToolResult(status="failed", text=describe(error))

    async def _start(self, cleared: Cleared) -> ExecuteTool | CallAdvanced:
        """Check the budget and record the intent, in one transaction."""
        lease, call, tool = self._lease, cleared.call, cleared.tool
        prepared = None if type(tool).prepare is Tool.prepare else await self._prepare(cleared)
        if prepared is not None and not isinstance(prepared, Preparation):
            return await self._finish(call, prepared, ran=False)
        if self.draining:
            await anyio.sleep_forever()
        exceeded, fingerprint = None, cleared.digest()

        def intend(board: Board) -> Events:
            nonlocal exceeded
            task = board.tasks[lease.task_id]
            counted = task.calls[call.id].intent is not None or call.name == "final_answer"
            if exceeded := None if counted else budget.check_count("tool_calls", task.meters):
                return
            yield _intent(
                task_id=task.id,
                call_id=call.id,
                tool=call.name,
                arguments=call.arguments,
                operations=tool.definition.effects.operations,
                idempotent=tool.definition.idempotent,
                digest=fingerprint,
                allowed_by=cleared.allowed_by,
                prepared=prepared,
            )
            if isinstance(tool, BoardTool):
                by_lead = lease.part.role.plan_approval == "lead"
                desk = Desk(board, task, call, lease.attendant, by_lead, lease.cast.pool_mail, bool(lease.cast.hooks))
                yield from tool.decide(desk, cleared.arguments)

        mutating = not tool.definition.effects.read_only
        if mutating:
            self.effects.add(call.id)
        await lease.commit(intend, durable=mutating)
        if exceeded or isinstance(tool, BoardTool):
            self.effects.discard(call.id)
            return CallAdvanced(call.id, exceeded)
        cleared.context.prepared = prepared.data if prepared else {}
        return ExecuteTool(call, tool, cleared.arguments, cleared.context)

    async def _finish(self, call: ToolCall, result: ToolResult, ran: bool, *also: ev.StoredEvent) -> CallAdvanced:
        lease = self._lease
        opened = lease.task.calls.get(call.id)
        ran = ran or bool(opened and opened.intent and result.status == "completed")
        finished = _outcome(
            task_id=lease.task_id,
            call_id=call.id,
            tool=call.name,
            status=result.status,
            text=await fit(lease.cast.redactor.text(result.text), lease.content),
            images=result.images,
            review=ran and bool(lease.cast.hooks),
        )
        lease.note(*also, finished)
        if result.status == "unknown":
            await lease.commit(lambda board: iter(()))  # The next call must find it on the board.
        self.effects.discard(call.id)
        return CallAdvanced(call.id)
