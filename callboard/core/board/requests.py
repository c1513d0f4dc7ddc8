"""Questions to a person or the lead, and their answers."""

from typing import Any, Literal

from callboard.core.board.state import Board, Events, TaskState
from callboard.core.values import call_digest
from callboard.errors import Refusal, RunConflict
from callboard.messages import events as ev
from callboard.messages.chat import ToolCall
from callboard.messages.tasks import Decision, Request


def ask(
    board: Board,
    task: TaskState,
    call: ToolCall,
    arguments: dict[str, Any],
    kind: Literal["approval", "in_doubt", "plan"],
    reason: str,
    preview: str = "",
    attendant: str | None = None,
    for_lead: bool = False,
) -> ev.RequestOpened:
    request = Request(
        id=f"r{len(board.requests) + 1}",
        kind=kind,
        run_id=board.run_id,
        task_id=task.id,
        call_id=call.id,
        agent=task.agent or "",
        tool=call.name,
        arguments=arguments,
        digest=call_digest(call),
        reason=reason,
        preview=preview,
        for_lead=for_lead,
    )
    return ev.RequestOpened(task_id=task.id, request=request, attendant=attendant)


def decide(board: Board, request_id: str, decision: Decision) -> Events:
    """Repeating a decision does nothing; contradicting it is an error."""
    if (state := board.requests.get(request_id)) is None:
        known = ", ".join(list(board.open_requests)[:20]) or "none"
        raise Refusal(f"Run '{board.run_id}' has no request '{request_id}'. Those that wait: {known}.")
    request, earlier = state.request, state.decision
    if earlier:
        if earlier.verdict == decision.verdict and (decision.verdict != "settle" or earlier.text == decision.text):
            return
        by = f" by {earlier.by}" if earlier.by else ""
        raise RunConflict(f"Request '{request_id}' was already decided{by}: {earlier.verdict}. That is final.")
    if request_id not in board.open_requests:
        raise RunConflict(f"Request '{request_id}' no longer waits: its call was cancelled or refused.")
    if decision.verdict == "settle" and request.kind != "in_doubt":
        raise Refusal(f"Request '{request_id}' is not in doubt, so it cannot be settled. Approve or deny it.")
    yield ev.RequestDecided(task_id=request.task_id, request_id=request_id, decision=decision)
    if request.kind == "plan":
        approved = decision.verdict == "approve"
        yield ev.PlanDecided(
            type="plan_approved" if approved else "plan_rejected", task_id=request.task_id, text=decision.text
        )
