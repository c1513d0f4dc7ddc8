"""The model port."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Literal, Self

from pydantic import Field

from callboard.errors import ModelError
from callboard.messages.base import Frozen
from callboard.messages.chat import ChatMessage, Usage
from callboard.messages.effects import ToolDefinition

OnDelta = Callable[[Literal["text", "thinking"], str], None]


class Price(Frozen):
    """US dollars for a million tokens. Cached tokens cost the same as input unless given."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cache_read: float | None = Field(default=None, ge=0)
    cache_write: float | None = Field(default=None, ge=0)


class DeclinedReply(ModelError):
    """The provider's filter stopped the reply. `usage` is what the call is charged, if the provider said."""

    def __init__(self, message: str, *, billed: bool = True, usage: Usage | None = None) -> None:
        super().__init__(message, billed=billed)
        self.usage = usage


class LlmClient(ABC):
    """A model. Implement `chat`; all else has a default.

    One call is one attempt. A client raises `ModelError`, and the runtime does all retrying.
    """

    name: str = ""
    """`provider:model`, for events and errors."""
    max_tokens: int | None = None
    """The most output that one call can give. Budgets reserve it."""
    context_window: int | None = None
    """The size of the context, if known. A conversation is compacted before it gets there."""
    price: Price | None = None
    fallback: "LlmClient | None" = None
    """Takes a turn that this model could not."""
    small_model: bool = False
    """Turns on the help that small models need, such as sending back a call that was written as text."""
    secrets: Sequence[str] = ()
    """Keys that must never reach the journal."""

    @abstractmethod
    async def chat(self, messages: Sequence[ChatMessage], tools: Sequence[ToolDefinition]) -> tuple[ChatMessage, Usage]:
        """The model's next message."""

    async def stream(
        self,
        messages: Sequence[ChatMessage],
        tools: Sequence[ToolDefinition],
        on_delta: OnDelta,
        max_tokens: int | None = None,
    ) -> tuple[ChatMessage, Usage]:
        """As `chat`, reporting text as it comes. `max_tokens` lowers the output limit to fit a budget."""
        reply, usage = await self.chat(messages, tools)
        if reply.text:
            on_delta("text", reply.text)
        return reply, usage

    async def ask(self, system: str, user: str) -> str:
        """One question, without tools."""
        async with self:
            reply, _ = await self.chat([ChatMessage.system(system), ChatMessage.user(user)], ())
        return reply.text

    def cost(self, usage: Usage) -> float | None:
        """The price of one call in US dollars, or None if it is not known."""
        price = self.price
        if price is None or usage.input_tokens is None or usage.output_tokens is None:
            return None
        read, written = usage.cache_read_tokens, usage.cache_write_tokens
        return (
            max(0, usage.input_tokens - read - written) * price.input
            + read * (price.input if price.cache_read is None else price.cache_read)
            + written * (price.input if price.cache_write is None else price.cache_write)
            + usage.output_tokens * price.output
        ) / 1e6

    async def __aenter__(self) -> Self:
        """Keep connections open until the matching exit. Entries may nest and overlap."""
        return self

    async def __aexit__(self, *error: object) -> None:
        return None
