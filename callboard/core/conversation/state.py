"""One agent's conversation as a fold over its task's events."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, overload

from callboard.core.board.mail import HOST
from callboard.core.conversation.prompts import NOTE
from callboard.core.tools.output import Output
from callboard.messages import events as ev
from callboard.messages.chat import Attachment, ChatMessage, Image, ToolCall
from callboard.text import as_text

OPENING = 2
"""The system prompt and the task, which no compaction touches."""
DROPPED = "[This output was dropped to save room. The call itself is done.{way}]"
READ_IT = ' To read the output, call read_resource(uri="{uri}").'
DROPPED_SIZE = 190
NO_PICTURE = "\n[A picture was removed here, because the model's provider refused it.]"
HANDOFF = "callboard.handoff"
"""The note in which the result of a handoff names the next agent."""
IMAGE_SIZE = 4800
"""About what a picture takes of a context, in bytes of text."""


class History(Sequence[ChatMessage]):
    """A read-only view of the messages so far, which costs nothing to make and does not change."""

    def __init__(self, messages: list[ChatMessage]) -> None:
        self._messages = messages
        self._length = len(messages)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[ChatMessage]:
        return islice(self._messages, self._length)

    def __repr__(self) -> str:
        return repr(list(self))

    @overload
    def __getitem__(self, index: int) -> ChatMessage: ...
    @overload
    def __getitem__(self, index: slice) -> list[ChatMessage]: ...
    def __getitem__(self, index: int | slice) -> ChatMessage | list[ChatMessage]:
        chosen = range(self._length)[index]
        return self._messages[chosen] if isinstance(chosen, int) else [self._messages[i] for i in chosen]


class Conversation:
    """The messages that a model sees, and what is due next: calls to carry out, an answer to judge, or a turn."""

    def __init__(self) -> None:
        self.messages: list[ChatMessage] = []
        self.open_calls: dict[str, ToolCall] = {}
        """Those of the last reply whose results the model may not see yet."""
        self.has_answer = False
        self.typed_answer: Output | None = None
        self.handoff: str | None = None
        """The agent who is to take over once the open calls have their results."""
        self.has_stale_prompt = False
        """Its system prompt is that of the agent who handed it over."""
        self.briefings: tuple[str, ...] = ()
        self.calls_made = 0
        self.corrections = 0
        """Replies in a row that were sent back."""
        self.repeats = 0
        """Calls in a row with the same arguments and the same result."""
        self.model_failures = 0
        self.overflowed = False
        self.compactions = 0
        """Since the last reply."""
        self.effects: tuple[str, ...] = ()
        """Those of the last summary."""
        self.counted_tokens = 0
        """The size of the history at the last reply, as the provider counted it."""
        self._results: dict[str, ev.ToolCallFinished] = {}
        self._request: ChatMessage | None = None
        """The user's latest words, which a summary leaves as they are."""
        self._last_call: tuple[str, dict[str, Any], str] | None = None
        self._uncounted_size = 0
        self._measured = 0

    def uncounted_size(self) -> int:
        """The bytes of the messages that `counted_tokens` does not cover."""
        while self._measured < len(self.messages):
            self._uncounted_size += size_of(self.messages[self._measured])
            self._measured += 1
        return self._uncounted_size

    def holds(self, part: str) -> bool:
        """Whether the history has any "reasoning" or "picture" that could be taken out."""
        return any(_without(part, message) is not message for message in self.messages)

    def fold(self, event: ev.StoredEvent, pictures: Sequence[Image] = ()) -> None:
        """`pictures` are those among a message's attachments."""
        match event.type:
            case "model_replied":
                self._add_reply(event)
            case "tool_call_finished":
                self._results[event.call_id] = event
                self.handoff = event.notes.get(HANDOFF, self.handoff)
                if not event.review:
                    self._close_call(event.call_id)
            case "hook_passed" if event.point == "AfterToolCall":
                if event.replaced:
                    changes = {"text": as_text(event.value), "images": ()}
                    self._results[event.call_id] = self._results[event.call_id].model_copy(update=changes)
                self._close_call(event.call_id)
            case "hook_passed" if event.replaced and self.messages and self.messages[-1].role == "assistant":
                self.messages = [*self.messages[:-1], ChatMessage.assistant(as_text(event.value))]
            case "handed_over":
                self.handoff, self.has_stale_prompt, self.has_answer, self.typed_answer = None, True, False, None
            case "hook_rejected" if event.point == "AfterToolCall":
                self._withhold(event.call_id, event.feedback)
            case "message_added":
                self._set_prompt(event) if event.source == "system" else self._add_message(event, pictures)
            case "answer_given":
                self.has_answer, self.typed_answer = True, Output(event.output, event.given)
            case "model_call_failed":
                self.model_failures += not event.overflow
                self.overflowed = event.overflow
                if event.removes:
                    self.messages = [_without(event.removes, message) for message in self.messages]
            case "compacted":
                self._compact(event)
            case "task_reopened":
                self.has_answer, self.typed_answer = False, None
                self.corrections = self.model_failures = self.compactions = 0
                self.handoff = None
            case "task_failed" | "task_cancelled":
                for call_id in list(self.open_calls):
                    self._withhold(call_id, "the task ended before it was reviewed.")

    def _set_prompt(self, event: ev.MessageAdded) -> None:
        self.messages = [ChatMessage.system(event.text), *(_without("reasoning", each) for each in self.messages[1:])]
        self.briefings, self.has_stale_prompt = event.briefings, False
        self.counted_tokens = self._uncounted_size = self._measured = 0

    def _add_message(self, event: ev.MessageAdded, pictures: Sequence[Image]) -> None:
        text = "\n\n".join([event.text, *(each.text for each in event.attachments if each.text)])
        self.messages += [*event.history, ChatMessage.user(text, pictures)]
        if event.sender == HOST or event.history:
            self._request = self.messages[-1]
        self.has_answer, self.typed_answer, self.repeats = False, None, 0
        self.corrections = self.corrections + 1 if event.source == "correction" else 0

    def _add_reply(self, event: ev.ModelReplied) -> None:
        message, usage = event.message, event.usage
        self.messages.append(message)
        self.model_failures = self.compactions = 0
        self.overflowed = False
        self.calls_made += len(message.tool_calls)
        self.open_calls = {call.id: call for call in message.tool_calls}
        self.has_answer, self.typed_answer = not self.open_calls, None
        if self.open_calls:
            self.corrections = 0
        if usage.input_tokens and usage.output_tokens is not None:
            self.counted_tokens = usage.input_tokens + usage.output_tokens
            self._measured, self._uncounted_size = len(self.messages), 0

    def _withhold(self, call_id: str, why: str) -> None:
        result = self._results[call_id]
        self.handoff = None if HANDOFF in result.notes else self.handoff
        text = f"The call ran ({result.status}), but its result was withheld: {why}"
        self._results[call_id] = result.model_copy(update={"text": text, "images": (), "status": "denied"})
        self._close_call(call_id)

    def _close_call(self, call_id: str) -> None:
        """Results join the history together, in the order of their calls."""
        del self.open_calls[call_id]
        if self.open_calls:
            return
        for call in self.messages[-1].tool_calls:
            result = self._results.pop(call.id)
            self.messages.append(ChatMessage.tool(call.id, result.text, result.images, result.status != "completed"))
            same = (call.name, call.arguments, result.text)
            self.repeats = self.repeats + 1 if same == self._last_call else 1
            self._last_call = same

    def _compact(self, event: ev.Compacted) -> None:
        old, kept = self.messages[OPENING : event.upto], self.messages[event.upto :]
        if event.summary is not None:
            summary = ChatMessage.user(NOTE.format(text=f"A summary of your work so far:\n{event.summary}"))
            old, self.effects = [*(message for message in old if message is self._request), summary], event.effects
        else:
            old = [_dropped(each, event.uris.get(each.call_id or "")) if is_droppable(each) else each for each in old]
        # Providers tie reasoning to the prefix that it followed, and that has just changed.
        self.messages = self.messages[:OPENING] + [_without("reasoning", message) for message in old + kept]
        self.counted_tokens = self._uncounted_size = self._measured = 0
        self.overflowed = self.has_answer = False
        self.compactions += 1


def is_droppable(message: ChatMessage) -> bool:
    return message.role == "tool" and (len(message.text) > 2 * DROPPED_SIZE or bool(message.images))


def size_of_attachment(attachment: Attachment) -> int:
    return len(attachment.text.encode()) + IMAGE_SIZE * bool(attachment.media_type)


def size_of(message: ChatMessage) -> int:
    """Roughly the bytes that a message adds to a prompt."""
    size = 16 + len(message.text.encode()) + len(message.thinking) + IMAGE_SIZE * len(message.images)
    for call in message.tool_calls:
        size += len(call.name) + len(repr(call.arguments).encode()) + 40
    return size


def _dropped(message: ChatMessage, uri: str | None) -> ChatMessage:
    return message.model_copy(update={"text": DROPPED.format(way=READ_IT.format(uri=uri) if uri else ""), "images": ()})


def _without(part: str, message: ChatMessage) -> ChatMessage:
    if part == "reasoning":
        return message.model_copy(update={"native": None, "thinking": ""}) if message.native else message
    return message.model_copy(update={"text": message.text + NO_PICTURE, "images": ()}) if message.images else message
