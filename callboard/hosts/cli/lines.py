"""Events and requests in words, for every view."""

import json
from contextlib import suppress
from typing import Any

from rich.text import Text

from callboard.api.audit import Meter
from callboard.errors import ConfigurationError
from callboard.hosts.cli.terminal import diff_text, one_line, safe
from callboard.messages.chat import Usage
from callboard.messages.events import AgentEvent
from callboard.messages.tasks import Request
from callboard.text import as_text

VERBS = {
    "approval": "wants to call",
    "in_doubt": "may already have called",
    "plan": "submits a plan with",
    "question": "asks",
    "deferred": "waits for the result of",
    "signal": "waits for the signal",
}
SIMPLE = (None, "string", "boolean")


def typed_value(text: str, request: Request | None = None) -> Any:
    """What a person means by an answer that they typed: text where text is wanted, and otherwise JSON if it is that."""
    wanted = request.json_schema.get("type") if request else None
    if wanted == "boolean":
        return {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}.get(
            text.strip().lower(), text
        )
    with suppress(ValueError):
        return text if wanted == "string" else json.loads(text)
    return text


def json_object(text: str, what: str) -> dict[str, Any]:
    if not isinstance(value := typed_value(text), dict):
        raise ConfigurationError(f'{what} must be a JSON object, like {{"name": "value"}}; got {one_line(text)}')
    return value


def line_for(event: AgentEvent, names_task: bool = False) -> Text | None:
    """One line of progress, or None for an event that a person need not see."""
    if not (found := words_for(event)):
        return None
    text, style = found
    who = f"{one_line(event.agent, 14)} {event.task_id}" if names_task else event.agent or "team"
    return Text.assemble((f"{one_line(who, 24):>10}  ", "bold cyan" if event.agent else "bold"), (text, style))


def words_for(event: AgentEvent) -> tuple[str, str] | None:
    """What happened, and its style."""
    match event.type:
        case "task_created" if event.kind == "task":
            return f"new task {one_line(event.task_id)}: {one_line(event.task.title, 80)}", ""
        case "task_started" if event.epoch == 1:
            return f"starts {one_line(event.task_id)}{' for ' + one_line(event.parent) if event.parent else ''}", "dim"
        case "task_completed":
            return f"completed {one_line(event.task_id)}", "green"
        case "task_failed" | "task_cancelled" | "task_skipped":
            return f"{event.type[5:]} {one_line(event.task_id)}: {one_line(event.error.message, 200)}", "red"
        case "task_released" if event.reason in ("lost", "crashed"):
            return f"{one_line(event.task_id)} goes on from the journal. {one_line(event.detail, 200)}", "yellow"
        case "teammate_spawned":
            return f"{one_line(event.name)} joins as {one_line(event.role)}", ""
        case "tool_call_started":
            return call_text(event.tool, event.arguments), ""
        case "tool_call_finished" if event.status != "completed":
            return f"{one_line(event.tool)} {event.status}: {one_line(event.text, 200)}", "yellow"
        case "model_call_failed" if event.retry_in is not None:
            return f"{one_line(event.error, 200)} Trying again in {event.retry_in:.1f} s.", "yellow"
        case "rate_limited":
            return f"waits {event.seconds:.0f} s for the rate limit", "dim"
        case "compacted":
            return "dropped old tool output" if event.summary is None else "summarised its conversation", "dim"
        case "hook_rejected":
            return f"{event.point} rejected: {one_line(event.feedback, 200)}", "yellow"
        case "request_opened":
            return f"asks ({event.request.id}): {call_text(event.request.tool, event.request.arguments)}", "magenta"
        case "request_decided":
            by = f" by {one_line(event.decision.by)}" if event.decision.by else ""
            return f"{event.request_id}: {event.decision.verdict}{by}", "magenta"
        case "mail_sent" if not event.task_id:
            return f"mail from {one_line(event.sender)} to {one_line(event.to)}: {one_line(event.text)}", ""
        case "worktree_conflict":
            return f"must resolve a conflict in {one_line(', '.join(event.files), 200)}", "yellow"
        case "worktree_merged" if event.branch:
            return (
                f"merged its files; its commits did not fit, and are on the branch {one_line(event.branch)}",
                "yellow",
            )
        case "worktree_merged" if event.files:
            return f"merged {one_line(', '.join(event.files), 200)}", ""
        case "handed_over":
            return f"hands over to {one_line(event.to)}", "cyan"
        case "step_started" if event.call.name in ("flow.sleep", "flow.ask"):
            return call_text(event.call.name, event.call.arguments), ""
        case "signal_sent":
            return f"signal {one_line(event.name)}: {one_line(as_text(event.value))}", "magenta"
        case "continued_as_new":
            return f"goes on as run {one_line(event.next_id)}", "cyan"
        case "custom":
            return f"{one_line(event.name)}: {one_line(as_text(event.data))}", "dim"
    return None


def call_text(tool: str, arguments: dict[str, Any], most: int = 100) -> str:
    values = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in arguments.items())
    return one_line(f"{tool}({', '.join(values)})", most)


def request_text(request: Request) -> Text:
    """All that would run: every argument in full, unless a diff shows the same better."""
    if request.kind in ("question", "signal"):
        wanted = (
            f"\n  The answer's form: {json.dumps(form)}"
            if (form := request.json_schema).get("type") not in SIMPLE
            else ""
        )
        return Text.assemble(
            (safe(f"{request.id}: {request.agent} {VERBS[request.kind]}: {request.reason}"), "bold"), safe(wanted)
        )
    parts = [
        Text(safe(f"{request.id}: {request.agent} {VERBS[request.kind]} {request.tool}: {request.reason}"), "bold")
    ]
    diff = request.preview if request.tool in ("edit", "write") else ""
    # A preview that was cut short, or that is no diff, has a line that says so.
    whole = bool(diff) and all(line[:1] in " +-@\\" for line in diff.split("\n"))
    for name, value in request.arguments.items():
        if not whole or name not in ("old", "new", "content", "edits"):
            parts.append(Text.assemble((f"  {one_line(name)}: ", "dim"), safe(as_text(value)).replace("\n", "\n    ")))
    if request.preview and request.preview not in map(as_text, request.arguments.values()):
        parts.append(diff_text(diff) if diff else Text(safe(request.preview)))
    return Text("\n").join(parts)


def rules_text(request: Request) -> str:
    """What "always" would allow."""
    return one_line(
        ", ".join(" ".join(filter(None, [rule.command or rule.tool, rule.host])) for rule in request.rules), 500
    )


def usage_text(usage: Usage) -> str:
    tokens = "unknown" if usage.turns and usage.input_tokens is None else f"{usage.total_tokens:,}"
    cost = f", ${usage.usd:.4f}" if usage.usd else ""
    return f"{count(usage.turns, 'turn')}, {count(usage.tool_calls, 'tool call')}, {tokens} tokens{cost}"


def spending(meter: Meter) -> list[tuple[str, float, float]]:
    """For each limit that is a total: its name, what is spent, and the limit."""
    limits = ((name, limit) for name, limit in meter.limits.items() if name != "tool_failures")
    return [(name, getattr(meter, name), limit) for name, limit in limits if limit is not None]


def budget_text(meter: Meter) -> str:
    return ", ".join(
        f"${spent:.4f} of ${limit:g}" if name == "usd" else f"{spent:,.0f} of {limit:,.0f} {name.replace('_', ' ')}"
        for name, spent, limit in spending(meter)
    )


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def age(seconds: float) -> str:
    unit, size = next(((u, s) for u, s in (("d", 86400), ("h", 3600), ("m", 60)) if seconds >= s), ("s", 1))
    return f"{max(0, seconds) // size:.0f}{unit}"
