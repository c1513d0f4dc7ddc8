"""One agent's conversation as a fold over its task's events."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from os.path import normpath
from pathlib import PurePath
from typing import Any, overload

from callboard.core.board.mail import HOST
from callboard.core.conversation.prompts import TOO_EARLY
from callboard.messages import events as ev
from callboard.messages.base import unchecked
from callboard.messages.chat import ChatMessage, ToolCall
from callboard.messages.tasks import Wait

OPENING = 2
"""The system prompt and the task, which no compaction touches."""
CHANGES = ("write", "edit")
DROPPED = "[This output was dropped to save room. Call the tool again if you need it.]"
IMAGE_SIZE = 4800
"""About what a picture takes of a context, in bytes of text."""


_message = unchecked(ChatMessage)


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
        if index == -1 and self._length:
            return self._messages[self._length - 1]
        chosen = range(self._length)[index]
        return self._messages[chosen] if isinstance(chosen, int) else [self._messages[i] for i in chosen]


@dataclass(slots=True, eq=False, repr=False)
class CallState:
    call: ToolCall
    cut_off: bool
    wait: Wait | None = None
    result: ev.ToolCallFinished | None = None
    settled: bool = False
    """It has a result that the model may see."""
    rejected: bool = False


@dataclass(slots=True)
class Answer:
    value: Any
    typed: bool = False
    cut_off: bool = False


class Conversation:
    def __init__(self) -> None:
        self.messages: list[ChatMessage] = []
        self.calls: dict[str, CallState] = {}
        """Those of the last reply, until all are settled."""
        self.calls_made = 0
        self.answer: Answer | None = None
        self.passed: set[tuple[ev.HookPoint, str]] = set()
        self.failures = self.failed_turns = 0
        self.last_failure = ""
        self.corrections = 0
        self._correction: ChatMessage | None = None
        self.guessed = False
        self.owed: list[ToolCall] = []
        """Changes that were held back without the model's knowing, and that it has not made since."""
        self.rejections = 0
        self.model_failures = 0
        self.overflowed = False
        self.compactions = 0
        """Since the last reply."""
        self._request: ChatMessage | None = None
        """The user's latest words, which a summary leaves as they are."""
        self.repeats = 0
        self._last_call: tuple[str, dict[str, Any], str] | None = None
        self.counted_tokens = 0
        """The size of the history at the last reply, as the provider counted it."""
        self._uncounted_size = 0
        self._measured = 0

    @property
    def asked(self) -> str:
        """The task in the words that it came in, unless the user has said more since."""
        return "" if self._request else self.messages[OPENING - 1].text

    @property
    def just_corrected(self) -> bool:
        """Whether the last reply is the one to a correction."""
        return self.messages[-2] is self._correction

    def uncounted_size(self) -> int:
        """The bytes of the messages that `counted_tokens` does not cover."""
        while self._measured < len(self.messages):
            self._uncounted_size += size_of(self.messages[self._measured])
            self._measured += 1
        return self._uncounted_size

    def fold(self, event: ev.StoredEvent) -> None:
        match event.type:
            case "model_call_started" | "tool_call_started":
                pass  # Half of all events, so they are spared the cases below.
            case "model_replied":
                self._reply(event)
            case "tool_call_finished":
                state = self.calls[event.call_id]
                state.result = event
                if not event.review:
                    self._settle(state)
            case "tool_call_waiting":
                self.calls[event.call_id].wait = event.wait
            case "message_added":
                if event.source == "system":
                    self.messages.append(_message(role="system", text=event.text, briefing=event.briefing))
                else:
                    self.messages.append(_message(role="user", text=event.text, afresh=event.afresh))
                if event.sender == HOST:
                    self._request = self.messages[-1]
                self.answer = None
                if event.source == "feedback" or event.sender == HOST:
                    self.owed = []
                if event.source == "correction":
                    self.corrections += 1
                    self._correction = self.messages[-1]
                self.repeats = 0
            case "answer_given":
                self.answer = Answer(event.output, typed=True)
            case "hook_passed" | "hook_rejected":
                self._verdict(event)
            case "model_call_failed":
                self.model_failures += not event.overflow
                self.overflowed = event.overflow
            case "compacted":
                self._compact(event)
            case "task_reopened":
                self.answer = None
                self.guessed = False
                self.failures = self.failed_turns = 0
                self.corrections = self.rejections = self.model_failures = self.compactions = 0
            case "task_failed" | "task_cancelled":
                for state in [state for state in self.calls.values() if not state.settled]:
                    self._withhold(state, "the task ended before it was reviewed.")

    def _reply(self, event: ev.ModelReplied) -> None:
        message, usage = event.message, event.usage
        self.messages.append(message)
        self.passed.clear()
        self.model_failures = self.compactions = 0
        self.overflowed = False
        self.calls_made += len(message.tool_calls)
        self.calls = {call.id: CallState(call, message.truncated) for call in message.tool_calls}
        self.answer = None if self.calls else Answer(message.text, cut_off=message.truncated)
        if usage.input_tokens and usage.output_tokens is not None:
            self.counted_tokens = usage.input_tokens + usage.output_tokens
            self._measured, self._uncounted_size = len(self.messages), 0

    def _verdict(self, event: ev.HookDecided) -> None:
        state = self.calls.get(event.call_id)
        if event.type == "hook_passed":
            self.passed.add((event.point, event.call_id))
        elif state is None:
            self.rejections += 1
        else:
            state.rejected = True
        if state and event.point == "AfterToolCall":
            if state.rejected:
                self._withhold(state, event.feedback)
            else:
                self._settle(state)

    def _withhold(self, state: CallState, why: str) -> None:
        assert state.result is not None
        text = f"The call ran ({state.result.status}), but its result was withheld: {why}"
        state.result = state.result.model_copy(update={"text": text, "images": ()})
        self._settle(state)

    def _settle(self, settled: CallState) -> None:
        """Results join the history together, in the order of their calls."""
        settled.settled = True
        if len(self.calls) > 1:
            if not all(state.settled for state in self.calls.values()):
                return
            self._forget_guesses()
        failed = False
        for state in self.calls.values():
            call, result = state.call, state.result
            assert result is not None
            good = result.status == "completed" and not state.rejected
            self.messages.append(
                _message(role="tool", call_id=call.id, text=result.text, images=result.images, is_error=not good)
            )
            if good:
                self.failures = self.failed_turns = 0
            elif result.text != TOO_EARLY and (state.rejected or result.status in ("failed", "timed_out", "unknown")):
                self.failures += 1
                failed, self.last_failure = True, f"{call.name}: {result.text[:500]}"
            if self.owed and call.name in CHANGES and result.status != "failed":
                self.owed = [held for held in self.owed if not _same_file(held, call)]
            same = (call.name, call.arguments, result.text)
            self.repeats = self.repeats + 1 if same == self._last_call else 1
            self._last_call = same
        self.failed_turns += failed and self.failures > 0
        self.calls = {}

    def _forget_guesses(self) -> None:
        """A model that sees its guess repeats it, so the reply goes on as if it had ended before that."""
        kept = {name: state for name, state in self.calls.items() if state.result and state.result.text != TOO_EARLY}
        if kept and len(kept) < len(self.calls):
            self.guessed, reply = True, self.messages[-1]
            if not reply.native:  # Signed reasoning goes back only with the very reply that it belongs to.
                self.messages[-1] = reply.model_copy(update={"tool_calls": tuple(s.call for s in kept.values())})
                self.owed = [s.call for name, s in self.calls.items() if name not in kept and s.call.name in CHANGES]
                self.calls = kept

    def _compact(self, event: ev.Compacted) -> None:
        old, kept = self.messages[OPENING : event.upto], self.messages[event.upto :]
        if event.summary is not None:
            summary = ChatMessage.user(f"A summary of your work so far:\n{event.summary}")
            old = [*(message for message in old if message is self._request), summary]
        else:
            old = [m.model_copy(update={"text": DROPPED, "images": ()}) if is_droppable(m) else m for m in old]
        # Providers tie reasoning to the prefix that it followed, and that has just changed.
        rest = [m.model_copy(update={"native": None, "thinking": ""}) if m.native else m for m in old + kept]
        self.messages = self.messages[:OPENING] + rest
        self.counted_tokens = self._uncounted_size = self._measured = 0
        self.overflowed = False
        self.compactions += 1


def _same_file(*calls: ToolCall) -> bool:
    """As far as the paths alone tell: an absolute one may be the same as any relative one that it ends with."""
    short, long = sorted((PurePath(normpath(str(call.arguments.get("path")))) for call in calls), key=lambda p: p.root)
    return short == long or (bool(long.root) and long.parts[-len(short.parts) :] == short.parts)


def is_droppable(message: ChatMessage) -> bool:
    return message.role == "tool" and (len(message.text) > 2 * len(DROPPED) or bool(message.images))


def size_of(message: ChatMessage) -> int:
    """Roughly the bytes that a message adds to a prompt."""
    size = 16 + len(message.text.encode()) + len(message.thinking) + IMAGE_SIZE * len(message.images)
    for call in message.tool_calls:
        size += len(call.name) + len(repr(call.arguments).encode()) + 40
    return size
