"""A run's events as OpenTelemetry spans and metrics, by the GenAI conventions."""

import hashlib
import json
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from callboard.errors import MissingExtra
from callboard.messages import events as ev
from callboard.messages.chat import ChatMessage, Usage

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import Span, TracerProvider

MOST_RUNS = 10_000
"""A process may never see the end of a run that it submitted, so the oldest are forgotten."""
SECONDS = [0.01 * 2**n for n in range(14)]
TOKENS = [float(4**n) for n in range(14)]


@dataclass
class _Open:
    span: "Span"
    began: float
    labels: dict[str, str]
    """The attributes that its metrics carry."""


@dataclass
class _Run:
    start: ev.RunStarted | ev.RunResumed | None = None
    """None in a worker, which sees only its own share of the run."""
    root: _Open | None = None
    tasks: dict[str, _Open] = field(default_factory=dict)
    steps: dict[str, dict[str, _Open]] = field(default_factory=dict)
    """By task, its tool calls by id and its model call under ""."""
    inputs: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    """By task, the messages that its model has yet to see."""


class EventTracer:
    """An observer that makes a span of each run, task, model call and tool call. It exports nothing itself.

    Args:
        tracer_provider, meter_provider: by default the global ones.
        content: also record prompts, replies, arguments, results and the text of errors.
    """

    def __init__(
        self,
        tracer_provider: "TracerProvider | None" = None,
        meter_provider: "MeterProvider | None" = None,
        *,
        content: bool = False,
    ) -> None:
        try:
            from opentelemetry import metrics, trace
        except ImportError:
            raise MissingExtra("Tracing", "otel") from None
        self._tracer = trace.get_tracer("callboard", tracer_provider=tracer_provider)
        histogram = metrics.get_meter("callboard", meter_provider=meter_provider).create_histogram
        self._duration = histogram("gen_ai.client.operation.duration", "s", explicit_bucket_boundaries_advisory=SECONDS)
        self._tokens = histogram("gen_ai.client.token.usage", "{token}", explicit_bucket_boundaries_advisory=TOKENS)
        self._content = content
        self._runs: dict[str, _Run] = {}

    def __call__(self, event: ev.AgentEvent) -> None:
        run = self._runs.setdefault(event.run_id, _Run())
        match event.type:
            case "run_started" | "run_resumed":
                self._end_run(run, event, "interrupted")
                run.start = event
            case "run_stopped" | "run_suspended":
                self._end_run(run, event, event.error.code if event.type == "run_stopped" and event.error else None)
            case "task_started" if event.task_id not in run.tasks:
                self._start_task(run, event)
            case _ if event.task_id in run.tasks:
                self._follow(run, event)
        if not run.start and not run.tasks:
            del self._runs[event.run_id]
        elif len(self._runs) > MOST_RUNS:
            self._end_run(self._runs.pop(next(iter(self._runs))), event, None)

    def _start_task(self, run: _Run, event: ev.TaskStarted) -> None:
        from opentelemetry import trace

        if run.start and not run.root:
            team = run.start.team if run.start.type == "run_started" else ""
            run.root = self._start("invoke_workflow", team, trace.INVALID_SPAN, run.start, {"workflow.name": team})
        if above := run.tasks.get(event.parent) or run.root:
            parent = above.span
        else:
            # Every worker derives the same parent from the run's id, so their spans meet in one trace.
            mark = hashlib.sha256(event.run_id.encode()).digest()
            ids = int.from_bytes(mark[:16]), int.from_bytes(mark[16:24])
            parent = trace.NonRecordingSpan(trace.SpanContext(*ids, True, trace.TraceFlags(trace.TraceFlags.SAMPLED)))
        run.tasks[event.task_id] = self._start("invoke_agent", event.agent, parent, event, {"agent.name": event.agent})
        run.steps[event.task_id] = {}

    def _follow(self, run: _Run, event: ev.AgentEvent) -> None:
        task, steps = run.tasks[event.task_id].span, run.steps[event.task_id]
        match event.type:
            case "message_added" if self._content:
                role = "system" if event.source == "system" else "user"
                run.inputs.setdefault(event.task_id, []).append({"role": role, "parts": [_text(event.text)]})
            case "model_call_started":
                provider, _, model = event.model.partition(":")
                labels = {"provider.name": provider.removesuffix("-chat") if model else "custom"}
                labels["request.model"] = model = model or event.model
                steps[""] = self._start("chat", model, task, event, labels)
                if self._content:
                    steps[""].span.set_attribute("gen_ai.input.messages", json.dumps(run.inputs.get(event.task_id, [])))
            case "model_replied" if "" in steps:
                run.inputs.pop(event.task_id, None)
                self._describe_reply(steps[""].span, event.message)
                self._end(steps.pop(""), event, usage=event.usage)
            case "compacted" if "" in steps:
                self._end(steps.pop(""), event, usage=event.usage)
            case "model_call_failed" if "" in steps:
                self._end(steps.pop(""), event, "context_overflow" if event.overflow else "model_error", event.error)
            case "tool_call_started" | "tool_call_finished":
                self._follow_call(run, event)
            case "step_started":
                labels = {"tool.name": event.call.name, "tool.type": "function"}
                steps[event.call.id] = self._start("execute_tool", event.call.name, task, event, labels)
                steps[event.call.id].span.set_attribute("callboard.step.branch", "/".join(event.branch))
            case "request_opened":
                facts = {"callboard.request.id": event.request.id, "gen_ai.tool.name": event.request.tool}
                task.add_event(event.type, facts, _nanoseconds(event))
            case "request_decided":
                facts = {"callboard.request.id": event.request_id, "callboard.verdict": event.decision.verdict}
                task.add_event(event.type, facts, _nanoseconds(event))
            case "task_failed" | "task_cancelled":
                self._end_task(run, event.task_id, event, event.error.code, event.error.message)
            case "task_released":
                self._end_task(
                    run, event.task_id, event, None if event.reason in ("suspended", "handoff") else event.reason
                )
            case "task_completed":
                self._end_task(run, event.task_id, event)
            case "task_waiting" if not run.start:  # Another worker may be the one to go on with it.
                self._end_task(run, event.task_id, event)

    def _follow_call(self, run: _Run, event: ev.ToolCallStarted | ev.ToolCallFinished) -> None:
        steps = run.steps[event.task_id]
        if event.call_id not in steps:  # A call that is refused has a result and no start.
            labels = {"tool.name": event.tool, "tool.type": "function"}
            steps[event.call_id] = self._start("execute_tool", event.tool, run.tasks[event.task_id].span, event, labels)
        span = steps[event.call_id].span
        span.set_attribute("gen_ai.tool.call.id", event.call_id)
        if event.type == "tool_call_started":
            if self._content:
                span.set_attribute("gen_ai.tool.call.arguments", json.dumps(event.arguments))
            return
        if self._content:
            span.set_attribute("gen_ai.tool.call.result", event.text)
            part = {"type": "tool_call_response", "id": event.call_id, "response": event.text}
            run.inputs.setdefault(event.task_id, []).append({"role": "tool", "parts": [part]})
        self._end(steps.pop(event.call_id), event, None if event.status == "completed" else event.status, event.text)

    def _describe_reply(self, span: "Span", message: ChatMessage) -> None:
        reason = "length" if message.truncated else "tool_call" if message.tool_calls else "stop"
        span.set_attribute("gen_ai.response.finish_reasons", [reason])
        if self._content:
            parts: list[dict[str, Any]] = [_text(message.text)] if message.text else []
            parts += [{"type": "tool_call", **c.model_dump(exclude={"malformed"})} for c in message.tool_calls]
            reply = {"role": "assistant", "parts": parts, "finish_reason": reason}
            span.set_attribute("gen_ai.output.messages", json.dumps([reply]))

    def _start(self, operation: str, name: str, parent: "Span", event: ev.Event, given: dict[str, str]) -> _Open:
        from opentelemetry import trace

        labels = {f"gen_ai.{key}": value for key, value in (given | {"operation.name": operation}).items() if value}
        place = {
            "gen_ai.conversation.id": event.run_id,
            "gen_ai.agent.name": event.agent,
            "callboard.task.id": event.task_id,
        }
        span = self._tracer.start_span(
            f"{operation} {name}".strip(),
            trace.set_span_in_context(parent),
            trace.SpanKind.CLIENT if operation == "chat" else trace.SpanKind.INTERNAL,
            labels | {key: value for key, value in place.items() if value},
            start_time=_nanoseconds(event),
        )
        return _Open(span, event.time, labels)

    def _end(
        self, step: _Open, event: ev.Event, error: str | None = None, why: str = "", usage: Usage | None = None
    ) -> None:
        from opentelemetry.trace import StatusCode

        if error:
            step.labels["error.type"] = error
            step.span.set_attribute("error.type", error)
            step.span.set_status(StatusCode.ERROR, why[:500] if self._content else None)
        if usage:
            counts = {
                "gen_ai.usage.input_tokens": usage.input_tokens,
                "gen_ai.usage.output_tokens": usage.output_tokens,
                "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens or None,
                "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens or None,
                "callboard.usage.usd": usage.usd,
            }
            step.span.set_attributes({name: count for name, count in counts.items() if count is not None})
            for kind, tokens in (("input", usage.input_tokens), ("output", usage.output_tokens)):
                if tokens is not None:
                    self._tokens.record(tokens, step.labels | {"gen_ai.token.type": kind})
        self._duration.record(max(0, event.time - step.began), step.labels)
        step.span.end(_nanoseconds(event))

    def _end_task(self, run: _Run, task_id: str, event: ev.Event, error: str | None = None, why: str = "") -> None:
        for step in run.steps.pop(task_id).values():
            self._end(step, event, error)
        run.inputs.pop(task_id, None)
        self._end(run.tasks.pop(task_id), event, error, why)

    def _end_run(self, run: _Run, event: ev.Event, error: str | None) -> None:
        for task_id in list(run.tasks):
            self._end_task(run, task_id, event, error)
        if run.root:
            if isinstance(event, ev.RunStopped):
                run.root.span.set_attribute("callboard.run.status", event.status)
            self._end(run.root, event, error)
        run.start = run.root = None


def _text(text: str) -> dict[str, Any]:
    return {"type": "text", "content": text}


def _nanoseconds(event: ev.Event) -> int:
    return int(event.time * 1e9)
