"""What a run asks of a person, the lead or an outside system, and the answers."""

from collections.abc import Mapping
from typing import Any

from callboard.core.board.state import Board, Deciding, Events, TaskState
from callboard.core.tools.arguments import clarified
from callboard.core.values import call_digest
from callboard.errors import Refusal, RunConflict
from callboard.messages import events as ev
from callboard.messages.chat import ToolCall, ToolResult
from callboard.messages.tasks import Decision, Request, RequestKind, Wait
from callboard.text import as_text

VERDICTS: Mapping[RequestKind, tuple[str, ...]] = {
    "approval": ("approve", "deny"),
    "plan": ("approve", "deny"),
    "in_doubt": ("approve", "deny", "settle"),
    "question": ("answer", "deny"),
    "deferred": ("answer", "deny"),
    "signal": ("answer", "deny"),
}
FOR_PEOPLE = ("approval", "plan", "in_doubt", "question")
"""These go to a team's approver. The others wait for a program."""
MAY_LAPSE = ("approval", "plan", "question")
"""A policy's `expire_after` and a superseding message end these. Only a decision ends a doubt about an effect."""


def ask(
    board: Board,
    task: TaskState,
    call: ToolCall,
    kind: RequestKind,
    reason: str,
    attendant: str | None = None,
    timeout: float | None = None,
    **fields: Any,
) -> Deciding[Wait]:
    """Open a request about a call, and return what its task has to wait for.

    `attendant` is the id of the worker that will put it to its approver, if it has one.
    """
    if timeout is None and kind in MAY_LAPSE:
        timeout = min((each.expire_after for each in board.restrictions.policies if each.expire_after), default=None)
    fields.setdefault("arguments", call.arguments)
    request = Request(
        id=f"r{len(board.requests) + 1}",
        kind=kind,
        run_id=board.run_id,
        task_id=task.id,
        call_id=call.id,
        agent=task.agent or "",
        tool=call.name,
        digest=call_digest(call),
        reason=reason,
        expires_at=None if timeout is None else board.now + timeout,
        metadata=board.start.metadata,
        **fields,
    )
    yield ev.RequestOpened(task_id=task.id, request=request, attendant=attendant if kind in FOR_PEOPLE else None)
    return Wait(request=request.id, until=request.expires_at, seconds=timeout)


def decide(board: Board, request_id: str, decision: Decision) -> Events:
    """Repeating a decision does nothing; contradicting it is an error. A call's id stands for its latest request."""
    by_call = (state for state in reversed(board.requests.values()) if state.request.call_id == request_id)
    if (state := board.requests.get(request_id) or next(by_call, None)) is None:
        known = ", ".join(list(board.open_requests)[:20]) or "none"
        raise Refusal(f"Run '{board.run_id}' has no request '{request_id}'. Those that wait: {known}.")
    request, earlier = state.request, state.decision
    decision = _checked(board, request, decision)
    if earlier and _substance(earlier) == _substance(decision):
        return
    if earlier and not earlier.expired:
        by = f" by {earlier.by}" if earlier.by else ""
        raise RunConflict(f"Request '{request.id}' was already decided{by}: {earlier.verdict}. That is final.")
    if earlier or (request.expires_at is not None and request.expires_at < board.now):
        raise RunConflict(f"Request '{request.id}' has expired.")
    if request.id not in board.open_requests:
        raise RunConflict(f"Request '{request.id}' no longer waits: its call has ended.")
    yield from _record(request, decision)
    if decision.always:
        granted = tuple(dict.fromkeys([*board.restrictions.granted, *request.rules]))
        yield ev.RestrictionsChanged(restrictions=board.restrictions.model_copy(update={"granted": granted}))


def objection(board: Board, request_id: str, decision: Decision | None) -> str | None:
    """Why an answer, a result or an edit would be refused."""
    try:
        if decision and (decision.verdict in ("answer", "settle") or decision.arguments is not None or decision.always):
            _checked(board, board.requests[request_id].request, decision)
    except Refusal as refusal:
        return str(refusal)
    return None


def expire(board: Board) -> Events:
    """A signal's deadline is not settled here, but by the step that waits, which takes a signal that came in time."""
    for request in [state.request for state in board.open_requests.values()]:
        if request.expires_at is not None and request.expires_at <= board.now and request.kind != "signal":
            yield from _record(request, Decision(verdict="deny", text="no one answered in time", expired=True))


def withdraw(board: Board, by: str) -> Events:
    for request in [state.request for state in board.open_requests.values() if state.request.kind in MAY_LAPSE]:
        yield from _record(request, Decision(verdict="deny", text="withdrawn by a new message", by=by))


def result_of(request: Request, decision: Decision) -> ToolResult:
    """Of a call that waited for this decision."""
    why = decision.text or "no reason given"
    if decision.verdict in ("answer", "settle"):
        value = decision.text if decision.verdict == "settle" and decision.value is None else decision.value
        return ToolResult(text=as_text(value), is_json=not isinstance(value, str))
    if request.kind == "plan" and decision.verdict == "approve":
        return ToolResult(text=f"Your plan is approved. Carry it out. {decision.text}".strip())
    if request.kind == "plan":
        return ToolResult(text=f"Your plan was rejected: {why}", status="failed")
    if request.kind == "deferred" and decision.expired:
        return ToolResult(text="No result came in time. The call may or may not have taken effect.", status="unknown")
    if request.kind == "deferred":
        return ToolResult(text=f"The call was started, but it failed: {why}", status="failed")
    return ToolResult(text=f"There is no answer: {why}", status="timed_out" if decision.expired else "denied")


def _record(request: Request, decision: Decision) -> Events:
    yield ev.RequestDecided(task_id=request.task_id, request_id=request.id, decision=decision)
    if request.kind == "plan":
        approved = decision.verdict == "approve"
        yield ev.PlanDecided(
            type="plan_approved" if approved else "plan_rejected", task_id=request.task_id, text=decision.text
        )


def _checked(board: Board, request: Request, decision: Decision) -> Decision:
    """The decision as it is stored, with an answer or edited arguments that fit the request's schema."""
    if decision.verdict not in (allowed := VERDICTS[request.kind]):
        kind = "not in doubt" if decision.verdict == "settle" else f"of the kind '{request.kind}'"
        raise Refusal(f"Request '{request.id}' is {kind}, so it takes {' or '.join(allowed)}, not {decision.verdict}.")
    if decision.always and not (decision.verdict == "approve" and request.rules and decision.arguments is None):
        raise Refusal(f"No rule could stand in for this decision on '{request.id}'. Decide it without `always`.")
    if decision.verdict == "answer":
        return decision.model_copy(update={"value": _fitted(decision.value, request.json_schema, "The answer")})
    if decision.verdict == "settle" and request.json_schema:
        given = decision.text if decision.value is None else decision.value
        result = _fitted(given, request.json_schema, f"The workflow uses the result of '{request.tool}', and this one")
        return decision.model_copy(update={"value": result, "text": as_text(result)})
    if decision.arguments is None:
        return decision
    state = board.tasks[request.task_id].calls.get(request.call_id)
    if (request.kind, decision.verdict) != ("approval", "approve") or (state and state.call.redacted):
        raise Refusal("Only the arguments of a call that is approved can be edited, and only if they hold no secret.")
    # A partial edit of an amount must not reset the currency beside it to its default.
    is_partial = any(name not in decision.arguments for name in request.json_schema.get("required", ()))
    arguments = request.arguments | decision.arguments if is_partial else decision.arguments
    return decision.model_copy(update={"arguments": _fitted(arguments, request.json_schema, "The edit")})


def _fitted(value: Any, schema: dict[str, Any], what: str) -> Any:
    from jsonschema import Draft202012Validator, exceptions, validators
    from referencing import Registry

    kind = validators.validator_for(schema, Draft202012Validator)
    validator = kind(schema, registry=Registry(), format_checker=kind.FORMAT_CHECKER)
    value = value if validator.is_valid(value) else clarified(value, schema)
    if problem := exceptions.best_match(validator.iter_errors(value)):
        place = ".".join(map(str, problem.absolute_path))
        fields = ", ".join(schema.get("required", ())) if problem.validator == "type" and not place else ""
        raise Refusal(
            f"{what} does not fit{place and f' at {place}'}: {problem.message[:300]}."
            f"{fields and f' Give a JSON object with {fields}.'} Nothing was recorded."
        )
    return value


def _substance(decision: Decision) -> object:
    return decision.verdict, decision.value, decision.arguments, decision.verdict == "settle" and decision.text
