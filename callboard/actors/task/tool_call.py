"""The one path of every tool call, in the promised order:

    1. validation                       `check`
    2. policy                           `check`, by the rules in `core/tools/policy.py`
    3. hooks                            `check`
    4. recovery and approval            `calls.next_step`, a pure function of what the journal holds
    5. request, or budget and intent    `calls.begin`, in one transaction, after the tool's own `prepare`
    6. execution and result             the `ToolExecutor`, and then `Call._finish`

A call can leave the path in two ways:

- It must wait, as for an approval. It returns a `Wait`, and its task gives up its lease (`tasks.wait`). When
  `requests.decide` records the answer, the fold makes the task ready again, and a coordinator starts it.
- The process dies. A resume, or another worker's `Heartbeat`, takes the task back (`schedule.reap`) and starts it.

Either way the call enters again at the top, with all that the journal holds of it.
"""

import asyncio
from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import Context, copy_context
from functools import partial
from typing import Any, NamedTuple

from pydantic_core import to_jsonable_python

from callboard import threads
from callboard.actors.isolation import run_isolated
from callboard.actors.task import hooks
from callboard.actors.task.executor import Execute, ToolExecutor
from callboard.actors.task.journal import TaskJournal
from callboard.actors.task.messages import CallTools
from callboard.actors.task.setup import TaskSetup
from callboard.core.board.budget import Exceeded
from callboard.core.board.state import Board, CallState, Deciding, TaskState
from callboard.core.conversation import prompts
from callboard.core.ports.content import PAGE_BYTES
from callboard.core.ports.hooks import AfterToolCall, BeforeToolCall, HookEvent, PlanSubmitted, TaskCreated
from callboard.core.tools import board_tools, calls
from callboard.core.tools.board_tools import BoardTool, Caller
from callboard.core.tools.calls import Ask, Passed, Proceed, Reconcile, Recovery, denied, failed
from callboard.core.tools.context import ToolContext
from callboard.core.tools.contract import Tool
from callboard.core.tools.policy import Verdict, strictest
from callboard.core.tools.results import fit, take_result
from callboard.core.values import digest, plain
from callboard.errors import Deferred, StalePreparation, describe
from callboard.guards.access import Access
from callboard.messages import events as ev
from callboard.messages.chat import ToolCall, ToolResult
from callboard.messages.effects import Preparation, Reach, ToolDefinition, ToolEffectDeclaration
from callboard.messages.tasks import Wait
from callboard.text import as_text, clip, nearest

TRUNCATED = "Your reply hit the output limit, so this call did not run. Make smaller calls."
READS = ToolEffectDeclaration("read")
MOST_STALE = 100
"""How often a call is prepared again because its target changed under it."""
Blocker = Wait | Exceeded | None
"""What keeps a call from its result. None once it has one."""
CHECK_AGAIN = Wait(until=0)
"""It is over at once, so the call enters at the top again."""


class Cleared(NamedTuple):
    """A call that has passed its checks, with what it needs to run."""

    passed: Passed
    tool: Tool
    arguments: dict[str, Any]


async def check(
    setup: TaskSetup, state: CallState, tool: Tool | None, lacks_plan: bool, variables: Context | None = None
) -> tuple[Cleared | ToolResult, list[ev.HookDecided]]:
    """Validation, policy and hooks: the call if it passes them, or the result that says why not. Nothing is written."""
    call = state.call

    # 1. Validation
    if state.truncated:
        return failed(TRUNCATED), []
    if tool is None:
        return failed(f"There is no tool '{call.name}'. Call one of: {nearest(call.name, setup.offered, 20)}."), []
    if call.malformed is not None:
        return failed(f"The arguments are not a JSON object: {call.malformed[:200]}\nCall again with valid JSON."), []
    try:
        given, arguments = _validate(setup, tool, state)
        as_json = _as_json(arguments)
    except Exception as error:
        return failed(describe(error)), []

    # 2. Policy. A built-in tool may know that this call does less than the tool can, such as a command that only reads.
    has_own_reach = tool.built_in and type(tool).reach is not Tool.reach
    reach = tool.reach(arguments, setup.context(tool, call.id)) if has_own_reach else "declared"
    definition = tool.definition.model_copy(update={"effects": READS}) if reach == "read" else tool.definition
    verdict = await _judge(setup.access(tool), definition, reach, [as_json] if tool.built_in else [given, as_json])
    verdict = verdict._replace(reason=setup.team.redactor.text(verdict.reason))
    if verdict.answer == "deny":
        # A tool's own advice is about other arguments, which is no help if every call of it is denied.
        adviser = Tool if tool.built_in and call.name in setup.barred else type(tool)
        advice = await adviser.advice(tool, arguments, setup.context(tool, call.id))
        return denied(f"Denied by the policy: {verdict.reason}. {advice}"), []
    if lacks_plan and (not tool.definition.effects.read_only or (isinstance(tool, BoardTool) and tool.delegates)):
        return denied(f"Denied. {prompts.PLAN_FIRST}"), []

    # 3. Hooks. One that has passed the call is not asked again.
    shown = call.arguments if call.name == "final_answer" else setup.team.redactor.value(as_json)
    hook_events: list[ev.HookDecided] = []
    for kind, fields in _hook_points(call, shown) if setup.team.hooks else ():
        if kind.__name__ not in state.hooks_passed:
            hook_events.append(await hooks.consult(setup, kind, call.id, variables, **fields))
            if hook_events[-1].type == "hook_rejected":
                return denied(f"Rejected: {hook_events[-1].feedback}"), hook_events

    if setup.team.redactor.text(str(verdict.rules)) != str(verdict.rules):
        verdict = verdict._replace(rules=())  # They would be stored with the request.
    is_unsafe = not (definition.effects.read_only or definition.idempotent)
    source = clip(setup.team.redactor.text(await _source(setup, tool, as_json)), 300)
    passed = Passed(definition, verdict, shown, digest([call.name, shown]) if is_unsafe else "", source)
    return Cleared(passed, tool, arguments), hook_events


class CallPath:
    """What all calls of one task share. It belongs to the task's supervisor."""

    def __init__(self, setup: TaskSetup, journal: TaskJournal, executor: ToolExecutor, attendant: str | None) -> None:
        self.setup = setup
        self.journal = journal
        self.executor = executor
        self.attendant = attendant
        """This worker's id, if it has an approver to put requests to."""
        self.notes = dict(setup.view.notes)
        self.is_draining = False
        self._effects: set[asyncio.Future[None]] = set()

    @contextmanager
    def in_flight(self, tool: Tool) -> Iterator[None]:
        """Marks the time between the intent of a call that changes things and its result."""
        effect: asyncio.Future[None] = asyncio.Future()
        if not tool.definition.effects.read_only:
            self._effects.add(effect)
        try:
            yield
        finally:
            self._effects.discard(effect)
            effect.set_result(None)

    async def drain(self) -> None:
        """Start no further call, and return once the effects in flight have their results."""
        self.is_draining = True
        if self._effects:
            await asyncio.wait(self._effects)


class Call:
    """One call on its way along the path. It adds each event that its runner must hear of to `events`."""

    def __init__(self, path: CallPath, order: CallTools, state: CallState, events: list[ev.StoredEvent]) -> None:
        self._path, self._setup, self._journal = path, path.setup, path.journal
        self._order, self._state, self._events = order, state, events
        self._tool = order.tools.get(state.call.name)
        self._variables = copy_context()
        """Shared by the call's hooks and its tool."""
        self._notes: dict[str, Any] = {}
        self._shown: dict[str, Any] | None = None

    async def advance(self) -> Blocker:
        """Take the call as far as it goes."""
        state = self._state
        if state.result:  # It has run, and the hooks have yet to see its result.
            return await self._review(state.result)
        if state.wait:  # It has run, and its result comes from a task, a person or another system.
            return await self._wake(state.wait)

        # 1 to 3. Validation, policy and hooks
        cleared, hook_events = await self._check()
        if isinstance(cleared, ToolResult):
            return await self._refuse(cleared, hook_events)

        # 4. Recovery and approval
        context, recovery = self._context(cleared.tool), None
        if isinstance(step := calls.next_step(state, cleared.passed, None), Reconcile):
            recovery = await self._reconcile(cleared, context)
            step = calls.next_step(state, cleared.passed, recovery)
        if isinstance(step, Wait):  # Its request is still open.
            return step
        if isinstance(step, ToolResult):
            return await self._finish(step, has_run=step.status == "completed")

        for _ in range(MOST_STALE):
            # A person who decides about an interrupted call sees what it set out to do.
            interrupted = state.intent if isinstance(step, Ask) else None
            prepared = interrupted.prepared if interrupted else await self._prepare(cleared, context)
            if isinstance(prepared, ToolResult):  # No one is asked about a call that cannot work.
                return await self._finish(calls.result_if_stopped(state, recovery, prepared))
            if self._path.is_draining:
                await asyncio.Future()  # The lease is about to end, which cancels this.

            with self._path.in_flight(cleared.tool):
                # 5. Open its request, or check the budget and record its intent. An effect's intent is on disk first.
                begin = partial(self._begin, cleared=cleared, recovery=recovery, prepared=prepared)
                is_effect = not cleared.tool.definition.effects.read_only
                begun, events, _ = await self._journal.commit(begin, durable=is_effect)
                if not isinstance(begun, Proceed):
                    return await self._finish(begun) if isinstance(begun, ToolResult) else begun
                if isinstance(cleared.tool, BoardTool):
                    return await self._after_board_tool(events)

                # 6. Execution and result
                context.prepared, context.untrusted = prepared.data if prepared else {}, begun.untrusted
                order = Execute(cleared.tool, cleared.arguments, context, self._variables, self._order.returns)
                outcome, raised = await self._path.executor.mailbox.ask(order)
                if isinstance(outcome, Deferred):
                    return await self._defer(outcome, cleared.passed)
                if not isinstance(outcome, StalePreparation):
                    return await self._finish(outcome, has_run=True, raised=raised)
            # Its target had changed after `prepare`, so it did nothing, and the intent that it leaves is no doubt.
            recovery = Recovery(has_ended=True)
        return await self._finish(failed("Its target keeps changing, so nothing was done. Try later."))

    async def ask_early(self) -> Blocker:
        """For a call behind one that waits for a person: open the request that it will need, but do not run it."""
        cleared, hook_events = await self._check()
        if isinstance(cleared, ToolResult):
            # A hook is asked only once. Any other refusal may no longer hold when the call's turn comes.
            return await self._refuse(cleared, hook_events) if hook_events else None

        def next_step(board: Board, task: TaskState) -> calls.NextStep:
            return calls.step_on(board, task.calls[self._state.call.id], cleared.passed)

        if not isinstance(step := await self._journal.read(next_step), Ask):
            return step if isinstance(step, Wait) else None
        found = await self._prepare(cleared, self._context(cleared.tool))
        prepared = None if isinstance(found, ToolResult) else found  # The calls before it may yet make it work.

        def ask(board: Board, task: TaskState) -> Deciding[object]:
            if isinstance(next_step(board, task), Ask):
                return (yield from self._begin(board, task, cleared, None, prepared))
            return None

        asked = (await self._journal.commit(ask)).value
        return asked if isinstance(asked, Wait) else None

    async def _check(self) -> tuple[Cleared | ToolResult, list[ev.HookDecided]]:
        setup = self._setup
        lacks = any(setup.needs_plan) and await self._journal.read(lambda board, task: lacks_plan(task, setup))
        cleared, hook_events = await check(setup, self._state, self._tool, lacks, self._variables)
        if isinstance(cleared, Cleared):
            self._shown = cleared.passed.arguments
            if self._order.returns:
                cleared = cleared._replace(passed=cleared.passed._replace(returns=self._order.returns))
            if hook_events:
                await self._journal.record_soon(*hook_events)
        return cleared, hook_events

    async def _refuse(self, refusal: ToolResult, hook_events: list[ev.HookDecided]) -> Blocker:
        """A call that is in doubt still waits for a person's word."""
        step = calls.next_step(self._state, refusal, None)
        assert isinstance(step, ToolResult | Wait)
        return await self._finish(step, *hook_events) if isinstance(step, ToolResult) else step

    def _begin(
        self, board: Board, task: TaskState, cleared: Cleared, recovery: Recovery | None, prepared: Preparation | None
    ) -> Deciding[Proceed | Wait | Exceeded | ToolResult]:
        setup, call, attendant = self._setup, self._state.call, self._path.attendant
        if board.restrictions != setup.view.restrictions:
            yield ev.TaskReleased(task_id=task.id, reason="suspended", maybe_running=task.has_effect_in_flight)
            return CHECK_AGAIN  # The task starts anew, and the call is judged by the run's new rules.
        if task.calls[call.id].edited != self._state.edited:
            return CHECK_AGAIN  # Its arguments have just been edited.
        begun = yield from calls.begin(board, task, call.id, cleared.passed, recovery, prepared, attendant)
        if isinstance(begun, Proceed) and isinstance(cleared.tool, BoardTool):
            lead_reviews, has_hooks = setup.agent.plan_approval == "lead", bool(setup.team.hooks)
            caller = Caller(board, task, call, attendant, lead_reviews, setup.team.pool_mail, has_hooks)
            # What a board tool is given goes into the journal, so it gets no secret.
            arguments = cleared.tool.validate(call.arguments) if call.redacted else cleared.arguments
            yield from cleared.tool.decide(caller, arguments)
        return begun

    async def _after_board_tool(self, committed: Sequence[ev.StoredEvent]) -> Blocker:
        """A board tool has acted in the transaction of its intent, and has its result or waits for it."""
        self._events += [event for event in committed if event.task_id == self._setup.view.id]
        if isinstance(last := committed[-1], ev.ToolCallWaiting):
            return await self._wake(last.wait)
        return await self._review(last) if isinstance(last, ev.ToolCallFinished) and last.review else None

    async def _defer(self, deferred: Deferred, passed: Passed) -> Blocker:
        note = clip(self._setup.team.redactor.text(str(deferred)), PAGE_BYTES)
        defer = partial(calls.defer, call_id=self._state.call.id, passed=passed, note=note, timeout=deferred.timeout)
        return (await self._journal.commit(defer, durable=True)).value

    async def _wake(self, wait: Wait) -> Blocker:
        woken = await self._journal.read(lambda board, task: board_tools.wake_result(board, task, wait))
        if woken is None:
            return wait
        return await self._finish(
            woken[0], ev.OutputsDelivered(task_id=self._setup.view.id, tasks=woken[1]), has_run=True
        )

    async def _finish(
        self, result: ToolResult, *before: ev.StoredEvent, has_run: bool = False, raised: bool = False
    ) -> Blocker:
        redactor, call, is_step = self._setup.team.redactor, self._state.call, self._order.returns is not None
        edited = None if is_step else self._state.edited
        told = "" if edited is None else prompts.EDITED.format(arguments=as_text(edited))
        text, whole = await fit(told + redactor.text(result.text), self._journal.run.content)
        finished = ev.ToolCallFinished(
            task_id=self._setup.view.id,
            call_id=call.id,
            tool=call.name,
            status=result.status,
            text=text,
            images=result.images,
            is_json=is_step and result.is_json,
            whole=whole,
            review=has_run and bool(self._setup.team.hooks),
            raised=raised,
            notes=redactor.value(_as_json(self._notes)) if self._notes else {},
        )
        # If the process dies before this is stored, the call is recovered like any other that was interrupted.
        await self._journal.record_soon(*before, finished)
        self._events += [*before, finished]
        if finished.review:
            return await self._review(finished)
        self._path.notes.update(finished.notes)
        return None

    async def _review(self, finished: ev.ToolCallFinished) -> Blocker:
        """Hooks see a result before the runner does."""
        call = as_validated(self._setup, self._state, self._tool, self._shown)
        result = ToolResult(text=finished.text, images=finished.images, status=finished.status)
        verdict = await hooks.consult(self._setup, AfterToolCall, call.id, self._variables, call=call, result=result)
        await self._journal.record_soon(verdict)
        self._events.append(verdict)
        if verdict.type == "hook_passed":
            self._path.notes.update(finished.notes)
        return None

    async def _reconcile(self, cleared: Cleared, context: ToolContext[Any]) -> Recovery:
        tool, intent = cleared.tool, self._state.intent
        context.prepared = intent.prepared.data if intent and intent.prepared else {}
        try:
            work = partial(tool.reconcile, cleared.arguments, context)
            found = await run_isolated(work, tool.definition.timeout, self._variables)
        except Exception as error:
            return Recovery(unclear=self._setup.team.redactor.text(describe(error)) or "the tool cannot check")
        if found is None or found is False:
            return calls.NOT_HAPPENED
        return Recovery(take_result(found, self._order.returns))

    async def _prepare(self, cleared: Cleared, context: ToolContext[Any]) -> Preparation | ToolResult | None:
        tool, redactor = cleared.tool, self._setup.team.redactor
        if type(tool).prepare is Tool.prepare:
            return None
        try:
            work = partial(tool.prepare, cleared.arguments, context)
            if (found := await run_isolated(work, tool.definition.timeout, self._variables)) is None:
                return None
            preview = clip(redactor.text(found.preview), PAGE_BYTES)
            return Preparation(preview=preview, data=redactor.value(plain(found.data)))
        except Exception as error:
            return failed(describe(error))

    def _context(self, tool: Tool) -> ToolContext[Any]:
        return self._setup.context(
            tool,
            self._state.call.id,
            self._state.first_try,
            reply_id=self._order.batch_id,
            content=self._journal.run.content,
            emit=self._path.executor.emit,
            notes=ChainMap(self._notes, self._path.notes),
        )


def lacks_plan(task: TaskState, setup: TaskSetup) -> bool:
    return any(needs and not each.plan_approved for each, needs in zip(task.lineage, setup.needs_plan, strict=True))


def as_validated(
    setup: TaskSetup, state: CallState, tool: Tool | None, known: dict[str, Any] | None = None
) -> ToolCall:
    """A call that has run, with the arguments that its tool got."""
    if known is None and tool is not None:
        with suppress(Exception):
            known = setup.team.redactor.value(_as_json(_validate(setup, tool, state)[1]))
    return state.call if known is None else state.call.model_copy(update={"arguments": known})


def _validate(setup: TaskSetup, tool: Tool, state: CallState) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arguments as they were given or edited, and as the tool gets them."""
    given = setup.team.redactor.reveal(state.call, setup.view.nonce) if state.edited is None else state.edited
    arguments = tool.validate(given)
    if not state.approval or state.edited is not None:
        return given, arguments
    # A default can differ from one time to the next. The tool gets the one that its approver saw.
    today, seen = setup.team.redactor.value(_as_json(arguments)), state.approval.request.arguments
    pinned = {name: value for name, value in seen.items() if name not in given and today.get(name) != value}
    return given, tool.validate(given | pinned) if pinned else arguments


async def _judge(access: Access, definition: ToolDefinition, reach: Reach, readings: list[dict[str, Any]]) -> Verdict:
    """The arguments have to pass both as the model gave them and as the tool will get them."""
    distinct = readings[:1] if readings[0] == readings[-1] else readings

    def judge() -> Verdict:
        return strictest(access.judge(definition, arguments, reach) for arguments in distinct)

    verdict: Verdict = await threads.call(judge) if definition.effects.paths else judge()
    return verdict


async def _source(setup: TaskSetup, tool: Tool, arguments: dict[str, Any]) -> str:
    """Where the call's result comes from, if it is untrusted."""
    access, definition = setup.access(tool), tool.definition
    if definition.untrusted:
        urls = [as_text(arguments[name]) for name in definition.effects.urls if arguments.get(name)]
        return f"{definition.name} ({', '.join(urls)})" if urls else definition.name
    if access.has_untrusted_paths and (definition.effects.paths or "process" in definition.effects.operations):
        file = await threads.call(access.untrusted_file, definition, arguments)
        return f"{definition.name} ({file})" if file else ""
    return ""


def _hook_points(call: ToolCall, arguments: dict[str, Any]) -> Iterator[tuple[type[HookEvent], dict[str, Any]]]:
    yield BeforeToolCall, {"call": call.model_copy(update={"arguments": arguments})}
    if call.name == "task_create":
        yield TaskCreated, {"task": board_tools.proposed_task(arguments)}
    elif call.name == "plan_submit":
        yield PlanSubmitted, {"plan": arguments["plan"]}


def _as_json(arguments: dict[str, Any]) -> dict[str, Any]:
    as_json: dict[str, Any] = to_jsonable_python(arguments, fallback=repr, bytes_mode="base64", inf_nan_mode="strings")
    return as_json
