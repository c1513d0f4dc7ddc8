"""Every provider name, and all that sets one apart from another. A new provider is a new row.

Every team reads this table for the keys to redact, so it stands outside `providers`, which is slow to import.
"""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal
from urllib.parse import parse_qsl, urlsplit

from callboard.adapters.credentials import secret_values


@dataclass(frozen=True)
class Habits:
    """How a server departs from OpenAI's own Chat Completions."""

    complaint: str = ""
    """A pattern for its refusal of a request that ignores these habits. It gives the server away behind a gateway."""
    reply_fields: Mapping[str, Any] = field(default_factory=dict)
    """What every assistant message must have. These stand in where the model's own reasoning is gone."""
    first_call_fields: Mapping[str, Any] = field(default_factory=dict)
    """The same, for the first call of each assistant message."""
    call_id: str = "{id}"
    """The form of a call's id, from our `id`, the tool's `name` and the call's `number` in the conversation."""
    needs_reply_after_results: bool = False
    """A user message may not follow a tool message."""
    takes_stream_options: bool = True
    no_reasoning: Mapping[str, Any] = field(default_factory=lambda: {"reasoning_effort": "none"})
    """What `reasoning="none"` sends."""
    caches_on_request: tuple[str, ...] = ()
    """The beginnings of the names of the models whose prompts are cached only if the request asks."""
    reports_cost: bool = False


@dataclass(frozen=True)
class Dialect:
    wire: Literal["messages", "responses", "chat"]
    url: str
    """The usual address, which may hold `{region}`. Empty if every customer has their own."""
    url_variable: str
    key_variables: tuple[str, ...]
    """The last that is set holds the key."""
    prices: str
    """The provider's id in genai-prices."""
    sdk_client: str = "openai.AsyncOpenAI"
    extra: str = ""
    """For a cloud: our extra with the packages by which it signs in without a key."""
    sign_in_variables: tuple[str, ...] = ()
    """If one of these is set, the SDK signs in by itself."""
    sign_in_secrets: tuple[str, ...] = ()
    """The variables from which the SDK takes a secret when it signs in."""
    region_variables: tuple[str, ...] = ()
    habits: Habits = field(default_factory=Habits)
    small_model: bool = False

    @property
    def headers_variable(self) -> str:
        """The SDK adds each line of this variable to its requests, as a header."""
        return f"{self.sdk_client.partition('.')[0].upper()}_CUSTOM_HEADERS"

    def secrets_in_environment(self) -> list[str]:
        """Its keys, and the credentials in its address and its headers."""
        address = os.environ.get(self.url_variable, "").strip()
        lines = [line.partition(":") for line in os.environ.get(self.headers_variable, "").split("\n")]
        named = {name: value.strip() for name, _, value in lines} | dict(parse_qsl(address.partition("?")[2]))
        keys = [os.environ.get(name, "").strip() for name in (*self.key_variables, *self.sign_in_secrets)]
        return [*filter(None, keys), *secret_values(named | {"url": address})]


def _chat(name: str, url: str, prices: str = "", **habits: Any) -> Dialect:
    return Dialect(
        "chat", url, f"{name}_BASE_URL", (f"{name}_API_KEY",), prices or name.lower(), habits=Habits(**habits)
    )


_OPENAI = _chat("OPENAI", "https://api.openai.com/v1")
DIALECTS = {
    "anthropic": Dialect(
        "messages",
        "https://api.anthropic.com",
        "ANTHROPIC_BASE_URL",
        ("ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY"),
        prices="anthropic",
        sdk_client="anthropic.AsyncAnthropic",
        sign_in_variables=("ANTHROPIC_PROFILE", "ANTHROPIC_FEDERATION_RULE_ID"),
        sign_in_secrets=("ANTHROPIC_IDENTITY_TOKEN",),
    ),
    "openai": replace(_OPENAI, wire="responses"),
    "openai-chat": _OPENAI,
    "ollama": Dialect("chat", "http://127.0.0.1:11434", "OLLAMA_HOST", ("OLLAMA_API_KEY",), "", small_model=True),
    "bedrock": Dialect(
        "messages",
        "https://bedrock-runtime.{region}.amazonaws.com",
        "ANTHROPIC_BEDROCK_BASE_URL",
        ("AWS_BEARER_TOKEN_BEDROCK",),
        prices="aws",
        sdk_client="anthropic.AsyncAnthropicBedrock",
        extra="bedrock",
        sign_in_secrets=("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_CONTAINER_AUTHORIZATION_TOKEN"),
        region_variables=("AWS_REGION", "AWS_DEFAULT_REGION"),
    ),
    "vertex": Dialect(
        "messages",
        "https://{region}-aiplatform.googleapis.com/v1",
        "ANTHROPIC_VERTEX_BASE_URL",
        (),
        prices="google",
        sdk_client="anthropic.AsyncAnthropicVertex",
        extra="vertex",
        region_variables=("CLOUD_ML_REGION",),
    ),
    "azure": Dialect(
        "responses",
        "",
        "AZURE_OPENAI_ENDPOINT",
        ("AZURE_OPENAI_AD_TOKEN", "AZURE_OPENAI_API_KEY"),
        prices="azure",
        sdk_client="openai.AsyncAzureOpenAI",
        extra="azure",
        sign_in_secrets=("AZURE_CLIENT_SECRET", "AZURE_CLIENT_CERTIFICATE_PASSWORD", "AZURE_PASSWORD"),
    ),
    "gemini": _chat(
        "GEMINI",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        prices="google",
        complaint="missing a .?thought_signature",
        first_call_fields={"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}},
    ),
    "openrouter": _chat(
        "OPENROUTER", "https://openrouter.ai/api/v1", caches_on_request=("anthropic/", "~anthropic/"), reports_cost=True
    ),
    "deepseek": _chat(
        "DEEPSEEK",
        "https://api.deepseek.com",
        complaint="reasoning_content.{0,40}(must be passed back|is missing)",
        reply_fields={"reasoning_content": ""},
        no_reasoning={"thinking": {"type": "disabled"}},
    ),
    "mistral": _chat(
        "MISTRAL",
        "https://api.mistral.ai/v1",
        complaint="Tool call id was|Unexpected role 'user' after role 'tool'",
        call_id="{number:09}",
        needs_reply_after_results=True,
        takes_stream_options=False,
    ),
    "groq": _chat("GROQ", "https://api.groq.com/openai/v1"),
}
OLLAMA_CLOUD = "https://ollama.com"
VERTEX_MULTI_REGIONS = {
    "global": "https://aiplatform.googleapis.com/v1",
    "us": "https://aiplatform.us.rep.googleapis.com/v1",
    "eu": "https://aiplatform.eu.rep.googleapis.com/v1",
}
_BEDROCK_MANTLE = replace(
    DIALECTS["bedrock"],
    url="https://bedrock-mantle.{region}.api.aws/anthropic",
    url_variable="ANTHROPIC_BEDROCK_MANTLE_BASE_URL",
    sdk_client="anthropic.AsyncAnthropicBedrockMantle",
)


def dialect_of(provider: str, model: str) -> Dialect:
    """Bedrock serves a name with neither an inference profile nor a version at another endpoint."""
    if provider == "bedrock" and re.fullmatch(r"anthropic\.claude(-[a-z]+|-\d\d?)+", model):
        return _BEDROCK_MANTLE
    return DIALECTS[provider]


def provider_secrets() -> list[str]:
    """All that the environment holds for any provider, whether or not a model uses it."""
    return [secret for row in (*DIALECTS.values(), _BEDROCK_MANTLE) for secret in row.secrets_in_environment()]


def habits_of(dialect: Dialect, url: str, model: str) -> Habits:
    """A provider keeps its habits when `openai-chat:` is pointed at its address."""
    host = urlsplit(url).hostname
    owners = (row for row in DIALECTS.values() if row.url.startswith("https:") and urlsplit(row.url).hostname == host)
    habits = next(owners, dialect).habits
    # Kimi K2 was trained on ids of this form, and imitates any other that it sees in its history.
    return replace(habits, call_id="functions.{name}:{number}") if "kimi-k2" in model.lower() else habits
