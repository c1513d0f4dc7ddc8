"""Ollama: Chat Completions, with a guard, since it cuts an overlong prompt without saying so."""

import logging
import re
from collections.abc import Mapping, Sequence
from typing import Any

import anyio

from callboard.adapters.providers.connection import CONNECT_TIMEOUT
from callboard.adapters.providers.history import History, Json, Said, to_json
from callboard.adapters.providers.openai_chat import ChatClient
from callboard.core.ports.model import OnDelta
from callboard.errors import ContextOverflow
from callboard.messages.chat import ChatMessage, Usage
from callboard.messages.effects import ToolDefinition

_BYTES_PER_TOKEN = 4
_NATIVE_SAMPLING = {"temperature": 0.8, "top_p": 0.9}


class OllamaClient(ChatClient):
    _asked = False
    _sampling: Mapping[str, float] = {}
    """Unless told, Ollama's Chat Completions route samples at 1.0 for both, whatever the model's own settings."""

    def cost(self, usage: Usage) -> float | None:
        return super().cost(usage) if self.price else 0.0

    async def stream(
        self,
        messages: Sequence[ChatMessage],
        tools: Sequence[ToolDefinition],
        on_delta: OnDelta,
        max_tokens: int | None = None,
    ) -> tuple[ChatMessage, Usage]:
        async with self:
            if not self._asked:
                await self._learn_limits()
            reply, usage = await super().stream(messages, tools, on_delta, max_tokens)
        if not self._asked and not self.context_window:
            logging.getLogger("callboard").warning(
                "Ollama did not say how large the context of %s is, and cuts longer prompts silently. "
                "Set context_window= to the server's OLLAMA_CONTEXT_LENGTH.",
                self.model,
            )
        self._asked = True
        self._check(usage.input_tokens or 0)
        return reply, usage

    def body(self, history: History, tools: list[Json], limit: int) -> Json:
        texts = [history.system, to_json(tools)]
        for turn in history.turns:
            texts.append(turn.text)
            if isinstance(turn, Said):
                texts += [to_json(call.arguments) + call.result.text for call in turn.calls]
        self._check(len("".join(texts).encode(errors="replace")) // _BYTES_PER_TOKEN)
        return super().body(history, tools, limit) | dict(self._sampling)

    def _check(self, tokens: int) -> None:
        if self.context_window and tokens >= self.context_window:
            raise ContextOverflow(
                f"The prompt for '{self.name}' is about {tokens} tokens, and its context holds "
                f"{self.context_window}. Start Ollama with a larger OLLAMA_CONTEXT_LENGTH."
            )

    async def _learn_limits(self) -> None:
        """The real size of the context is the server's choice, and shows only once the model is loaded."""
        shown = await self._ask("show", {"model": self.model})
        if self.config.vision is None and "capabilities" in shown:
            self.vision = "vision" in shown["capabilities"]
        own = re.findall(r"^(temperature|top_p)\s+(\d+\.?\d*)\s*$", shown.get("parameters", ""), re.MULTILINE)
        sampling = _NATIVE_SAMPLING | {name: float(value) for name, value in own}
        if self.config.temperature is not None:
            del sampling["temperature"]
        self._sampling = sampling
        size = await self._loaded_size()
        if shown and not size:
            await self._ask("generate", {"model": self.model, "stream": False}, self.config.timeout)
            size = await self._loaded_size()
        if not size and (declared := re.search(r"num_ctx\s+(\d+)", shown.get("parameters", ""))):
            size = int(declared[1])
        self.context_window = min(filter(None, (size, self.config.context_window)), default=None)

    async def _loaded_size(self) -> int | None:
        names = (self.model.lower(), f"{self.model.lower()}:latest")
        loaded = (await self._ask("ps")).get("models") or ()
        return next((m.get("context_length") for m in loaded if m.get("name", "").lower() in names), None)

    async def _ask(self, what: str, body: Json | None = None, patience: float = CONNECT_TIMEOUT) -> Json:
        """Nothing, if the server cannot say: the call that follows reports the fault better."""
        url = f"{self.server.url.removesuffix('/v1')}/api/{what}"
        answer: Any = None
        try:
            with anyio.move_on_after(min(patience, self.config.timeout)):
                answer = await (
                    self.api.post(url, cast_to=object, body=body) if body else self.api.get(url, cast_to=object)
                )
        except (self.connector.sdk.APIError, ValueError):
            return {}
        return answer if isinstance(answer, dict) else {}
