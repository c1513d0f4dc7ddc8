"""A run's requests as AG-UI interrupts, and their answers as decisions."""

from datetime import UTC, datetime
from typing import Any

from ag_ui import core as ui

from callboard import Refusal, Request
from callboard.hosts.server.bodies import NewDecision

REASONS = {"approval": "tool_call", "plan": "confirmation", "question": "input_required"}
TAKES_A_VALUE = ("question", "deferred", "signal")


def as_interrupt(request: Request, is_call_shown: bool) -> ui.Interrupt:
    expires = request.expires_at and datetime.fromtimestamp(min(request.expires_at, 2**37), UTC).isoformat()
    return ui.Interrupt(
        id=request.id,
        reason=REASONS.get(request.kind, f"callboard:{request.kind}"),
        message=request.reason,
        tool_call_id=request.call_id if is_call_shown else None,
        response_schema=request.json_schema if request.kind in TAKES_A_VALUE else _verdict_schema(request),
        expires_at=expires or None,
        metadata={
            "callboard": request.model_dump(mode="json", include={"kind", "agent", "tool", "arguments", "preview"})
        },
    )


def as_decision(request: Request, entry: ui.ResumeEntry) -> NewDecision:
    """Abandoning a request denies it, so a call in doubt does not run again."""
    payload = entry.payload
    if entry.status == "cancelled":
        return NewDecision(decision="deny", reason="the user left it unanswered")
    if request.kind in TAKES_A_VALUE:
        return NewDecision(decision="answer", value=payload)
    fields = _verdict_schema(request)["properties"]
    match {"approved": payload} if isinstance(payload, bool) else payload:
        case dict() as given if given.keys() - fields.keys():
            pass  # An edit under another name must not be taken for a plain approval.
        case {"result": result, **rest} if not rest:
            return NewDecision(decision="settle", value=result)
        case {"approved": bool() as approved, **rest} if "result" not in rest:
            edited, reason = rest.get("editedArgs"), rest.get("reason")
            if isinstance(edited, dict | None) and isinstance(reason, str | None):
                decision = NewDecision(decision="approve", arguments=edited, reason=reason)
                return decision if approved else NewDecision(decision="deny", reason=reason)
    raise Refusal(
        f"The payload for '{request.id}' is an object such as {{\"approved\": true}}. It may hold: {', '.join(fields)}."
    )


def _verdict_schema(request: Request) -> dict[str, Any]:
    fields: dict[str, Any] = {"approved": {"type": "boolean"}, "reason": {"type": "string"}}
    if request.kind == "in_doubt":
        fields["approved"]["description"] = "True runs the call again."
        fields["result"] = {"description": "Give this alone to say that the call did take effect."}
        return {"type": "object", "properties": fields}
    if request.kind == "approval":
        fields["editedArgs"] = {"type": "object"}
    return {"type": "object", "properties": fields, "required": ["approved"]}
