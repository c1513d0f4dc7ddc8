"""A conversation with a model, in a form that belongs to no provider."""

from collections.abc import Iterable
from typing import Any, Literal, Self

from pydantic import Field

from callboard.messages.base import Frozen

ResultStatus = Literal["completed", "failed", "timed_out", "cancelled", "denied", "unknown"]


class Image(Frozen):
    """A picture for a model that can see."""

    data: bytes = Field(repr=False)
    media_type: str = "image/png"


class ToolCall(Frozen):
    """A model's request to run a tool. The runtime replaces `id` with one of its own."""

    name: str
    arguments: dict[str, Any] = Field(default_factory=dict)
    id: str = ""
    malformed: str | None = None
    """The arguments as the model wrote them, if they are not a JSON object. Such a call never runs."""
    redacted: tuple[str, ...] = ()
    """For each redaction mark in `arguments`, which secret it stands for. The tool gets the secret itself."""


class ToolResult(Frozen):
    """What a call came to. A tool may return one to give both text and pictures."""

    text: str = ""
    images: tuple[Image, ...] = ()
    status: ResultStatus = "completed"
    is_json: bool = Field(default=False, repr=False)
    """The tool returned a value that is not text, and `text` is its JSON."""


class Attachment(Frozen):
    """A picture or a document that came with a message."""

    name: str
    uri: str
    """Where the run's content store has the picture, or the document's whole text."""
    media_type: str | None = None
    """Of a picture."""
    text: str = ""
    """What the model is shown of a document, or told about a picture."""


class NativeReply(Frozen):
    """Opaque parts of a reply, such as signed reasoning, that go back only to the provider that made them."""

    origin: str
    data: Any


class ChatMessage(Frozen):
    """One message of a conversation, in the same form for every provider."""

    role: Literal["system", "user", "assistant", "tool"]
    text: str = ""
    images: tuple[Image, ...] = ()
    tool_calls: tuple[ToolCall, ...] = ()
    call_id: str | None = None
    is_error: bool = False
    """On a tool message: the call did not complete."""
    thinking: str = ""
    """Reasoning as text, for display. Providers get `native` instead."""
    native: NativeReply | None = None
    truncated: bool = False
    """The reply hit the limit on output tokens."""

    @classmethod
    def system(cls, text: str) -> Self:
        """A system prompt."""
        return cls(role="system", text=text)

    @classmethod
    def user(cls, text: str, images: Iterable[Image] = ()) -> Self:
        """What a user says."""
        return cls(role="user", text=text, images=tuple(images))

    @classmethod
    def assistant(cls, text: str | None = "", tool_calls: Iterable[ToolCall] | None = ()) -> Self:
        """A model's reply."""
        return cls(role="assistant", text=text or "", tool_calls=tuple(tool_calls or ()))

    @classmethod
    def tool(cls, call_id: str, text: str, images: Iterable[Image] = (), is_error: bool = False) -> Self:
        """The result of the call with this id."""
        return cls(role="tool", call_id=call_id, text=text, images=tuple(images), is_error=is_error)


class Usage(Frozen):
    """What a model call, a task or a run used. None is unknown, which is not zero."""

    input_tokens: int | None = Field(default=None, ge=0)
    """The whole prompt, including the two cache counts."""
    output_tokens: int | None = Field(default=None, ge=0)
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    usd: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    turns: int = 0
    tool_calls: int = 0

    @property
    def total_tokens(self) -> int:
        """Input and output together. A count that is not known adds nothing."""
        return (self.input_tokens or 0) + (self.output_tokens or 0)
