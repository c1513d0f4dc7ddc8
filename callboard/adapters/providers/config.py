"""The settings of a model, and where its server is."""

import contextlib
import os
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import urlsplit

from pydantic import ConfigDict, Field, JsonValue, PositiveInt, ValidationError

from callboard.adapters.credentials import secret_values
from callboard.core.ports.model import LlmClient, Price
from callboard.errors import ConfigurationError
from callboard.messages.base import Frozen

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]

_OPENAI = ("https://api.openai.com/v1", "OPENAI_BASE_URL", "OPENAI_API_KEY")
PROVIDERS = {
    "anthropic": ("https://api.anthropic.com", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY"),
    "openai": _OPENAI,
    "openai-chat": _OPENAI,
    "ollama": ("http://127.0.0.1:11434", "OLLAMA_HOST", "OLLAMA_API_KEY"),
}
"""For each: the usual address, the variable that changes it, and the variable that holds the key."""
OLLAMA_CLOUD = "https://ollama.com"


class LlmConfig(Frozen):
    """A model and how to call it. Only `model` is required."""

    model_config = ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False)

    model: str
    """`provider:name`."""
    base_url: str | None = None
    api_key: str | None = Field(default=None, repr=False, exclude=True)
    temperature: float | None = Field(default=None, ge=0)
    max_tokens: PositiveInt | None = None
    """The most output for one call, reasoning included."""
    timeout: float = Field(default=600, gt=0)
    """Seconds that the server may go without sending any part of its reply."""
    reasoning: Effort | PositiveInt | None = None
    """How hard to think, or for `anthropic:` a number of tokens. None leaves it to the model."""
    vision: bool | None = None
    """False puts a note in the place of each picture. By default true, or what Ollama reports."""
    context_window: PositiveInt | None = None
    price: Price | None = None
    fallback: "str | LlmConfig | LlmClient | None" = None
    """The model that takes a turn when this one cannot."""
    headers: dict[str, str] = Field(default_factory=dict, repr=False, exclude=True)
    extra_body: dict[str, JsonValue] = Field(default_factory=dict)
    """Fields laid over every request, such as `seed`. A value of None removes the field."""

    def __init__(self, model: str = "", **settings: Any) -> None:
        provider, _, name = str(model).partition(":")
        provider, name = provider.strip().lower(), name.strip()
        if not isinstance(model, str) or provider not in PROVIDERS or not name:
            raise ConfigurationError(
                f"Model {model!r} is not of the form 'provider:name'. "
                f"The providers are {', '.join(PROVIDERS)}; for example, 'ollama:qwen3'."
            )
        if isinstance(reasoning := settings.get("reasoning"), bool):
            settings["reasoning"] = "medium" if reasoning else "none"
        try:
            super().__init__(**settings | {"model": f"{provider}:{name}"})
        except ValidationError as error:
            # pydantic's own message quotes the values, and one of them may be a key.
            problem = error.errors()[0]
            raise ConfigurationError(
                f"Setting '{problem['loc'][0]}' of model '{model}': {problem['msg']}. "
                f"The settings are {', '.join(LlmConfig.model_fields)}."
            ) from None
        if isinstance(self.reasoning, int) and (provider != "anthropic" or self.reasoning < 1024):
            raise ConfigurationError(
                f"Model '{model}' cannot take reasoning={self.reasoning}. Give 'low', 'medium' or 'high'; "
                "'anthropic:' also takes a number of tokens from 1024 up."
            )

    @property
    def provider(self) -> str:
        return self.model.partition(":")[0]


@dataclass(frozen=True)
class Server:
    """Where a model is served, once the environment has filled in what the settings leave out."""

    url: str = field(repr=False)
    address: str
    """`url` without credentials, for messages."""
    key: str = field(repr=False)
    key_variable: str
    secrets: tuple[str, ...] = field(repr=False)
    at_home: bool
    """Whether this is the provider, or the address in its variable. No other server gets a key from the environment."""


def locate(config: LlmConfig) -> Server:
    usual, url_variable, key_variable = PROVIDERS[config.provider]
    named = os.environ.get(url_variable)
    url = _normal(config, config.base_url or named or usual)
    parts, homes = urlsplit(url), [usual]
    with contextlib.suppress(ConfigurationError):
        homes.append(_normal(config, named or usual))
    if config.provider == "ollama":
        homes.append(OLLAMA_CLOUD)
    at_home = origin(url) in map(origin, homes)

    if config.provider == "anthropic" and not os.environ.get(key_variable) and not config.api_key:
        key_variable = "ANTHROPIC_AUTH_TOKEN" if os.environ.get("ANTHROPIC_AUTH_TOKEN") else key_variable
    key = (config.api_key or (os.environ.get(key_variable, "") if at_home else "")).strip()
    if not at_home and not key:
        # An error names the variable to check, and the key's own would not help here.
        key_variable = f"{url_variable} with {key_variable},"
    if not key and url == usual and config.provider != "ollama":
        raise ConfigurationError(f"Model '{config.model}' needs a key. Set {key_variable}, or pass api_key=.")
    if not all(text.isascii() and text.isprintable() for text in (key, *config.headers.values())):
        raise ConfigurationError(
            f"The key or a header of '{config.model}' holds a character that HTTP does not allow. "
            f"Copy it again ({key_variable}, api_key= or headers=)."
        )
    address = url.replace(parts.netloc, parts.netloc.rpartition("@")[2], 1).partition("?")[0]
    secrets = (key, parts.password or "", *secret_values(config.headers))
    # Local servers are given stand-in keys such as "x" or "ollama", which must not be redacted from text.
    return Server(url, address, key, key_variable, tuple(text for text in secrets if len(text) >= 8), at_home)


def _normal(config: LlmConfig, address: str) -> str:
    """An address as the SDK takes it, however it was copied."""
    usual, url_variable, _ = PROVIDERS[config.provider]
    url = address.strip().rstrip("/")
    try:
        if config.provider == "ollama":
            url = _ollama_url(url)
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or "\\" in parts.netloc:
            raise ValueError
    except ValueError:
        raise ConfigurationError(
            f"The address of '{config.model}' ({'base_url' if config.base_url else url_variable}) "
            f"must be a URL like {usual}; got {url.rpartition('@')[2]!r}."
        ) from None
    for endpoint in ("/chat/completions", "/responses", "/messages"):
        url = url.removesuffix(endpoint)
    return url.removesuffix("/v1") if config.provider == "anthropic" else url


def origin(url: str) -> tuple[str, str | None, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


def _ollama_url(host: str) -> str:
    """OLLAMA_HOST is also the server's own setting, so it may be `host`, `:port` or `0.0.0.0`."""
    if "://" not in host:
        parts = urlsplit(f"//{host}")
        name = "127.0.0.1" if parts.hostname in (None, "0.0.0.0", "::") else str(parts.hostname)
        host = f"http://{f'[{name}]' if ':' in name else name}:{parts.port or 11434}{parts.path}"
    return host.removesuffix("/v1") + "/v1"
