import subprocess
import sys

import pytest

from callboard.adapters.providers import LlmConfig, create_client
from callboard.adapters.providers.schema import portable
from callboard.errors import ConfigurationError
from callboard.messages.chat import Usage
from tests.standin import PROVIDERS, StandIn


@pytest.mark.parametrize(
    ("model", "settings", "says"),
    [
        ("gpt-5", {}, "provider:name"),
        ("gemini:pro", {}, "anthropic, openai, openai-chat, ollama"),
        ("openai:", {}, "provider:name"),
        ("anthropic:claude", {}, "ANTHROPIC_API_KEY"),
        ("openai-chat:gpt", {}, "OPENAI_API_KEY"),
        ("ollama:a", {"fallback": "openai:gpt"}, "OPENAI_API_KEY"),
        ("openai:gpt", {"base_url": "localhost:8000"}, "must be a URL"),
        ("openai:gpt", {"api_key": "sk-secret…"}, "character"),
        ("ollama:a", {"apikey": "sk-secret"}, "'apikey'"),
        ("ollama:a", {"max_tokens": 0}, "'max_tokens'"),
        ("ollama:a", {"reasoning": 2000}, "'medium'"),
    ],
)
def test_bad_settings_are_named_without_the_key(model, settings, says):
    with pytest.raises(ConfigurationError, match=says) as caught:
        create_client(model, **settings)
    assert "sk-secret" not in str(caught.value)


@pytest.mark.parametrize("provider", PROVIDERS)
async def test_environment_gives_the_address_and_the_key(provider, monkeypatch):
    with StandIn(["Hi"]) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        assert await create_client(f"{provider}:org/name:8b").ask("", "Hello") == "Hi"
    request = server.requests[0]
    assert request.body["model"] == "org/name:8b"
    assert (server.env["OPENAI_API_KEY"] in str(request.headers)) == (provider != "ollama")


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("0.0.0.0", "http://127.0.0.1:11434"),
        (":9", "http://127.0.0.1:9"),
        ("box", "http://box:11434"),
        ("https://box/", "https://box"),
    ],
)
def test_ollama_host_is_read_as_ollama_reads_it(host, url, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", host)
    assert create_client("ollama:a").server.url == f"{url}/v1"


def test_keys_are_listed_as_secrets_and_shown_nowhere():
    headers = {"Proxy-Authorization": "Bearer secret-two", "X-Title": "A long title"}
    config = LlmConfig("openai:gpt", api_key="secret-one\n", headers=headers, fallback="ollama:a")
    client = create_client(config, temperature=0)
    assert (client.secrets, client.fallback.name) == (("secret-one", "secret-two"), "ollama:a")
    assert "secret" not in f"{config!r} {config.model_dump()} {client!r} {client.server!r}"


async def test_bundled_data_gives_the_price_and_the_context():
    usage = Usage(input_tokens=3000, output_tokens=1000, cache_read_tokens=1000, cache_write_tokens=1000)
    async with create_client("anthropic:claude-haiku-4-5", api_key="k") as client:
        assert client.cost(usage) == pytest.approx((1 + 0.1 + 1.25 + 5) / 1000)
        assert client.context_window == 200_000
    assert create_client("openai:unheard-of", api_key="k").cost(usage) is None


def test_no_sdk_is_imported_until_a_client_is_used():
    code = (
        "import sys; from callboard.adapters.providers import create_client;"
        "create_client('anthropic:a', api_key='k', fallback='ollama:b');"
        "assert not {'openai', 'anthropic', 'genai_prices'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_schemas_get_a_plain_object_at_the_root():
    def shape(kind, side):
        return {"properties": {"kind": {"const": kind}, side: {"type": "array"}}, "required": ["kind", side]}

    defs = {
        "Shape": {"oneOf": [shape("disc", "r"), shape("box", "items"), True]},
        "Loop": {"$ref": "#/$defs/Loop"},
    }
    flat = portable({"$ref": "#/$defs/Shape", "$defs": defs, "required": ["kind"]})
    assert flat["properties"] == {
        "kind": {"anyOf": [{"const": "disc"}, {"const": "box"}]},
        "r": {"type": "array", "items": {}},
        "items": {"type": "array", "items": {}},
    }
    assert (flat["type"], flat["required"], "$ref" in flat) == ("object", ["kind"], False)
    assert portable({"$ref": "#/$defs/Loop", "$defs": defs})["properties"] == portable({})["properties"] == {}
