"""What the stand-in can be told to answer, and what it reports having heard."""

import json
from dataclasses import dataclass, field

from callboard.messages.chat import ChatMessage, ToolCall


@dataclass
class Reply:
    text: str = ""
    calls: list[ToolCall] = field(default_factory=list)
    """A call's `malformed` text is sent as its arguments."""
    thinking: str = ""
    end: str = "done"
    """done, length, refusal, cut (no stop reason), error (under HTTP 200), drop (the socket) or hang."""
    usage: tuple[int, int, int] | None = (100, 20, 0)
    """The whole prompt, the output, and the part of the prompt that was read from the cache."""
    commentary: str = ""
    """In the Responses format, a message that comes before the answer."""


@dataclass
class Fail:
    status: int
    message: str = "It failed."
    code: str | None = None
    headers: dict[str, str] = field(default_factory=dict)


@dataclass
class Raw:
    """A list of stream events, or a whole body."""

    content: list | str
    content_type: str = "text/event-stream"


@dataclass
class Request:
    wire: str
    """chat, responses or messages."""
    body: dict
    headers: dict[str, str]
    messages: list[ChatMessage] = field(default_factory=list)
    """The conversation in the same form for every wire format."""
    tools: dict[str, dict] = field(default_factory=dict)
    """Schemas by name."""
    provider: str = ""
    """Whose rules hold beside those of the wire format, if anyone's."""
    model: str = ""
    path: str = ""


def arguments_of(call):
    return json.dumps(call.arguments) if call.malformed is None else call.malformed


def pieces(text, size=7):
    return [text[start : start + size] for start in range(0, len(text), size)]
