"""What the providers share: one attempt at a streamed call through an official SDK."""

import asyncio
import re
import threading
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self

import anyio

from callboard import log, threads
from callboard.adapters.credentials import hide
from callboard.adapters.dialects import habits_of
from callboard.adapters.providers.binding import keep_valid_reasoning
from callboard.adapters.providers.config import LlmConfig, locate
from callboard.adapters.providers.connection import Connector
from callboard.adapters.providers.exchange import CannotSignIn, NotReached, WebPage, exchange
from callboard.adapters.providers.failures import failure, smaller_limit
from callboard.adapters.providers.history import BOUND_TO, History, Json, arrange
from callboard.adapters.providers.models import traits_of
from callboard.adapters.providers.prices import Listing, look_up
from callboard.adapters.providers.reply import BrokenStream, Reader, ServerError
from callboard.adapters.providers.schema import portable
from callboard.core.ports.model import DeclinedReply, LlmClient, OnDelta
from callboard.errors import ModelError, describe
from callboard.messages.chat import ChatMessage, Usage
from callboard.messages.effects import ToolDefinition

_NO_TEMPERATURE = (
    r"(?i)(unsupported|deprecated|not support).{0,40}temperature|temperature.{0,40}(deprecated|not support)"
)
_importing = threading.Lock()


@dataclass
class _Connection:
    """An SDK client, which belongs to one event loop, and the count of those who hold it."""

    holders: int = 0
    api: Any = None
    opening: asyncio.Lock = field(default_factory=asyncio.Lock)


class ProviderClient(LlmClient):
    """A subclass gives one wire format: its path, its request body and the reader of its events."""

    path: ClassVar[str]
    reader: ClassVar[type[Reader]]
    optional: ClassVar[dict[str, str]]
    """Fields that a call can do without, each with a pattern for a server's refusal of it."""
    max_tokens: int

    def __init__(self, config: LlmConfig) -> None:
        self.config = config
        self.dialect = config._dialect
        self.server = locate(config)
        self.connector = Connector(config, self.server)
        self.name = config.model
        self.model = config.model.partition(":")[2]
        self.origin = f"{self.name} at {self.server.address}"
        self.traits = traits_of(self.model)
        self.habits = habits_of(self.dialect, self.server.url, self.model)
        # A limit is always sent: without one, a call could outspend what a budget reserved for it.
        self.max_tokens = config.max_tokens or self.traits.max_tokens
        self.context_window = config.context_window
        self.price = config.price
        self.secrets = self.server.secrets
        self.small_model = self.dialect.small_model if config.small_model is None else config.small_model
        self.vision = config.vision is not False
        self._connections: dict[asyncio.AbstractEventLoop, _Connection] = {}
        self._dropped: dict[str, None] = {}
        self._tools: dict[str, tuple[ToolDefinition, Json]] = {}
        if config.temperature is not None and not self.traits.takes_temperature:
            self._drop("temperature")

    def __repr__(self) -> str:
        return f"<{self.origin}>"

    @abstractmethod
    def body(self, history: History, tools: list[Json], limit: int) -> Json:
        """The request. Each tool has a `name`, a `description` and `parameters`."""

    def relent(self, complaint: str, body: Json) -> bool:
        """Whether the server turned down an optional field of `body`, which is left out from now on."""
        optional = self.optional | {"temperature": _NO_TEMPERATURE}
        refused = [name for name, words in optional.items() if name in body and re.search(words, complaint)]
        for name in refused:
            self._drop(name)
        return bool(refused)

    async def chat(
        self, messages: Sequence[ChatMessage], tools: Sequence[ToolDefinition] = ()
    ) -> tuple[ChatMessage, Usage]:
        return await self.stream(messages, tools, lambda kind, text: None)

    async def stream(
        self,
        messages: Sequence[ChatMessage],
        tools: Sequence[ToolDefinition],
        on_delta: OnDelta,
        max_tokens: int | None = None,
    ) -> tuple[ChatMessage, Usage]:
        async with self:
            history, origin = arrange(messages, self.origin, self.vision), self.origin
            offered = [self._offer(tool) for tool in tools]
            if self.traits.binds_reasoning:
                history, digest = keep_valid_reasoning(history, offered)
                origin += BOUND_TO + digest
            refused: list[tuple[Json, ModelError]] = []
            while True:
                limit = min(max_tokens or self.max_tokens, self.max_tokens)
                body = self.body(history, offered, limit) | {"model": self.model, "stream": True}
                body = {"temperature": self.config.temperature} | body | self._dropped | self.config.extra_body
                body = {name: value for name, value in body.items() if value is not None}
                for earlier, its_error in refused:
                    if earlier == body:  # Giving way has changed nothing.
                        raise its_error
                try:
                    return await self._call(body, self.reader(on_delta, limit), origin)
                except ModelError as error:
                    ours = {name: body[name] for name in body.keys() - self.config.extra_body.keys()}
                    if error.retryable or error.billed or isinstance(error, DeclinedReply):
                        raise
                    if not self.config.max_tokens and (lower := smaller_limit(error, limit)):
                        self.max_tokens = min(self.max_tokens, lower)
                    elif not self.relent(str(error), ours):
                        raise
                    refused.append((body, error))

    def cost(self, usage: Usage) -> float | None:
        return super().cost(usage) if self.price or not self._listing else self._listing.cost(usage)

    async def __aenter__(self) -> Self:
        connection = self._connections.setdefault(asyncio.get_running_loop(), _Connection())
        connection.holders += 1
        try:
            async with connection.opening:
                connection.api = connection.api or await threads.call(self._open)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *error: object) -> None:
        loop = asyncio.get_running_loop()
        connection = self._connections[loop]
        connection.holders -= 1
        if not connection.holders:
            del self._connections[loop]
            if connection.api:
                with anyio.CancelScope(shield=True):
                    await connection.api.close()

    @property
    def api(self) -> Any:
        return self._connections[asyncio.get_running_loop()].api

    @cached_property
    def _listing(self) -> Listing | None:
        return look_up(self.model, self.server.address, self.dialect.prices) if self.dialect.prices else None

    def _open(self) -> Any:
        with _importing:
            if not (self.price and self.context_window):
                listed = self._listing.context_window if self._listing else None
                self.context_window = self.context_window or listed or self.traits.context_window
            sdk = self.connector.sdk
        try:
            return self.connector.open()
        except getattr(sdk, "AnthropicError", ()) as error:  # A profile that cannot be read.
            raise self._no_credentials(error) from None

    def _drop(self, name: str) -> None:
        if name == "temperature" and name not in self._dropped:
            log.warn("setting_left_out", model=self.name, setting=name, reason="the model does not take it")
        self._dropped[name] = None

    def _offer(self, tool: ToolDefinition) -> Json:
        known = self._tools.get(tool.name)
        if known is None or known[0] is not tool:
            offer = {"name": tool.name, "description": tool.description, "parameters": portable(tool.parameters)}
            known = self._tools[tool.name] = tool, offer
        return known[1]

    async def _call(self, body: Json, reader: Reader, origin: str) -> tuple[ChatMessage, Usage]:
        where = f"Model '{self.name}' at {self.server.address}"
        try:
            await exchange(self.connector.sdk, self.api, self.path, body, reader, self.config, self.server)
            reply = reader.message(origin)
        except TimeoutError:
            raise ModelError(
                f"{where} timed out: it sent nothing for {self.config.timeout:g} s. "
                "If it is only slow, raise timeout=.",
                retryable=True,
                billed=True,
            ) from None
        except ServerError as error:
            failed = failure(self.name, self.server, error.body, error.status, error.headers)
            failed.billed = reader.has_output
            raise failed from None
        except NotReached as error:
            raise ModelError(
                f"{where} cannot be reached ({self._quote(error)}). "
                "Check that the server is running and the address is right.",
                retryable=True,
            ) from None
        except CannotSignIn as error:
            raise self._no_credentials(error) from None
        except WebPage:
            raise ModelError(f"{where} sent a web page. Check base_url.", retryable=True) from None
        except (BrokenStream, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            junk = "" if isinstance(error, BrokenStream) else "what it sent is not in this provider's format: "
            raise ModelError(
                f"{where} failed in the middle of its reply: {junk}{self._quote(error)}.", retryable=True, billed=True
            ) from None
        reported = reader.reported_cost if self.habits.reports_cost and not self.price else None
        usage = reader.usage.model_copy(update={"usd": self.cost(reader.usage) if reported is None else reported})
        if reader.ending == "refused":
            why = f" ({self._quote(reader.refusal)})" if reader.refusal else ""
            raise DeclinedReply(
                f"{where} declined to answer: its content filter stopped the reply{why}.",
                billed=reader.has_output,
                usage=usage if usage.input_tokens and usage.output_tokens is not None else None,
            )
        return reply, usage

    def _no_credentials(self, error: Exception) -> ModelError:
        return ModelError(
            f"Model '{self.name}' cannot sign in ({self._quote(error)}). Set its credentials or api_key=."
        )

    def _quote(self, said: Exception | str) -> str:
        text = str(said) if isinstance(said, str | BrokenStream | NotReached | CannotSignIn) else describe(said)
        return "".join(filter(str.isprintable, " ".join(hide(text, self.secrets).split())))[:500].rstrip(".")
