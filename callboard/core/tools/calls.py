"""What becomes of a tool call. This is the rule behind the promise that no effect runs twice.

A call's *intent* is committed before its tool starts, and its *result* is recorded when the tool has ended. So a call
with an intent and no result was interrupted: its effect may have happened, in whole or in part, or not at all. That
matters if the call is *unsafe*, which means neither read-only nor idempotent.

`next_step` takes what the journal says of a call and what today's checks found, and names the one thing to do next.
It does nothing itself. The supervisor carries that out (`actors/task/tool_call.py`), and a replay compares it with the
record. The functions that take the *board*, which is a run's folded state, run inside a transaction and yield the
events to store.
"""

from collections.abc import Set
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple

from callboard.core.board import budget, requests
from callboard.core.board.budget import Exceeded
from callboard.core.board.state import Board, CallState, Deciding, TaskState
from callboard.core.tools.policy import Verdict, changes_things
from callboard.core.values import call_digest
from callboard.core.workflow.values import ValueType
from callboard.messages import events as ev
from callboard.messages.chat import ToolResult
from callboard.messages.effects import Preparation, ToolDefinition
from callboard.messages.policy import Rule
from callboard.messages.tasks import Decision, Wait


class Passed(NamedTuple):
    """The call is valid, the policy does not deny it, and no hook rejected it."""

    definition: ToolDefinition
    verdict: Verdict
    arguments: dict[str, Any]
    """As the tool will get them, in JSON and without secrets."""
    digest: str
    """Of an unsafe call, by its validated arguments, so that 5 and "5" are one call. Empty for any other."""
    source: str = ""
    """If its result will be untrusted, where that comes from."""
    returns: ValueType | None = None
    """Of a workflow's step, the type of its result."""

    @property
    def result_schema(self) -> dict[str, Any]:
        return self.returns.result_schema if self.returns else {}


Checked = Passed | ToolResult
"""A call that did not pass has the result that says why."""


class Recovery(NamedTuple):
    """What was learned about an interrupted execution."""

    result: ToolResult | None = None
    unclear: str = ""
    """Why the tool could not tell."""
    has_ended: bool = False
    """We saw it end without having done anything, so no earlier execution is still running."""


NOT_HAPPENED = Recovery()


class Proceed(NamedTuple):
    """Start the tool."""

    allowed_by: str
    untrusted: tuple[str, ...] = ()
    """The sources of the untrusted content that the run had taken in by then."""


class Ask(NamedTuple):
    kind: Literal["approval", "in_doubt"]
    reason: str


class Reconcile(NamedTuple):
    """Have the tool look at the world, to see whether its interrupted execution took effect."""


NextStep = Proceed | Ask | Reconcile | Wait | ToolResult
"""A `ToolResult` ends the call without running it."""


def next_step(
    state: CallState, checked: Checked, recovery: Recovery | None, unknown: Set[str] = frozenset()
) -> NextStep:
    """`unknown` has the digests of the run's unsafe calls that ended without anyone learning their outcome."""
    refuse = partial(result_if_stopped, state, None)

    # A person's word on a call in doubt comes first, since the effect may have happened whatever today's code says.
    ruling = state.doubt.decision if state.doubt else None
    if state.doubt and ruling is None:
        return Wait(request=state.doubt.request.id)
    if state.doubt and ruling and ruling.verdict == "settle":
        return requests.result_of(state.doubt.request, ruling)
    if ruling and ruling.verdict == "deny":
        return refuse(denied(f"It was decided not to run it again: {ruling.text or 'no reason given'}"))

    # Validation, policy and hooks. No approval overrides them.
    if isinstance(checked, ToolResult):
        return refuse(checked)
    if ruling:  # The person has said to run it again.
        return Proceed(_approved_by(ruling))

    # An interrupted call runs again unasked only if that is harmless, or if it is certain not to have happened.
    if state.intent and not _is_harmless_to_repeat(state, checked.definition):
        if recovery is None:
            return Reconcile()
        if recovery.result:
            return recovery.result
        if recovery.unclear or (state.maybe_running and not recovery.has_ended):
            why = recovery.unclear or "it has not happened yet, but its earlier execution may still be running"
            return Ask("in_doubt", f"it was interrupted and may have taken effect ({why})")
    # A new call is the same as an earlier one if its arguments are, as they were given or as they were validated.
    if unknown and not state.intent and unknown & ({call_digest(state.call), checked.digest} - {""}):
        return Ask("in_doubt", "an identical call ended with an unknown outcome")

    # Approval. A decision holds for the call that it was asked about, and for no other.
    if state.approval:
        request, _, decision = state.approval
        if decision is None:
            return Wait(request=request.id, until=request.expires_at)
        if request.digest != call_digest(state.call):
            return refuse(denied("The decision that was recorded is about another call."))
        if decision.verdict != "approve":
            by = "" if decision.expired else f" by {decision.by or 'a person'}"
            return refuse(denied(f"Denied{by}: {decision.text or 'no reason given'}"))
        return Proceed(_approved_by(decision))
    if checked.verdict.answer == "ask" and not state.intent:  # One that has started was allowed then.
        return Ask("approval", checked.verdict.reason)
    return Proceed(checked.verdict.reason)


def step_on(board: Board, state: CallState, checked: Checked) -> NextStep:
    """The next step of a call that was not interrupted, in the light of all that its run has been through."""
    return next_step(state, with_untrusted_content(board, state, checked), None, board.unknown)


def with_untrusted_content(board: Board, state: CallState, checked: Checked) -> Checked:
    """The checked call as it stands once the run's untrusted content is taken into account."""
    if isinstance(checked, ToolResult) or checked.verdict.if_untrusted == "allow" or not board.untrusted.sources:
        return checked
    verdict, untrusted = checked.verdict, board.untrusted
    # A call that only fetches sends nothing but its arguments, so it is safe if those are older than that content.
    if state.intent or (state.made_at < untrusted.since and not changes_things(checked.definition.effects)):
        return checked
    reason = f"the run has taken in untrusted content from {' and '.join(untrusted.sources)}"
    if verdict.if_untrusted == "deny":
        return denied(f"Denied by the policy: {reason}. Do not retry; say in your answer what is left to do.")
    # A rule for a whole tool would switch the guard off for it, which one key should not do.
    rules: list[Rule] = [replace(rule, when_untrusted=True) for rule in verdict.rules if rule.host or rule.command]
    reason = f"{verdict.reason}, and {reason}" if verdict.answer == "ask" else reason
    return checked._replace(verdict=Verdict("ask", reason, rules=tuple(rules)))


def begin(
    board: Board,
    task: TaskState,
    call_id: str,
    passed: Passed,
    recovery: Recovery | None,
    prepared: Preparation | None,
    attendant: str | None,
) -> Deciding[Proceed | Wait | Exceeded | ToolResult]:
    """Open the call's request, or check the budget and record its intent.

    `next_step` is asked again here, on the newest board, and only this answer is binding.
    """
    state, definition = task.calls[call_id], passed.definition
    step = next_step(state, checked := with_untrusted_content(board, state, passed), recovery, board.unknown)
    assert not isinstance(step, Reconcile)
    if isinstance(step, Ask):
        shown: dict[str, Any] = {"arguments": passed.arguments, "preview": prepared.preview if prepared else ""}
        shown["json_schema"] = definition.parameters if step.kind == "approval" else passed.result_schema
        shown["rules"] = checked.verdict.rules if step.kind == "approval" and isinstance(checked, Passed) else ()
        return (yield from requests.ask(board, task, state.call, step.kind, step.reason, attendant, None, **shown))
    if not isinstance(step, Proceed):
        return step
    is_free = state.intent is not None or definition.name == "final_answer"
    if not is_free and (exceeded := budget.check_count("tool_calls", task.meters)):
        return exceeded
    yield ev.ToolCallStarted(
        task_id=task.id,
        call_id=call_id,
        tool=definition.name,
        arguments=state.call.arguments if state.edited is None else state.edited,
        operations=definition.effects.operations,
        idempotent=definition.idempotent,
        digest=passed.digest,
        allowed_by=step.allowed_by,
        prepared=prepared,
        untrusted=passed.source,
    )
    return step._replace(untrusted=board.untrusted.sources)


def defer(
    board: Board, task: TaskState, call_id: str, passed: Passed, note: str, timeout: float | None
) -> Deciding[Wait]:
    """The tool has run, and its result will come from outside."""
    state = task.calls[call_id]
    assert state.intent is not None
    shown: dict[str, Any] = {"arguments": state.intent.arguments, "json_schema": passed.result_schema}
    wait = yield from requests.ask(board, task, state.call, "deferred", note, None, timeout, **shown)
    yield ev.ToolCallWaiting(task_id=task.id, call_id=call_id, wait=wait)
    return wait


def result_if_stopped(state: CallState, recovery: Recovery | None, result: ToolResult) -> ToolResult:
    """Whatever stops a call that was interrupted, the model must not hear that it never ran."""
    is_known_not_to_have_run = recovery is not None and not (recovery.unclear or state.maybe_running)
    if state.intent is None or state.intent.operations == ("read",) or is_known_not_to_have_run:
        return result
    return ToolResult(status="unknown", text=f"Interrupted; it may or may not have taken effect. {result.text}")


def failed(text: str) -> ToolResult:
    return ToolResult(status="failed", text=text)


def denied(text: str) -> ToolResult:
    return ToolResult(status="denied", text=text)


def _is_harmless_to_repeat(state: CallState, today: ToolDefinition) -> bool:
    """It must have been so when the call started, and be so by today's code."""
    assert state.intent is not None
    was_harmless = state.intent.operations == ("read",) or state.intent.idempotent
    return was_harmless and (today.effects.read_only or today.idempotent)


def _approved_by(decision: Decision) -> str:
    return f"approved by {decision.by or 'a person'}"
