"""The settings of a model, where its server is, and which credentials may go there."""

import contextlib
import os
import re
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import parse_qsl, urlsplit

from pydantic import ConfigDict, Field, JsonValue, PositiveInt, ValidationError

from callboard.adapters.credentials import secret_values
from callboard.adapters.dialects import DIALECTS, OLLAMA_CLOUD, VERTEX_MULTI_REGIONS, Dialect, dialect_of
from callboard.core.ports.model import LlmClient, Price
from callboard.errors import ConfigurationError
from callboard.messages.base import Frozen

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]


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
    """How hard to think, or for Claude a number of tokens. None leaves it to the model."""
    vision: bool | None = None
    """False puts a note in the place of each picture. By default true, or what Ollama reports."""
    context_window: PositiveInt | None = None
    price: Price | None = None
    fallback: "str | LlmConfig | LlmClient | None" = None
    """The model that takes a turn when this one cannot."""
    headers: dict[str, str] = Field(default_factory=dict, repr=False, exclude=True)
    extra_body: dict[str, JsonValue] = Field(default_factory=dict)
    """Fields laid over every request, such as `seed`. A value of None removes the field."""
    small_model: bool | None = None
    """Turns on the help that small models need. By default true for `ollama:` only."""
    region: str | None = None
    """For `bedrock:` and `vertex:`."""
    project: str | None = None
    """For `vertex:`."""

    def __init__(self, model: str = "", **settings: Any) -> None:
        provider, _, name = str(model).partition(":")
        provider, name = provider.strip().lower(), name.strip()
        if not isinstance(model, str) or provider not in DIALECTS or not name:
            raise ConfigurationError(
                f"Model {model!r} is not of the form 'provider:name'. "
                f"The providers are {', '.join(DIALECTS)}; for example, 'ollama:qwen3'."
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
        if isinstance(self.reasoning, int) and (self._dialect.wire != "messages" or self.reasoning < 1024):
            raise ConfigurationError(
                f"Model '{model}' cannot take reasoning={self.reasoning}. Give 'low', 'medium' or 'high'; "
                "'anthropic:', 'bedrock:' and 'vertex:' also take a number of tokens from 1024 up."
            )

    @property
    def provider(self) -> str:
        """The part of `model` before the colon."""
        return self.model.partition(":")[0]

    @property
    def _dialect(self) -> Dialect:
        return dialect_of(self.provider, self.model.partition(":")[2])


@dataclass(frozen=True)
class Server:
    """The settings of a connection, once the environment has filled in what they leave out."""

    url: str = field(repr=False)
    query: dict[str, str] = field(repr=False)
    address: str
    """`url` without credentials, for messages."""
    key: str = field(repr=False)
    key_variable: str
    secrets: tuple[str, ...] = field(repr=False)
    at_home: bool
    """Whether this is the provider, or the address in its variable. No other server gets a key from the environment."""
    signs_in: bool
    """Whether the SDK uses credentials of its own finding, such as a role, in place of a key."""
    region: str
    project: str


def locate(config: LlmConfig) -> Server:
    dialect, region = config._dialect, _region(config)
    usual = dialect.url.format(region=region)
    if config.provider == "vertex":
        usual = VERTEX_MULTI_REGIONS.get(region, usual)
    named = os.environ.get(dialect.url_variable)
    given, _, query = (config.base_url or named or usual).strip().partition("?")
    url = _normal(config, given)
    homes = [usual, OLLAMA_CLOUD] if config.provider == "ollama" else [usual]
    with contextlib.suppress(ConfigurationError):
        homes.append(_normal(config, named or usual))
    at_home = origin(url) in map(origin, homes)

    # An error names the variable to check. Away from home, the key's own would not help.
    variable = dialect.key_variables[-1] if dialect.key_variables else "the credentials"
    key = (config.api_key or "").strip()
    for name in dialect.key_variables if at_home and not key else ():
        if found := os.environ.get(name, "").strip():
            variable, key = name, found
    signs_in = at_home and not key and bool(dialect.extra or _from_environment(*dialect.sign_in_variables))
    if not at_home and not key:
        variable = f"{dialect.url_variable} with {variable},"
    if not key and not signs_in and url == usual and config.provider != "ollama":
        raise ConfigurationError(f"Model '{config.model}' needs a key. Set {variable}, or pass api_key=.")
    if not all(text.isascii() and text.isprintable() for text in (key, *config.headers.values())):
        raise ConfigurationError(
            f"The key or a header of '{config.model}' holds a character that HTTP does not allow. "
            f"Copy it again ({variable}, api_key= or headers=)."
        )

    parts, parameters = urlsplit(url), dict(parse_qsl(query))
    secrets = [key, parts.password or "", *secret_values(config.headers), *secret_values(parameters)]
    secrets += [secret for secret in dialect.secrets_in_environment() if secret not in secrets]
    return Server(
        url=url,
        query=parameters,
        address=url.replace(parts.netloc, parts.netloc.rpartition("@")[2], 1),
        key=key,
        key_variable=variable,
        # Local servers are given stand-in keys such as "x" or "ollama", which must not be redacted from text.
        secrets=tuple(text for text in secrets if len(text) >= 8),
        at_home=at_home,
        signs_in=signs_in,
        region=region,
        project=_project(config),
    )


def _from_environment(*names: str) -> str:
    return next(filter(None, map(os.environ.get, names)), "")


def _region(config: LlmConfig) -> str:
    if not (variables := config._dialect.region_variables):
        return ""
    region = config.region or _from_environment(*variables) or ("global" if config.provider == "vertex" else "")
    # The region becomes a part of the host's name.
    if not re.fullmatch(r"[a-z0-9-]+", region):
        raise ConfigurationError(
            f"Model '{config.model}' needs the name of a region; got {region!r}. Set {variables[0]}, or pass region=."
        )
    return region


def _project(config: LlmConfig) -> str:
    project = config.project or _from_environment("ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_CLOUD_PROJECT")
    if config.provider == "vertex" and not project:
        raise ConfigurationError(f"Model '{config.model}' needs a project. Set GOOGLE_CLOUD_PROJECT, or pass project=.")
    return project


def _normal(config: LlmConfig, address: str) -> str:
    """An address as the SDK takes it, however it was copied."""
    dialect, url = config._dialect, address.strip().rstrip("/")
    try:
        if config.provider == "ollama":
            url = _ollama_url(url)
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or "\\" in parts.netloc:
            raise ValueError
    except ValueError:
        raise ConfigurationError(
            f"The address of '{config.model}' ({'base_url' if config.base_url else dialect.url_variable}) must be "
            f"a URL like {dialect.url or 'https://NAME.openai.azure.com'}; got {url.rpartition('@')[2]!r}."
        ) from None
    for endpoint in ("/chat/completions", "/responses", "/messages"):
        url = url.removesuffix(endpoint)
    if config.provider == "azure":
        return re.sub(r"(/openai)?(/v1|/deployments/[^/]+)?$", "", url, count=1) + "/openai/v1"
    return url.removesuffix("/v1") if config.provider in ("anthropic", "bedrock") else url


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
