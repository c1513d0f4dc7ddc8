"""The rule that says what becomes of a tool call, case by case."""

from dataclasses import replace

import pytest

from callboard import Decision, Rule, Task, ToolCall, ToolDefinition, ToolResult
from callboard.core.board.budget import Exceeded
from callboard.core.board.fold import fold
from callboard.core.board.state import Board, CallState, RequestState
from callboard.core.tools import calls
from callboard.core.tools.calls import NOT_HAPPENED, Ask, Passed, Proceed, Reconcile, Recovery, next_step
from callboard.core.tools.policy import Verdict
from callboard.core.values import call_digest
from callboard.core.workflow.values import ValueType
from callboard.messages import events as ev
from callboard.messages.effects import Preparation
from callboard.messages.tasks import Request, Wait

CALL = ToolCall(id="c", name="pay", arguments={"cents": "5"})
NEW = CallState(CALL, made_at=5)
ALLOW, ASK = Verdict("allow", "full mode"), Verdict("ask", "external needs approval")
FORBIDDEN, PAID = ToolResult(status="denied", text="Forbidden."), ToolResult(text="paid")
UNKNOWN = "Interrupted; it may or may not have taken effect. "


def passed(verdict=ALLOW, effects="external", name="pay", **fields):
    return Passed(ToolDefinition(name=name, effects=effects, **fields), verdict, {"cents": 5}, "by value")


def started(operation="external", idempotent=False, **fields):
    intent = ev.ToolCallStarted(
        call_id="c", tool="pay", operations=(operation,), idempotent=idempotent, arguments={"a": 1}
    )
    return NEW._replace(intent=intent, **fields)


def asked(verdict=None, about=CALL, kind="approval", **fields):
    place = {"run_id": "run", "task_id": "t", "call_id": "c", "agent": "a", "tool": "pay", "arguments": {}}
    request = Request(id="r", kind=kind, digest=call_digest(about), expires_at=99, **place)
    return RequestState(request, None, verdict and Decision(verdict=verdict, **fields))


def decide(decision, *arguments, state=NEW, limits=None, untrusted=()):
    """Make a decision about the call on a new board. Gives its outcome and its events."""
    board, events = Board("run"), []
    fold(board, ev.RunStarted(seq=1, team="t", agents=("a",), nonce="n", limits=limits or {}))
    fold(board, ev.TaskCreated(seq=2, task_id="t", task=Task(id="t", title="x", assignee="a")))
    board.untrusted.add(untrusted, 3)
    board.unknown.add("seen before")
    board.tasks["t"].calls["c"] = state
    deciding = decision(board, board.tasks["t"], "c", *arguments)
    try:
        while True:
            events.append(next(deciding))
    except StopIteration as end:
        return end.value, events


@pytest.mark.parametrize(
    ("approval", "step"),
    [
        (None, Ask("approval", "external needs approval")),
        (asked(), Wait(request="r", until=99)),
        (asked("approve"), Proceed("approved by a person")),
        (asked("approve", by="ops"), Proceed("approved by ops")),
        (asked("deny"), calls.denied("Denied by a person: no reason given")),
        (asked("deny", by="ops", text="too much"), calls.denied("Denied by ops: too much")),
        (asked("deny", expired=True, text="late"), calls.denied("Denied: late")),
        (
            asked("approve", about=ToolCall(name="pay")),
            ToolResult(status="denied", text="The decision that was recorded is about another call."),
        ),
    ],
)
def test_a_call_that_needs_approval(approval, step):
    assert next_step(NEW._replace(approval=approval), passed(ASK), None) == step


def test_no_approval_overrides_a_check():
    assert next_step(NEW._replace(approval=asked("approve")), FORBIDDEN, None) == FORBIDDEN
    assert next_step(started(doubt=asked("approve")), FORBIDDEN, None).text == f"{UNKNOWN}Forbidden."


@pytest.mark.parametrize(
    ("maybe_running", "recovery", "step"),
    [
        (False, None, Reconcile()),
        (False, Recovery(PAID), PAID),
        (False, NOT_HAPPENED, Proceed("external needs approval")),
        (True, Recovery(has_ended=True), Proceed("external needs approval")),
        (False, Recovery(unclear="no log"), Ask("in_doubt", "it was interrupted and may have taken effect (no log)")),
    ],
)
def test_an_unsafe_call_that_was_interrupted(maybe_running, recovery, step):
    assert next_step(started(maybe_running=maybe_running), passed(ASK), recovery) == step


def test_a_call_that_has_not_happened_is_in_doubt_while_its_worker_may_thaw():
    step = next_step(started(maybe_running=True), passed(), NOT_HAPPENED)
    assert step.kind == "in_doubt" and "may still be running" in step.reason


@pytest.mark.parametrize("then", ["read", "idempotent", "unsafe"])
@pytest.mark.parametrize("today", ["read", "idempotent", "unsafe"])
def test_a_call_runs_again_only_if_that_was_harmless_and_still_is(then, today):
    state = started("read" if then == "read" else "external", then == "idempotent")
    checked = passed(effects="read" if today == "read" else "external", idempotent=today == "idempotent")
    assert next_step(state, checked, None) == (Reconcile() if "unsafe" in (then, today) else Proceed("full mode"))


@pytest.mark.parametrize(
    ("ruling", "step"),
    [
        (asked(), Wait(request="r")),
        (asked("settle", text="paid"), PAID),
        (asked("approve", by="ops"), Proceed("approved by ops")),
        (
            asked("deny"),
            ToolResult(status="unknown", text=f"{UNKNOWN}It was decided not to run it again: no reason given"),
        ),
        (
            asked("deny", text="no"),
            ToolResult(status="unknown", text=f"{UNKNOWN}It was decided not to run it again: no"),
        ),
    ],
)
def test_a_persons_word_on_a_call_in_doubt(ruling, step):
    assert next_step(started(doubt=ruling), passed(), None) == step


@pytest.mark.parametrize("digest", [call_digest(CALL), "by value"])
def test_a_call_like_one_whose_outcome_is_unknown_is_in_doubt(digest):
    assert next_step(NEW, passed(), None, {digest}) == Ask(
        "in_doubt", "an identical call ended with an unknown outcome"
    )
    assert next_step(started(), passed(), NOT_HAPPENED, {digest}) == Proceed("full mode")


def test_another_call_is_not_held_up_by_an_unknown_outcome():
    assert next_step(NEW, passed()._replace(digest=""), None, {"", "another"}) == Proceed("full mode")


@pytest.mark.parametrize(
    ("state", "recovery", "status"),
    [
        (NEW, None, "failed"),
        (started("read"), None, "failed"),
        (started(), NOT_HAPPENED, "failed"),
        (started(), None, "unknown"),
        (started(), Recovery(unclear="no log"), "unknown"),
        (started(maybe_running=True), NOT_HAPPENED, "unknown"),
    ],
)
def test_a_call_that_may_have_run_is_never_said_not_to_have(state, recovery, status):
    result = calls.result_if_stopped(state, recovery, calls.failed("Stopped."))
    assert (result.status, result.text) == (status, UNKNOWN * (status == "unknown") + "Stopped.")


def test_untrusted_content_stops_what_could_act_on_it():
    board, rules = Board("run"), (Rule("pay"), Rule("pay", host="a.example"), Rule("pay", command="ls"))
    guarded = passed(ALLOW._replace(if_untrusted="ask", rules=rules))
    fetch = passed(guarded.verdict, "network")
    assert calls.step_on(board, NEW, guarded) == Proceed("full mode")

    board.untrusted.add(["a page", "a mail"], 5)
    reason = "the run has taken in untrusted content from a page and a mail"
    narrow = tuple(replace(rule, when_untrusted=True) for rule in rules[1:])
    assert calls.with_untrusted_content(board, NEW, guarded).verdict == Verdict("ask", reason, rules=narrow)
    assert calls.step_on(board, NEW, fetch) == calls.step_on(board, NEW._replace(made_at=4), guarded)
    assert calls.step_on(board, NEW, fetch) == Ask("approval", reason)
    assert calls.step_on(board, NEW, passed(ASK._replace(if_untrusted="ask"))).reason == f"{ASK.reason}, and {reason}"
    refused = calls.step_on(board, NEW, passed(ALLOW._replace(if_untrusted="deny")))
    assert refused.status == "denied" and reason in refused.text

    assert calls.step_on(board, NEW, passed()) == Proceed("full mode")
    assert calls.step_on(board, NEW._replace(made_at=4), fetch) == Proceed("full mode")
    assert calls.step_on(board, NEW, FORBIDDEN) == FORBIDDEN
    assert calls.with_untrusted_content(board, started(), guarded) == guarded
    board.unknown.add("by value")
    assert calls.step_on(board, NEW, passed()).kind == "in_doubt"


def test_the_intent_holds_all_that_recovery_needs():
    checked, prepared = passed(idempotent=True)._replace(source="a shop"), Preparation(data={"n": 1})
    step, [intent] = decide(calls.begin, checked, None, prepared, None, untrusted=["a page"])
    assert step == Proceed("full mode", ("a page",))
    assert intent == ev.ToolCallStarted(
        task_id="t",
        call_id="c",
        tool="pay",
        arguments={"cents": "5"},
        operations=("external",),
        idempotent=True,
        digest="by value",
        allowed_by="full mode",
        prepared=prepared,
        untrusted="a shop",
    )
    edited = NEW._replace(approval=asked("approve", arguments={"cents": 1}))
    assert decide(calls.begin, checked, None, None, None, state=edited)[1][0].arguments == {"cents": 1}


def test_a_request_shows_what_its_answer_must_fit():
    checked = passed(ASK._replace(rules=(Rule("pay"),)))._replace(returns=ValueType(int))
    wait, [opened] = decide(calls.begin, checked, None, Preparation(preview="5 cents"), "worker")
    request = opened.request
    assert (wait.request, opened.attendant, request.kind, request.reason) == ("r1", "worker", "approval", ASK.reason)
    assert (request.arguments, request.preview, request.rules) == ({"cents": 5}, "5 cents", (Rule("pay"),))
    assert request.json_schema == checked.definition.parameters

    request = decide(calls.begin, checked._replace(digest="seen before"), None, None, None)[1][0].request
    assert (request.kind, request.preview, request.rules) == ("in_doubt", "", ())
    assert request.json_schema == {"type": "integer"}

    wait, [opened, waiting] = decide(calls.defer, checked, "Posted.", 60, state=started())
    request = opened.request
    assert (request.kind, request.reason, request.arguments, request.expires_at) == (
        "deferred",
        "Posted.",
        {"a": 1},
        60,
    )
    assert request.json_schema == {"type": "integer"}
    assert waiting == ev.ToolCallWaiting(task_id="t", call_id="c", wait=wait) and wait.request == request.id


def test_untrusted_content_that_came_in_at_the_last_moment_still_counts():
    checked = passed(ALLOW._replace(if_untrusted="ask"))
    _, [opened] = decide(calls.begin, checked, None, None, None, untrusted=["a page"])
    assert opened.request.reason == "the run has taken in untrusted content from a page"


def test_a_spent_budget_stops_a_new_call_but_neither_a_recovery_nor_the_answer():
    spent = {"tool_calls": 0}
    assert decide(calls.begin, passed(), None, None, None, limits=spent) == (Exceeded("the run", "tool_calls", 0), [])
    assert decide(calls.begin, passed(), NOT_HAPPENED, None, None, limits=spent, state=started())[1]
    assert decide(calls.begin, passed(name="final_answer"), None, None, None, limits=spent)[1]
    assert decide(calls.begin, passed(), Recovery(PAID), None, None, limits=spent, state=started()) == (PAID, [])
