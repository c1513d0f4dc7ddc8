"""One run's events as the memory journal keeps them."""

from array import array
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from callboard.adapters.journals.codec import TYPES
from callboard.messages.base import assemble
from callboard.messages.chat import ChatMessage, ToolCall, Usage
from callboard.messages.events import Event, ModelReplied, StoredEvent

_TASK_ID, _TYPE = list(Event.model_fields).index("task_id"), len(Event.model_fields)
_MESSAGE = len(ChatMessage.model_fields)
_CALLS = list(ChatMessage.model_fields).index("tool_calls") - _MESSAGE
"""Counted from the message's end."""


class EventLog:
    """The events' fields, end to end: a fraction of the events' size, and one object to the garbage collector.

    A reply, which every turn has, is taken apart further: into its message with a count of its calls, those calls
    and its usage.
    """

    __slots__ = ("_values", "starts")

    def __init__(self) -> None:
        self._values: list[Any] = []
        self.starts = array("Q")

    def extend(self, events: Iterable[StoredEvent]) -> None:
        values = self._values
        for event in events:
            self.starts.append(len(values))
            values += event.__dict__.values()
            if type(event) is ModelReplied:
                usage, message = values.pop(), values.pop()
                values += message.__dict__.values()
                calls = values[_CALLS]
                values[_CALLS] = len(calls)
                for call in calls:
                    values += call.__dict__.values()
                values += usage.__dict__.values()

    def scan(self, after: int, limit: int | None = None, task_id: str | None = None) -> Iterator[StoredEvent]:
        """Of the events that it has now. They never change, so going through them takes no lock."""
        values, starts = self._values, self.starts
        chosen = (index for index in range(after, len(starts)) if task_id in (None, values[starts[index] + _TASK_ID]))
        return map(self._event, islice(chosen, limit))

    def _event(self, index: int) -> StoredEvent:
        start, end = self.starts[index], self.starts[index + 1] if index + 1 < len(self.starts) else None
        values = self._values[start:end]
        if (kind := TYPES[values[_TYPE]]) is ModelReplied:
            rest = iter(values[_TYPE + 1 :])
            message = list(islice(rest, _MESSAGE))
            message[_CALLS] = tuple([assemble(ToolCall, rest) for _ in range(message[_CALLS])])
            values[_TYPE + 1 :] = assemble(ChatMessage, message), assemble(Usage, rest)
        return assemble(kind, values)
