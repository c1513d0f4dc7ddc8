import subprocess
import sys

import pytest
from jsonschema import Draft202012Validator

from callboard.adapters.dialects import DIALECTS
from callboard.adapters.providers import LlmConfig, create_client
from callboard.adapters.providers.schema import portable
from callboard.errors import ConfigurationError
from callboard.messages.chat import Usage
from tests.standin import EVERY_PROVIDER, PROVIDERS, Fail, StandIn


@pytest.mark.parametrize(
    ("model", "settings", "says"),
    [
        ("gpt-5", {}, "provider:name"),
        ("google:pro", {}, "anthropic, openai, openai-chat, ollama, bedrock"),
        ("gemini:pro", {}, "GEMINI_API_KEY"),
        ("bedrock:claude", {"api_key": "k"}, "AWS_REGION"),
        ("bedrock:claude", {"api_key": "k", "region": "evil.example/"}, "name of a region"),
        ("vertex:claude", {"api_key": "k"}, "GOOGLE_CLOUD_PROJECT"),
        ("azure:gpt", {"api_key": "k"}, "AZURE_OPENAI_ENDPOINT"),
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


@pytest.mark.parametrize(
    "model",
    [
        "bedrock:us.anthropic.claude-sonnet-5-5",
        "anthropic:anthropic.claude-sonnet-5-5",
        "vertex:claude-sonnet-5-5",
        "azure:gpt-5.6-sol",
        "gemini:gemini-3.5-flash",
        "openrouter:anthropic/claude-sonnet-5.5",
        "deepseek:deepseek-v4-pro",
        "mistral:mistral-medium-latest",
        "groq:openai/gpt-oss-120b",
    ],
)
def test_each_provider_has_its_prices_at_any_address(model):
    client = create_client(model, api_key="k", base_url="http://127.0.0.1:9", region="us-east-1", project="shop")
    assert client.cost(Usage(input_tokens=1000, output_tokens=1000)) > 0


def test_the_suite_covers_every_provider_name():
    assert set(EVERY_PROVIDER) == set(DIALECTS)


def test_help_for_small_models_is_on_for_ollama_alone_unless_told():
    server = StandIn()
    server.url = "http://127.0.0.1:9"
    assert [provider for provider in EVERY_PROVIDER if server.client(provider).small_model] == ["ollama"]
    assert server.client("groq", small_model=True).small_model
    assert not server.client("ollama", small_model=False).small_model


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


def test_schemas_of_older_drafts_mean_the_same_in_draft_2020():
    pair = {
        "type": "array",
        "items": [{"type": "number"}, {"$ref": "#/properties/to/items/0"}],
        "additionalItems": False,
    }
    above = {"$id": "#above", "type": "number", "minimum": 0, "exclusiveMinimum": True}
    schema = portable({"properties": {"to": pair, "size": {"not": {"not": above}}}})
    Draft202012Validator.check_schema(schema)
    cases = [{"to": [1, 2], "size": 1}, {"to": [1, "2"]}, {"to": [1, 2, 3]}, {"size": 0}]
    assert list(map(Draft202012Validator(schema).is_valid, cases)) == [True, False, False, False]


@pytest.mark.parametrize("provider", EVERY_PROVIDER)
@pytest.mark.parametrize("variable", ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"])
async def test_another_server_gets_nothing_from_the_environment(provider, variable, monkeypatch):
    for name in (
        variable,
        "OPENAI_API_KEY",
        "OPENAI_ADMIN_KEY",
        "OPENAI_ORG_ID",
        "OPENAI_PROJECT_ID",
        *(name for row in DIALECTS.values() for name in row.key_variables if not name.startswith("ANTHROPIC")),
        "AWS_ACCESS_KEY_ID",
        "AWS_SECRET_ACCESS_KEY",
    ):
        monkeypatch.setenv(name, "private-value")
    for name in ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"):
        monkeypatch.setenv(
            name, "X-Gateway: private-value\nAuthorization: Bearer private-value\nX-Title: private-value"
        )
    with StandIn(["Hi", "Hi"]) as server:
        place = {"base_url": server.address(provider), "region": "us-east-1", "project": "shop"}
        other = LlmConfig(f"{provider}:m", headers={"x-title": "mine"}, **place)
        await create_client("ollama:a", fallback=other).fallback.ask("", "Hello")
        await create_client(other, api_key="named-for-it").ask("", "Hello")
    assert all(
        "private-value" not in str(each.headers) and each.headers["x-title"] == "mine" for each in server.requests
    )
    assert "named-for-it" in str(server.requests[1].headers)


@pytest.mark.parametrize(
    ("url", "sent"),
    [
        ("https://API.openai.com:443/v1/", True),
        ("https://gateway.example/other/v1", True),
        ("http://api.openai.com/v1", False),
        ("https://api.openai.com.example/v1", False),
        ("https://api.openai.com@other.example/v1", False),
        ("https://gateway.example:8443/v1", False),
    ],
)
def test_the_key_belongs_to_the_provider_and_the_address_in_its_variable(url, sent, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "private-value")
    monkeypatch.setenv("OPENAI_BASE_URL", "https://gateway.example/v1")
    assert bool(create_client("openai:m", base_url=url).server.key) == sent


async def test_a_redirect_takes_no_key_to_another_server():
    with StandIn(["Hi"]) as other:
        moved = Fail(307, "Moved", headers={"location": f"{other.url}/v1/messages"})
        with StandIn([moved]) as first:
            client = first.client("anthropic", api_key="private-value", headers={"X-Gateway": "private-value"})
            assert await client.ask("", "Hello") == "Hi"
    assert "private-value" in str(first.requests[0].headers) and "private-value" not in str(other.requests[0].headers)
