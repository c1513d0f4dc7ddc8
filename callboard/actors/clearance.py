"""Whether a call may go to its tool: validation, policy, hooks, recovery after a crash, and a person's decision."""

from typing import Literal

import anyio

from callboard.actors import hooks
from callboard.actors.commands import ExecuteTool
from callboard.actors.executor import cut_off
from callboard.actors.lease import Lease
from callboard.core.board import requests
from callboard.core.board.state import Board, Events, OpenCall
from callboard.core.conversation import guesses, prompts
from callboard.core.conversation.state import CallState
from callboard.core.ports.content import PAGE_BYTES
from callboard.core.ports.hooks import BeforeToolCall, PlanSubmitted, TaskCreated
from callboard.core.tools import board_tools
from callboard.core.tools.contract import Tool
from callboard.core.tools.policy import Verdict
from callboard.core.tools.recovery import may_rerun
from callboard.core.tools.results import take_result
from callboard.core.values import call_digest, clip, nearest, plain
from callboard.errors import describe
from callboard.messages import events as ev
from callboard.messages.chat import ToolResult
from callboard.messages.effects import Preparation
from callboard.messages.tasks import Wait

Clearing = ExecuteTool | ToolResult | Wait
"""The call is cleared, has its result already, or needs a decision."""


class Clearance:
    def __init__(self, lease: Lease) -> None:
        self._lease = lease

    async def clear(self, state: CallState, stale: bool = False) -> Clearing:
        """`stale`: the call has an intent, but its tool did nothing, so it was not interrupted."""
        opened = self._lease.task.calls.get(state.call.id) or OpenCall(state.call)
        interrupted = None if stale else opened.intent
        if opened.doubt:
            if (decision := opened.doubt.decision) is None:
                return Wait(request=opened.doubt.request.id)
            if decision.verdict == "settle":
                return ToolResult(text=decision.text)
            if decision.verdict == "deny":
                text = f"It was decided not to run it again: {decision.text or 'no reason given'}"
                return _refusal(_denied(text), interrupted)
        order = self._validate(state)
        if isinstance(order, ToolResult):
            return _refusal(order, interrupted)

        lease, call = self._lease, state.call
        verdict = self._judge(order)
        if verdict.answer == "deny":
            adviser = Tool if order.tool.built_in and call.name in lease.part.barred else type(order.tool)
            advice = await adviser.advice(order.tool, order.arguments, order.context)
            return _refusal(_denied(f"Denied by the policy: {verdict.reason}. {advice}"), interrupted)
        if lease.part.gated and self._needs_plan(order):
            return _refusal(_denied(f"Denied. {prompts.PLAN_FIRST}"), interrupted)
        if lease.cast.hooks and (feedback := await self._consult(order)):
            return _refusal(_denied(f"Rejected: {feedback}"), interrupted)

        order.allowed_by = verdict.reason
        if opened.doubt and opened.doubt.decision:
            order.allowed_by = f"approved by {opened.doubt.decision.by or 'a person'}"
            return order
        if interrupted and (recovered := await self._recover(order, interrupted, opened.maybe_running)):
            return recovered
        if (
            (unknown := lease.board.unknown)
            and not opened.intent
            and unknown & {call_digest(call), order.digest} - {""}
        ):
            return await self._ask(order, "in_doubt", "an identical call ended with an unknown outcome")
        if opened.approval:
            if (decision := opened.approval.decision) is None:
                return Wait(request=opened.approval.request.id)
            if decision.verdict != "approve" or opened.approval.request.digest != call_digest(call):
                text = f"Denied by {decision.by or 'a person'}: {decision.text or 'no reason given'}"
                return _refusal(_denied(text), interrupted)
            order.allowed_by = f"approved by {decision.by or 'a person'}"
        elif verdict.answer == "ask" and not opened.intent:
            return await self._ask(order, "approval", verdict.reason)
        return order

    def would_ask(self, state: CallState) -> bool:
        order = self._validate(state)
        return isinstance(order, ExecuteTool) and self._judge(order).answer == "ask"

    async def prepare(self, order: ExecuteTool) -> Preparation | ToolResult | None:
        try:
            with anyio.fail_after(order.tool.definition.timeout):
                prepared = await order.tool.prepare(order.arguments, order.context)
            if prepared is None:
                return None
            preview = clip(self._lease.cast.redactor.text(prepared.preview), PAGE_BYTES)
            return Preparation(preview=preview, data=plain(prepared.data))
        except (Exception, SystemExit) as error:
            return _failed(describe(error))

    def _validate(self, state: CallState) -> ExecuteTool | ToolResult:
        lease, call = self._lease, state.call
        if state.cut_off:
            return _failed(prompts.CUT_OFF_CALL)
        if (tool := lease.part.tools.get(call.name)) is None:
            return _failed(
                f"There is no tool '{call.name}'. Call one of: {nearest(call.name, lease.part.offered, 20)}."
            )
        if guesses.is_guess(call, lease.conversation, lease.part.tools, lease.task.task):
            return _failed(prompts.TOO_EARLY)
        if call.malformed is not None:
            return _failed(f"The arguments are not a JSON object: {call.malformed[:200]}\nCall again with valid JSON.")
        try:
            arguments = tool.validate(call.arguments)
        except Exception as error:
            return _failed(describe(error))
        return ExecuteTool(call, tool, arguments, lease.context(tool, call.id), not tool.definition.effects.read_only)

    def _judge(self, order: ExecuteTool) -> Verdict:
        """A built-in tool is judged on what it will act on, such as the path that it makes of a number."""
        return self._lease.cast.judge(order.tool, order.arguments if order.tool.built_in else order.call.arguments)

    def _needs_plan(self, order: ExecuteTool) -> bool:
        if not order.mutating and order.call.name not in board_tools.DELEGATING:
            return False
        lease, task = self._lease, self._lease.task
        while task.plan_approved or not lease.cast.role_for(lease.board, task).plan_approval:
            if task.parent is None:
                return False
            task = task.parent
        return True

    async def _consult(self, order: ExecuteTool) -> str | None:
        lease, call, arguments = self._lease, order.call, order.arguments
        if feedback := await hooks.consult(lease, BeforeToolCall, call.id, call=call):
            return feedback
        if call.name == "task_create":
            return await hooks.consult(lease, TaskCreated, call.id, board_tools.proposed_task(arguments))
        if call.name == "plan_submit":
            return await hooks.consult(lease, PlanSubmitted, call.id, plan=arguments["plan"])
        return None

    async def _recover(
        self, order: ExecuteTool, intent: ev.ToolCallStarted, maybe_running: bool
    ) -> ToolResult | Wait | None:
        """Settle an intent that has no result. None means that the call may run again."""
        tool, context = order.tool, order.context
        if may_rerun(intent, tool.definition):
            return None
        context.prepared = intent.prepared.data if intent.prepared else {}
        try:
            with anyio.fail_after(tool.definition.timeout):
                found = await tool.reconcile(order.arguments, context)
        except (Exception, SystemExit) as error:
            why = describe(error)
        else:
            if found is not None and found is not False:
                return take_result(found)
            if not maybe_running and context.idempotency_key not in cut_off:
                return None
            why = "it has not happened yet, but its earlier execution may still be running"
        preview = intent.prepared.preview if intent.prepared else ""
        return await self._ask(order, "in_doubt", f"it was interrupted and may have taken effect ({why})", preview)

    async def _ask(
        self, order: ExecuteTool, kind: Literal["approval", "in_doubt"], reason: str, preview: str | None = None
    ) -> Wait | ToolResult:
        lease = self._lease
        if preview is None:
            prepared = await self.prepare(order)
            due = next(state.call for state in lease.conversation.calls.values() if not state.settled)
            if isinstance(prepared, ToolResult) and due is order.call:
                return prepared  # No one is asked about a call that cannot work.
            preview = prepared.preview if isinstance(prepared, Preparation) else ""
        reason = lease.cast.redactor.text(reason)

        def ask(board: Board) -> Events:
            yield requests.ask(board, lease.task, order.call, kind, reason, preview, lease.attendant)

        [opened] = await lease.commit(ask)
        assert isinstance(opened, ev.RequestOpened)
        return Wait(request=opened.request.id)


def _failed(text: str) -> ToolResult:
    return ToolResult(status="failed", text=text)


def _denied(text: str) -> ToolResult:
    return ToolResult(status="denied", text=text)


def _refusal(result: ToolResult, interrupted: ev.ToolCallStarted | None) -> ToolResult:
    """Whatever stops a call that was interrupted, the model must not hear that it never ran."""
    if interrupted and interrupted.operations != ("read",):
        return ToolResult(status="unknown", text=f"Interrupted; it may or may not have taken effect. {result.text}")
    return result
