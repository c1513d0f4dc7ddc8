"""Models for tests."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from callboard.core.ports.model import LlmClient, Price
from callboard.errors import FailedAssertion, ModelError
from callboard.messages.chat import ChatMessage, ToolCall, Usage
from callboard.messages.effects import ToolDefinition

Reply = str | ToolCall | Sequence[ToolCall] | ChatMessage


class FunctionClient(LlmClient):
    """Answers with `function(messages)`, sync or async: text, a `ToolCall`, a list of them or a `ChatMessage`.

    Each call reports `usage` or, without it, a token for every four characters of the last message and the reply.
    An assertion that fails in the function is raised from the run, so it fails its test.
    """

    name = "function"

    def __init__(
        self,
        function: Callable[[Sequence[ChatMessage]], Any],
        *,
        usage: Usage | None = None,
        price: Price | None = None,
    ) -> None:
        self._function = function
        self._usage = usage
        self.price = price
        self.tools: Sequence[ToolDefinition] = ()
        """Those offered with the latest call."""

    async def chat(self, messages: Sequence[ChatMessage], tools: Sequence[ToolDefinition]) -> tuple[ChatMessage, Usage]:
        self.tools = tools
        try:
            reply = self._function(messages)
            reply = await reply if inspect.isawaitable(reply) else reply
        except AssertionError as error:
            raise FailedAssertion(f"An assertion failed inside the scripted model: {error}") from error
        match reply:
            case ToolCall():
                message = ChatMessage(role="assistant", tool_calls=(reply,))
            case str():
                message = ChatMessage(role="assistant", text=reply)
            case ChatMessage():
                message = reply
            case [*calls] if all(isinstance(call, ToolCall) for call in calls):
                message = ChatMessage(role="assistant", tool_calls=tuple(calls))
            case _:
                raise ModelError(f"A scripted reply is text, a ToolCall or a list of ToolCalls; got {reply!r:.200}.")
        read = len(messages[-1].text) if messages else 0
        return message, self._usage or Usage(input_tokens=read // 4 + 1, output_tokens=len(message.text) // 4 + 1)


class ScriptedClient(FunctionClient):
    """Gives its replies in order, to whoever asks. An exception among them is raised."""

    name = "scripted"

    def __init__(
        self, replies: Iterable[Reply | Exception], *, usage: Usage | None = None, price: Price | None = None
    ) -> None:
        super().__init__(self._next, usage=usage, price=price)
        self._replies = list(replies)
        self.requests: list[Sequence[ChatMessage]] = []
        """The messages of each call so far."""

    def _next(self, messages: Sequence[ChatMessage]) -> Reply:
        self.requests.append(messages)
        if len(self.requests) > len(self._replies):
            raise ModelError(f"The script ran out: it has {len(self._replies)} replies and was asked for another.")
        reply = self._replies[len(self.requests) - 1]
        if isinstance(reply, Exception):
            raise reply
        return reply
