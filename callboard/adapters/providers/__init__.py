"""Model providers. No SDK is imported until a client is used."""

from typing import Any

from callboard.adapters.providers.anthropic import AnthropicClient
from callboard.adapters.providers.client import ProviderClient
from callboard.adapters.providers.config import LlmConfig
from callboard.adapters.providers.ollama import OllamaClient
from callboard.adapters.providers.openai_chat import ChatClient
from callboard.adapters.providers.openai_responses import ResponsesClient
from callboard.core.ports.model import LlmClient

__all__ = ["LlmConfig", "create_client"]

_CLIENTS: dict[str, type[ProviderClient]] = {
    "messages": AnthropicClient,
    "responses": ResponsesClient,
    "chat": ChatClient,
}


def create_client(model: str | LlmConfig, **settings: Any) -> LlmClient:
    """A client for `"provider:name"` or an `LlmConfig`. The keywords are the fields of `LlmConfig`."""
    given = dict(model) if isinstance(model, LlmConfig) else {"model": model}
    config = LlmConfig(**given | settings)
    client = (OllamaClient if config.provider == "ollama" else _CLIENTS[config._dialect.wire])(config)
    fallback = config.fallback
    client.fallback = create_client(fallback) if isinstance(fallback, str | LlmConfig) else fallback
    return client
