"""A run's events as an AG-UI thread: the messages of the lead's conversation, and the other work as steps."""

import json
from collections.abc import Iterator

from ag_ui import core as ui

from callboard import AgentEvent, ChatMessage
from callboard.api.audit import GOAL
from callboard.text import as_text

Events = Iterator[ui.BaseEvent]


class Thread:
    """A message's id follows from the journal alone, so it is the same on every replica and after a restart."""

    def __init__(self) -> None:
        self.messages: list[ui.Message] = []
        self.calls: set[str] = set()
        self.seq = 0
        self._reply = ""
        """The id of the reply that the model is writing."""
        self._draft: str | None = None
        """What the client has of that reply, while its message is open."""
        self._steps: dict[str, str] = {}

    def snapshot(self, *more: ui.Message) -> ui.MessagesSnapshotEvent:
        return ui.MessagesSnapshotEvent(messages=[*self.messages, *more])

    def take_in(self, event: AgentEvent) -> Events:
        self.seq = max(self.seq, event.seq)
        own_id = f"callboard-{event.seq}"
        match event.type:
            case "run_started" if event.goal is not None:
                self.messages.append(ui.UserMessage(id=event.key or own_id, content=event.goal))
            case "run_continued":
                self.messages.append(ui.UserMessage(id=event.key or own_id, content=event.message))
            case "task_created" if event.kind == "goal":
                self.messages[:0] = _earlier(event.history)
            case "task_started" if event.task_id != GOAL:
                yield from self._begin_step(event.task_id, f"{event.agent}: {event.task_id}")
            case "task_completed" | "task_failed" | "task_cancelled" if event.task_id != GOAL:
                yield from self._end_step(event.task_id)
            case "step_started":
                yield from self._begin_step(event.call.id, f"{event.call.name}: {event.call.id}")
            case "tool_call_finished" if event.call_id in self.calls:
                error = None if event.status == "completed" else event.status
                self.messages.append(
                    ui.ToolMessage(id=own_id, tool_call_id=event.call_id, content=event.text, error=error)
                )
                yield ui.ToolCallResultEvent(message_id=own_id, tool_call_id=event.call_id, content=event.text)
            case "tool_call_finished":
                yield from self._end_step(event.call_id)
            case "custom":
                yield ui.CustomEvent(name=event.name, value=event.data)
            case _ if event.task_id == GOAL:
                yield from self._converse(event, own_id)

    def close(self) -> Events:
        """The protocol wants nothing left open when a stretch ends."""
        yield from self._take_back()
        for key in list(self._steps):
            yield from self._end_step(key)

    def _converse(self, event: AgentEvent, own_id: str) -> Events:
        match event.type:
            case "model_call_started":
                yield from self._take_back()
                self._reply = own_id
            case "text_delta":
                yield from self._write(event.text, event.agent)
            case "delta_reset" | "model_call_failed":
                yield from self._take_back()
            case "model_replied":
                yield from self._finish(event.message, event.agent)
            case "task_completed":
                # An answer that is typed, or that a hook held back, has not been in any reply.
                said = next((each.content for each in reversed(self.messages) if each.role == "assistant"), None)
                text = "" if event.output is None else as_text(event.output)
                if not isinstance(said, str) or said.strip() != text.strip():
                    self._reply = own_id
                    yield from self._finish(ChatMessage.assistant(text), event.agent)

    def _write(self, text: str, agent: str) -> Events:
        if text:
            if self._draft is None:
                yield ui.TextMessageStartEvent(message_id=self._reply, role="assistant", name=agent or None)
            self._draft = (self._draft or "") + text
            yield ui.TextMessageContentEvent(message_id=self._reply, delta=text)

    def _take_back(self) -> Events:
        """A snapshot is the protocol's only way to remove text that has been sent."""
        if self._draft is not None:
            self._draft = None
            yield ui.TextMessageEndEvent(message_id=self._reply)
            yield self.snapshot()

    def _finish(self, reply: ChatMessage, agent: str) -> Events:
        if not reply.text.startswith(self._draft or ""):
            yield from self._take_back()
        yield from self._write(reply.text[len(self._draft or "") :], agent)
        if self._draft is not None:
            self._draft = None
            yield ui.TextMessageEndEvent(message_id=self._reply)
        calls = []
        for call in reply.tool_calls:
            arguments = json.dumps(call.arguments, ensure_ascii=False)
            calls.append(ui.ToolCall(id=call.id, function=ui.FunctionCall(name=call.name, arguments=arguments)))
            self.calls.add(call.id)
            yield ui.ToolCallStartEvent(tool_call_id=call.id, tool_call_name=call.name, parent_message_id=self._reply)
            yield ui.ToolCallArgsEvent(tool_call_id=call.id, delta=arguments)
            yield ui.ToolCallEndEvent(tool_call_id=call.id)
        if reply.text or calls:
            self.messages.append(
                ui.AssistantMessage(id=self._reply, name=agent, content=reply.text or None, tool_calls=calls or None)
            )

    def _begin_step(self, key: str, name: str) -> Events:
        if key not in self._steps:
            self._steps[key] = name
            yield ui.StepStartedEvent(step_name=name)

    def _end_step(self, key: str) -> Events:
        if key in self._steps:
            yield ui.StepFinishedEvent(step_name=self._steps.pop(key))


def _earlier(history: tuple[ChatMessage, ...]) -> list[ui.Message]:
    return [
        (ui.UserMessage if each.role == "user" else ui.AssistantMessage)(id=f"callboard-0-{number}", content=each.text)
        for number, each in enumerate(history)
        if each.role in ("user", "assistant") and each.text
    ]
