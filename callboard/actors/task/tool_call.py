"""The one path of every tool call, in the promised order:

    validation, policy, hooks      `check`
    recovery, approval             `calls.next_step`, a pure function of what the journal holds
    budget, intent                 `calls.begin`, in one transaction
    execution, result              `CallPath.advance`

A call can leave the path at any point, because it must wait or because the process dies. It then enters again at the
top, with all that the journal holds of it. So a resume needs no code of its own.
"""

import asyncio
from collections import ChainMap
from contextvars import Context, copy_context
from functools import partial
from typing import Any, NamedTuple

import anyio
from pydantic_core import to_jsonable_python

from callboard import threads
from callboard.actors.isolation import run_isolated
from callboard.actors.task import hooks
from callboard.actors.task.executor import Execute, ToolExecutor
from callboard.actors.task.journal import TaskJournal
from callboard.actors.task.setup import TaskSetup
from callboard.core.board.budget import Exceeded
from callboard.core.board.state import Board, CallState, Deciding, TaskState
from callboard.core.conversation import prompts
from callboard.core.ports.content import PAGE_BYTES
from callboard.core.ports.hooks import AfterToolCall, BeforeToolCall, HookEvent, PlanSubmitted, TaskCreated
from callboard.core.tools import board_tools, calls
from callboard.core.tools.board_tools import BoardTool, Caller
from callboard.core.tools.calls import Ask, Passed, Reconcile, Recovery, Run, denied, failed
from callboard.core.tools.context import ToolContext
from callboard.core.tools.contract import Tool
from callboard.core.tools.policy import Verdict, strictest
from callboard.core.tools.results import fit, take_result
from callboard.core.values import digest, plain
from callboard.errors import describe
from callboard.messages import events as ev
from callboard.messages.chat import ToolCall, ToolResult
from callboard.messages.effects import Preparation
from callboard.messages.tasks import Wait
from callboard.text import clip, nearest

TRUNCATED = "Your reply hit the output limit, so this call did not run. Make smaller calls."
MOST_STALE = 100
"""How often a call is prepared again because its target changed under it."""
Blocker = Wait | Exceeded | None
"""What keeps a call from its result. None once it has one."""


class Cleared(NamedTuple):
    """A call that has passed its checks, with what it needs to run."""

    passed: Passed
    tool: Tool
    arguments: dict[str, Any]


async def check(
    setup: TaskSetup, state: CallState, lacks_plan: bool, variables: Context | None = None
) -> tuple[Cleared | ToolResult, list[ev.HookDecided]]:
    """Validation, policy and hooks: the call if it passes them, or the result that says why not. Nothing is written."""
    call = state.call

    # 1. Validation
    if state.truncated:
        return failed(TRUNCATED), []
    if (tool := setup.tools.get(call.name)) is None:
        return failed(f"There is no tool '{call.name}'. Call one of: {nearest(call.name, setup.offered, 20)}."), []
    if call.malformed is not None:
        return failed(f"The arguments are not a JSON object: {call.malformed[:200]}\nCall again with valid JSON."), []
    try:
        given = setup.team.redactor.reveal(call, setup.view.nonce)
        arguments = _validate(setup, tool, given, state)
        as_json = _as_json(arguments)
    except Exception as error:
        return failed(describe(error)), []

    # 2. Policy
    verdict = await _judge(setup, tool, [as_json] if tool.built_in else [given, as_json])
    if verdict.answer == "deny":
        adviser = Tool if tool.built_in and call.name in setup.barred else type(tool)
        advice = await adviser.advice(tool, arguments, setup.context(tool, call.id))
        return denied(f"Denied by the policy: {verdict.reason}. {advice}"), []
    if lacks_plan and (not tool.definition.effects.read_only or call.name in board_tools.DELEGATING):
        return denied(f"Denied. {prompts.PLAN_FIRST}"), []

    # 3. Hooks. One that has passed the call is not asked again.
    shown = call.arguments if call.name == "final_answer" else setup.team.redactor.value(as_json)
    verdicts: list[ev.HookDecided] = []
    for kind, fields in _hook_points(call, shown) if setup.team.hooks else ():
        if kind.__name__ not in state.hooks_passed:
            verdicts.append(await hooks.consult(setup, kind, call.id, variables, **fields))
            if verdicts[-1].type == "hook_rejected":
                return denied(f"Rejected: {verdicts[-1].feedback}"), verdicts

    is_unsafe = not (tool.definition.effects.read_only or tool.definition.idempotent)
    passed = Passed(tool.definition, verdict, shown, digest([call.name, shown]) if is_unsafe else "")
    return Cleared(passed, tool, arguments), verdicts


class CallPath:
    """Takes one task's calls along the path. It belongs to the task's supervisor."""

    def __init__(self, setup: TaskSetup, journal: TaskJournal, executor: ToolExecutor, attendant: str | None) -> None:
        self._setup = setup
        self._journal = journal
        self._executor = executor
        self._attendant = attendant
        self._notes = dict(setup.view.notes)
        self._effects: set[asyncio.Future[None]] = set()
        """One for each call that changes things and is between its intent and its result."""
        self._is_draining = False

    async def advance(
        self, state: CallState, batch_id: str, events: list[ev.StoredEvent], is_due: bool = True
    ) -> Blocker:
        """Take a call as far as it goes, and add its events to `events`. Returns what holds it up, if anything.

        For a call that is not due yet, only open the request that it will need.
        """
        call, variables = state.call, copy_context()
        if state.result:
            return await self._review(as_validated(self._setup, state), state.result, events, variables)
        if state.wait:
            return await self._wake(state, state.wait, events)

        # 1 to 3. Validation, policy and hooks
        cleared, verdicts = await check(self._setup, state, await self._lacks_plan(), variables)
        if isinstance(cleared, ToolResult):
            step = calls.next_step(state, cleared, None)
            if isinstance(step, Wait) or not (is_due or verdicts):
                return step if isinstance(step, Wait) else None
            assert isinstance(step, ToolResult)
            return await self._finish(state, step, events, before=verdicts)
        if verdicts:
            await self._journal.note(*verdicts)
        tool, arguments, notes = cleared.tool, cleared.arguments, dict[str, Any]()
        extras = {
            "content": self._journal.run.content,
            "emit": self._executor.emit,
            "notes": ChainMap(notes, self._notes),
        }
        context = self._setup.context(tool, call.id, reply_id=batch_id, **extras)

        # 4. Recovery and approval
        recovery = None
        if isinstance(step := calls.next_step(state, cleared.passed, None), Reconcile):
            recovery = await self._reconcile(state, cleared, context, variables)
            step = calls.next_step(state, cleared.passed, recovery)
        if isinstance(step, Wait) or not (is_due or isinstance(step, Ask)):
            return step if isinstance(step, Wait) else None
        if isinstance(step, ToolResult):
            return await self._finish(state, step, events, notes, ran=step.status == "completed")

        for _ in range(MOST_STALE):
            was_interrupted = isinstance(step, Ask) and state.intent is not None
            prepared = (
                state.intent.prepared
                if state.intent and was_interrupted
                else await self._prepare(cleared, context, variables)
            )
            if isinstance(prepared, ToolResult):
                if is_due:  # No one is asked about a call that cannot work.
                    return await self._finish(state, calls.not_run(state, recovery, prepared), events)
                prepared = None  # The calls before it may yet make it work.
            if self._is_draining:
                await anyio.sleep_forever()

            effect = self._count_effect(tool)
            try:
                # 5. Budget and intent. The intent of an effect is on disk before the tool starts.
                decide = partial(self._begin, call=call, cleared=cleared, recovery=recovery, prepared=prepared)
                begun, begin_events, _ = await self._journal.commit(
                    decide, durable=not tool.definition.effects.read_only
                )
                if isinstance(begun, ToolResult):
                    return await self._finish(state, begun, events)
                if not isinstance(begun, Run):
                    return begun
                if isinstance(tool, BoardTool):
                    return await self._after_board_tool(state, begin_events, events)

                # 6. Execution and result
                context.prepared = prepared.data if prepared else {}
                result, raised = await self._executor.mailbox.ask(Execute(tool, arguments, context, variables))
                if result:
                    return await self._finish(
                        state, result, events, notes, ran=True, raised=raised, shown=cleared.passed.arguments
                    )
            finally:
                self._effects.discard(effect)
                effect.set_result(None)
            recovery = Recovery(has_ended=True)
        return await self._finish(state, failed("Its target keeps changing, so nothing was done. Try later."), events)

    async def drain(self) -> None:
        """Start no further call, and return once the effects in flight have their results."""
        self._is_draining = True
        if self._effects:
            await asyncio.wait(self._effects)

    def _begin(
        self,
        board: Board,
        task: TaskState,
        call: ToolCall,
        cleared: Cleared,
        recovery: Recovery | None,
        prepared: Preparation | None,
    ) -> Deciding[Run | Wait | Exceeded | ToolResult]:
        setup = self._setup
        if board.restrictions != setup.view.restrictions:
            return Wait(until=board.now)  # The task starts anew, and the call is judged by the run's new rules.
        begun = yield from calls.begin(board, task, call.id, cleared.passed, recovery, prepared, self._attendant)
        if isinstance(begun, Run) and isinstance(cleared.tool, BoardTool):
            lead_reviews, has_hooks = setup.agent.plan_approval == "lead", bool(setup.team.hooks)
            caller = Caller(board, task, call, self._attendant, lead_reviews, setup.team.pool_mail, has_hooks)
            # What a board tool is given goes into the journal, so it gets no secret.
            arguments = cleared.tool.validate(call.arguments) if call.redacted else cleared.arguments
            yield from cleared.tool.decide(caller, arguments)
        return begun

    async def _after_board_tool(self, state: CallState, committed: Any, events: list[ev.StoredEvent]) -> Blocker:
        """A board tool has acted in the transaction of its intent, and has its result or waits for it."""
        events += [event for event in committed if event.task_id == self._setup.view.id]
        last = committed[-1]
        if isinstance(last, ev.ToolCallWaiting):
            return await self._wake(state, last.wait, events)
        return await self._review(as_validated(self._setup, state), last, events) if last.review else None

    async def _wake(self, state: CallState, wait: Wait, events: list[ev.StoredEvent]) -> Blocker:
        woken = await self._journal.read(
            lambda board, task: board_tools.wake_result(board, task, wait) if board.is_met(wait, task) else None
        )
        if woken is None:
            return wait
        delivered = ev.OutputsDelivered(task_id=self._setup.view.id, tasks=woken[1])
        return await self._finish(state, woken[0], events, before=[delivered], ran=True)

    async def _finish(
        self,
        state: CallState,
        result: ToolResult,
        events: list[ev.StoredEvent],
        notes: dict[str, Any] | None = None,
        *,
        before: Any = (),
        ran: bool = False,
        raised: bool = False,
        shown: dict[str, Any] | None = None,
    ) -> Blocker:
        redactor, call = self._setup.team.redactor, state.call
        finished = ev.ToolCallFinished(
            task_id=self._setup.view.id,
            call_id=call.id,
            tool=call.name,
            status=result.status,
            text=await fit(redactor.text(result.text), self._journal.run.content),
            images=result.images,
            review=ran and bool(self._setup.team.hooks),
            raised=raised,
            notes=redactor.value(_as_json(notes)) if notes else {},
        )
        await self._journal.note(*before, finished)
        events += [*before, finished]
        if finished.review:
            await self._review(
                call if shown is None else call.model_copy(update={"arguments": shown}), finished, events
            )
        else:
            self._notes.update(finished.notes)
        return None

    async def _review(
        self,
        call: ToolCall,
        finished: ev.ToolCallFinished,
        events: list[ev.StoredEvent],
        variables: Context | None = None,
    ) -> Blocker:
        """Hooks see a result before the runner does."""
        result = ToolResult(text=finished.text, images=finished.images, status=finished.status)
        verdict = await hooks.consult(self._setup, AfterToolCall, call.id, variables, call=call, result=result)
        await self._journal.note(verdict)
        events.append(verdict)
        if verdict.type == "hook_passed":
            self._notes.update(finished.notes)
        return None

    async def _reconcile(
        self, state: CallState, cleared: Cleared, context: ToolContext[Any], variables: Context
    ) -> Recovery:
        tool = cleared.tool
        context.prepared = state.intent.prepared.data if state.intent and state.intent.prepared else {}
        try:
            found = await run_isolated(
                partial(tool.reconcile, cleared.arguments, context), tool.definition.timeout, variables
            )
        except Exception as error:
            return Recovery(unclear=self._setup.team.redactor.text(describe(error)) or "the tool cannot check")
        return Recovery() if found is None or found is False else Recovery(result=take_result(found))

    async def _prepare(
        self, cleared: Cleared, context: ToolContext[Any], variables: Context
    ) -> Preparation | ToolResult | None:
        tool, redactor = cleared.tool, self._setup.team.redactor
        if type(tool).prepare is Tool.prepare:
            return None
        try:
            found = await run_isolated(
                partial(tool.prepare, cleared.arguments, context), tool.definition.timeout, variables
            )
            return found and Preparation(
                preview=clip(redactor.text(found.preview), PAGE_BYTES), data=redactor.value(plain(found.data))
            )
        except Exception as error:
            return failed(describe(error))

    async def _lacks_plan(self) -> bool:
        needs = self._setup.needs_plan
        return any(needs) and await self._journal.read(lambda board, task: lacks_plan(task, self._setup))

    def _count_effect(self, tool: Tool) -> asyncio.Future[None]:
        effect: asyncio.Future[None] = asyncio.Future()
        if not tool.definition.effects.read_only:
            self._effects.add(effect)
        return effect


def lacks_plan(task: TaskState, setup: TaskSetup) -> bool:
    return any(needs and not each.plan_approved for each, needs in zip(task.lineage, setup.needs_plan, strict=True))


def as_validated(setup: TaskSetup, state: CallState) -> ToolCall:
    """A call that has run, with the arguments that its tool got."""
    call, redactor = state.call, setup.team.redactor
    try:
        arguments = _validate(setup, setup.tools[call.name], redactor.reveal(call, setup.view.nonce), state)
    except Exception:
        return call
    return call.model_copy(update={"arguments": redactor.value(_as_json(arguments))})


def _validate(setup: TaskSetup, tool: Tool, given: dict[str, Any], state: CallState) -> dict[str, Any]:
    """A default can differ from one time to the next. The tool gets the one that its approver saw."""
    arguments = tool.validate(given)
    if not state.approval:
        return arguments
    today, seen = setup.team.redactor.value(_as_json(arguments)), state.approval.request.arguments
    pinned = {name: value for name, value in seen.items() if name not in given and today.get(name) != value}
    return tool.validate(given | pinned) if pinned else arguments


async def _judge(setup: TaskSetup, tool: Tool, readings: list[dict[str, Any]]) -> Verdict:
    """The arguments have to pass both as the model gave them and as the tool will get them."""
    access, definition = setup.access(tool), tool.definition
    distinct = readings[:1] if readings[0] == readings[-1] else readings

    def judge() -> Verdict:
        return strictest(access.judge(definition, arguments) for arguments in distinct)

    verdict: Verdict = await threads.call(judge) if definition.effects.paths else judge()
    return verdict._replace(reason=setup.team.redactor.text(verdict.reason))


def _hook_points(call: ToolCall, arguments: dict[str, Any]) -> list[tuple[type[HookEvent], dict[str, Any]]]:
    points: list[tuple[type[HookEvent], dict[str, Any]]] = [
        (BeforeToolCall, {"call": call.model_copy(update={"arguments": arguments})})
    ]
    if call.name == "task_create":
        points.append((TaskCreated, {"task": board_tools.proposed_task(arguments)}))
    elif call.name == "plan_submit":
        points.append((PlanSubmitted, {"plan": arguments["plan"]}))
    return points


def _as_json(arguments: dict[str, Any]) -> dict[str, Any]:
    as_json: dict[str, Any] = to_jsonable_python(arguments, fallback=repr, bytes_mode="base64", inf_nan_mode="strings")
    return as_json
