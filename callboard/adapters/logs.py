"""A run's events as structlog entries."""

from typing import Any

from callboard.messages.events import AgentEvent

MILESTONES = frozenset(
    {
        *("run_started", "run_resumed", "run_continued", "run_suspended", "run_stopped"),
        *("task_created", "task_started", "task_completed", "task_cancelled", "task_skipped", "teammate_spawned"),
        *("model_replied", "compacted", "tool_call_started", "tool_call_finished"),
        *("request_opened", "request_decided", "mail_sent", "custom"),
        *("handed_over", "step_started", "signal_sent", "continued_as_new"),
    }
)
FACTS = frozenset(
    {
        *("team", "driver", "worker", "epoch", "kind", "status", "reason", "detail", "error", "parent"),
        *("model", "usage", "retry_in", "seconds", "tool", "operations", "allowed_by", "point"),
        *("request_id", "sender", "to", "name", "workflow", "branch", "next_id"),
    }
)
"""The fields that are no prompt, reply, argument or result."""
BOUND = {"type", "run_id", "task_id", "agent", "call_id", "seq", "time"}


class EventLogger:
    """An observer that logs each stored event with `run`, `task`, `agent` and `call` bound.

    Args:
        logger: a structlog logger. By default the one named "callboard", as the program has configured it.
        content: also log prompts, replies, arguments and results.
    """

    def __init__(self, logger: Any = None, *, content: bool = False) -> None:
        import structlog

        self._logger = structlog.get_logger("callboard") if logger is None else logger
        self._content = content
        self.is_default = logger is None

    def __call__(self, event: AgentEvent) -> None:
        if event.type in ("text_delta", "thinking_delta", "delta_reset", "lagged"):
            return
        chosen = type(event).model_fields.keys() - BOUND - {"images"}
        fields = event.model_dump(mode="json", include=chosen if self._content else chosen & FACTS, exclude_none=True)
        call = getattr(event, "call_id", "")
        if event.type == "request_opened":
            call = event.request.call_id
            fields |= {"request_id": event.request.id, "kind": event.request.kind, "tool": event.request.tool}
        elif event.type == "step_started":
            call, fields["step"] = event.call.id, event.call.name
        elif event.type == "request_decided":
            fields |= {"verdict": event.decision.verdict, "by": event.decision.by}
        elif event.type == "tool_call_finished" and event.status != "completed":
            fields["error"] = event.text.partition("\n")[0][:300]  # Later lines may quote a file.
        elif event.type == "budget_exceeded":
            fields["message"] = event.message
        place = {"run": event.run_id, "task": event.task_id, "agent": event.agent, "call": call}
        logger = self._logger.bind(**{name: value for name, value in place.items() if value})
        fields = {name: value for name, value in fields.items() if value != ""}
        getattr(logger, _level(event))(event.type, seq=event.seq, time=event.time, **fields)


def _level(event: AgentEvent) -> str:
    match event.type:
        case "task_failed":
            return "error"
        case "run_stopped" if event.status == "failed":
            return "error"
        case "model_call_failed" | "hook_rejected" | "budget_exceeded":
            return "warning"
        case "tool_call_finished" if event.status != "completed":
            return "warning"
        case "task_released" if event.reason in ("lost", "crashed"):
            return "warning"
    return "info" if event.type in MILESTONES else "debug"
