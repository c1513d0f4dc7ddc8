"""What the providers share: one attempt at a streamed call through an official SDK."""

import asyncio
import importlib
import os
import re
import threading
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self

import anyio
import pydantic_core

from callboard import threads
from callboard.adapters.credentials import hide
from callboard.adapters.providers.config import LlmConfig, locate, origin
from callboard.adapters.providers.failures import failure, smaller_limit
from callboard.adapters.providers.history import History, Json, arrange, to_json
from callboard.adapters.providers.prices import Listing, look_up
from callboard.adapters.providers.reply import Reader, StreamError
from callboard.adapters.providers.schema import portable
from callboard.core.ports.model import LlmClient, OnDelta
from callboard.errors import ModelError, describe
from callboard.messages.chat import ChatMessage, Usage
from callboard.messages.effects import ToolDefinition

CONNECT_TIMEOUT = 10.0
DEFAULT_MAX_TOKENS = 16_384
_importing = threading.Lock()


@dataclass
class _Connection:
    """An SDK client, which belongs to one event loop, and the count of those who hold it."""

    holders: int = 0
    api: Any = None
    opening: asyncio.Lock = field(default_factory=asyncio.Lock)


class ProviderClient(LlmClient):
    """A subclass gives one wire format: its path, its request body and the reader of its events."""

    vendor: ClassVar[str] = "openai"
    path: ClassVar[str]
    reader: ClassVar[type[Reader]]
    optional: ClassVar[dict[str, str]]
    """Fields that a call can do without, each with a pattern for a server's refusal of it."""
    max_tokens: int

    def __init__(self, config: LlmConfig) -> None:
        self.config = config
        self.server = locate(config)
        self.name = config.model
        self.model = config.model.partition(":")[2]
        self.origin = f"{self.name} at {self.server.address}"
        # A limit is always sent: without one, a call could outspend what a budget reserved for it.
        self.max_tokens = config.max_tokens or DEFAULT_MAX_TOKENS
        self.context_window = config.context_window
        self.price = config.price
        self.secrets = self.server.secrets
        self.vision = config.vision is not False
        self._connections: dict[asyncio.AbstractEventLoop, _Connection] = {}
        self._dropped: dict[str, None] = {}
        self._tools: dict[str, tuple[ToolDefinition, Json]] = {}

    def __repr__(self) -> str:
        return f"<{self.origin}>"

    @abstractmethod
    def body(self, history: History, tools: list[Json], limit: int) -> Json:
        """The request. Each tool has a `name`, a `description` and `parameters`."""

    def headers(self) -> dict[str, str]:
        """What to send beside the SDK's own headers."""
        return self.config.headers

    def relent(self, complaint: str, body: Json) -> bool:
        """Whether the server turned down an optional field of `body`, which is left out from now on."""
        refused = [name for name, words in self.optional.items() if name in body and re.search(words, complaint)]
        self._dropped |= dict.fromkeys(refused)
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
            history = arrange(messages, self.origin, self.vision)
            offered = [self._offer(tool) for tool in tools]
            while True:
                limit = min(max_tokens or self.max_tokens, self.max_tokens)
                body = self.body(history, offered, limit) | {"model": self.model, "stream": True}
                body = {"temperature": self.config.temperature} | body | self._dropped | self.config.extra_body
                body = {name: value for name, value in body.items() if value is not None}
                try:
                    return await self._call(body, on_delta)
                except ModelError as error:
                    ours = {name: body[name] for name in body.keys() - self.config.extra_body.keys()}
                    if error.retryable or error.billed:
                        raise
                    if not self.config.max_tokens and (lower := smaller_limit(error, limit)):
                        self.max_tokens = lower
                    elif not self.relent(str(error), ours):
                        raise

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
    def sdk(self) -> Any:
        return importlib.import_module(self.vendor)

    @cached_property
    def _listing(self) -> Listing | None:
        return look_up(self.model, self.server.address, self.vendor)

    def _open(self) -> Any:
        """Runs on a thread: the imports and the certificates take a second or so."""
        with _importing:
            if self.config.provider != "ollama" and not (self.price and self.context_window):
                self.context_window = self.context_window or (self._listing and self._listing.context_window) or None
            connect = self.sdk.AsyncAnthropic if self.vendor == "anthropic" else self.sdk.AsyncOpenAI
        return connect(
            base_url=self.server.url,
            default_headers=self._own_headers(),
            max_retries=0,
            timeout=self.sdk.Timeout(None, connect=CONNECT_TIMEOUT),
            # The SDKs insist on a key, and would look for one of their own if given none.
            api_key=self.server.key or "none",
            http_client=self.sdk.DefaultAsyncHttpxClient(event_hooks={"request": [self._keep_keys_home]}),
        )

    @cached_property
    def _ambient_headers(self) -> list[str]:
        lines = os.environ.get(f"{self.vendor.upper()}_CUSTOM_HEADERS", "").split("\n")
        return ["OpenAI-Organization", "OpenAI-Project", *(line.split(":")[0].strip() for line in lines if ":" in line)]

    def _own_headers(self) -> dict[str, Any]:
        """The SDKs add headers from the environment by themselves. Those are for their own provider alone."""
        given = self.headers()
        if self.server.at_home and self.config.provider != "ollama":
            return given
        ours = {"authorization": f"Bearer {self.server.key or 'none'}"} | {n.lower(): v for n, v in given.items()}
        return {name: ours.get(name.lower(), self.sdk.Omit()) for name in self._ambient_headers} | given

    async def _keep_keys_home(self, request: Any) -> None:
        """On a redirect to another server, the HTTP client drops only the Authorization header by itself."""
        if origin(str(request.url)) != origin(self.server.url):
            for name in ("x-api-key", *self.headers(), *self._ambient_headers):
                request.headers.pop(name, None)

    def _offer(self, tool: ToolDefinition) -> Json:
        known = self._tools.get(tool.name)
        if known is None or known[0] is not tool:
            offer = {"name": tool.name, "description": tool.description, "parameters": portable(tool.parameters)}
            known = self._tools[tool.name] = tool, offer
        return known[1]

    async def _call(self, body: Json, on_delta: OnDelta) -> tuple[ChatMessage, Usage]:
        try:
            content = pydantic_core.to_json(body, inf_nan_mode="null")
        except ValueError:  # Half a surrogate pair, which the slower encoder can replace.
            content = to_json(body).encode(errors="replace")
        reader, where = self.reader(on_delta), f"Model '{self.name}' at {self.server.address}"
        try:
            await self._exchange(content, reader)
            reply = reader.message(self.origin)
        except TimeoutError:
            raise ModelError(
                f"{where} timed out: it sent nothing for {self.config.timeout:g} s. "
                "If it is only slow, raise timeout=.",
                retryable=True,
                billed=True,
            ) from None
        except self.sdk.APIStatusError as error:
            raise failure(self.name, self.server, error.body, error.status_code, error.response.headers) from None
        except self.sdk.APIConnectionError as error:
            cause = hide(describe(error.__cause__ or error), self.secrets).rstrip(".")
            sent = not type(error.__cause__).__name__.startswith(("Connect", "Proxy"))
            problem = "dropped the connection" if sent else "cannot be reached"
            raise ModelError(
                f"{where} {problem} ({cause}). Check that the server is running and the address is right.",
                retryable=True,
                billed=sent,
            ) from None
        except self.sdk.APIError as error:
            raise failure(self.name, self.server, error.body or error.message, 200, {}) from None
        except StreamError as error:
            raise failure(self.name, self.server, error.args[0], 200, {}) from None
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            junk = f"what it sent is not in this provider's format ({describe(error)})"
            raise failure(self.name, self.server, junk, 200, {}) from None
        if reader.ending == "refused":
            raise ModelError(f"{where} declined to answer: its content filter stopped the reply.", billed=True)
        return reply, reader.usage.model_copy(update={"usd": self.cost(reader.usage)})

    async def _exchange(self, content: bytes, reader: Reader) -> None:
        # The SDKs' typed `create` methods walk the whole history on every turn; `post` does not.
        # The deadline is ours because theirs is put off by keep-alive bytes, for ever.
        with anyio.fail_after(self.config.timeout) as silence:
            events = await self.api.post(
                self.path, cast_to=object, content=content, stream=True, stream_cls=self.sdk.AsyncStream[object]
            )
            try:
                kind = events.response.headers.get("content-type", "")
                if kind.startswith("text/html"):
                    raise ModelError(
                        f"Model '{self.name}' at {self.server.address} sent a web page. Check base_url.", retryable=True
                    )
                if kind.startswith("application/json"):
                    reader.feed_whole(await self._whole(events.response))
                    return
                async for event in events:
                    silence.deadline = anyio.current_time() + self.config.timeout
                    reader.feed(event)
            finally:
                with anyio.CancelScope(shield=True):
                    await events.close()

    @staticmethod
    async def _whole(response: Any) -> Json:
        try:
            await response.aread()
        except Exception as error:
            raise StreamError(describe(error)) from None
        body: Json = response.json()
        if body.get("error"):
            raise StreamError(body)
        return body
