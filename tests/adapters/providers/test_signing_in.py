"""Credentials that are no plain key. All are dummies, and every SDK is kept from looking for real ones."""

import datetime
import json

import pytest
from azure.core.credentials import AccessToken
from google.auth.credentials import Credentials

from callboard import ConfigurationError, ModelError, create_client
from tests.standin import Fail, StandIn


@pytest.fixture(autouse=True)
def dummy_accounts(monkeypatch):
    for name, value in {
        "AWS_ACCESS_KEY_ID": "AKIADUMMY",
        "AWS_SECRET_ACCESS_KEY": "a-dummy-secret",
        "AWS_SESSION_TOKEN": "a-dummy-session",
        "AWS_REGION": "eu-west-1",
        "GOOGLE_CLOUD_PROJECT": "shop",
    }.items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize(
    ("model", "variable", "path", "service"),
    [
        ("eu.anthropic.claude-sonnet-5-5", "BEDROCK", "/model/eu.anthropic.claude-sonnet-5-5/invoke-", "bedrock"),
        (
            "arn:aws:bedrock:eu-west-1:1:profile/a",
            "BEDROCK",
            "/model/arn:aws:bedrock:eu-west-1:1:profile%2Fa/",
            "bedrock",
        ),
        ("anthropic.claude-sonnet-5-5", "BEDROCK_MANTLE", "/v1/messages", "bedrock-mantle"),
    ],
)
async def test_bedrock_signs_with_the_accounts_credentials(model, variable, path, service, monkeypatch):
    with StandIn(["Hi"]) as server:
        monkeypatch.setenv(f"ANTHROPIC_{variable}_BASE_URL", server.address("bedrock"))
        client = create_client(f"bedrock:{model}")
        assert await client.ask("", "Hello") == "Hi"
    request = server.requests[0]
    assert request.path.startswith(f"/bedrock{path}") and request.headers["x-amz-security-token"] == "a-dummy-session"
    assert all(part in request.headers["authorization"] for part in ("=AKIADUMMY/", f"/eu-west-1/{service}/aws4_"))
    assert set(client.secrets) == {"a-dummy-secret", "a-dummy-session"}


async def test_vertex_renews_its_token(monkeypatch):
    class Expiring(Credentials):
        renewals = 0

        def refresh(self, request):
            self.renewals += 1
            self.token, self.expiry = f"token-{self.renewals}", datetime.datetime(2000, 1, 1)

    monkeypatch.setattr("google.auth.default", lambda scopes: (Expiring(), None))
    with StandIn(["Hi", Fail(403, "Permission denied")]) as server:
        monkeypatch.setenv("ANTHROPIC_VERTEX_BASE_URL", server.address("vertex"))
        async with create_client("vertex:claude-haiku-4-5@20251001") as client:
            assert await client.ask("", "Hello") == "Hi"
            with pytest.raises(ModelError, match="refused the credentials"):
                await client.ask("", "Hello")
    first, second = server.requests
    assert "/projects/shop/locations/global/" in first.path and first.model == "claude-haiku-4-5@20251001"
    assert "Bearer token-" in first.headers["authorization"] != second.headers["authorization"]


async def test_missing_credentials_fail_at_once_and_cost_nothing(monkeypatch):
    with StandIn() as server, pytest.raises(ModelError, match=r"cannot sign in .*None were found") as caught:
        monkeypatch.setenv("ANTHROPIC_VERTEX_BASE_URL", server.address("vertex"))
        await create_client("vertex:claude-sonnet-5-5").ask("", "Hello")
    assert (caught.value.retryable, caught.value.billed, server.requests) == (False, False, [])


@pytest.mark.parametrize("path", ["/", "/openai/v1/", "/openai/deployments/d/chat/completions?api-version=2024-10-21"])
@pytest.mark.parametrize(
    ("variable", "header", "value"),
    [
        ("AZURE_OPENAI_API_KEY", "api-key", "a-dummy"),
        ("AZURE_OPENAI_AD_TOKEN", "authorization", "Bearer a-dummy"),
        ("AZURE_UNRELATED", "authorization", "Bearer from-entra"),
    ],
)
async def test_azure_takes_a_key_a_token_or_entra_at_any_form_of_its_address(
    path, variable, header, value, monkeypatch
):
    class Entra:
        def get_token(self, *scopes, **options):
            return AccessToken("from-entra", 2**33)

    monkeypatch.setattr("azure.identity.DefaultAzureCredential", Entra)
    monkeypatch.setenv(variable, "a-dummy")
    with StandIn(["Hi"]) as server:
        monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", f"{server.url}/azure{path}")
        assert await create_client("azure:my-deployment").ask("", "Hello") == "Hi"
    assert (server.requests[0].headers[header], server.requests[0].model) == (value, "my-deployment")


async def test_anthropic_signs_in_by_the_profile_that_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("ANTHROPIC_PROFILE", "work")
    with StandIn(["Hi"]) as server:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        with pytest.raises(ModelError, match=r"cannot sign in .*work"):
            await create_client("anthropic:m").ask("", "Hello")
        for folder, content in (
            ("configs", {"authentication": {"type": "user_oauth"}}),
            ("credentials", {"type": "oauth_token", "access_token": "a-dummy", "expires_at": 2**33}),
        ):
            (tmp_path / folder).mkdir(mode=0o700)
            (file := tmp_path / folder / "work.json").write_text(json.dumps(content))
            file.chmod(0o600)
        assert await create_client("anthropic:m").ask("", "Hello") == "Hi"
    assert server.requests[0].headers["authorization"] == "Bearer a-dummy"


@pytest.mark.parametrize(
    ("model", "settings", "address"),
    [
        ("bedrock:eu.anthropic.claude-sonnet-5-5", {}, "https://bedrock-runtime.eu-west-1.amazonaws.com"),
        ("bedrock:anthropic.claude-haiku-4-5-20251001-v1:0", {}, "https://bedrock-runtime.eu-west-1.amazonaws.com"),
        ("bedrock:anthropic.claude-haiku-4-5", {}, "https://bedrock-mantle.eu-west-1.api.aws/anthropic"),
        ("vertex:m", {}, "https://aiplatform.googleapis.com/v1"),
        ("vertex:m", {"region": "us-east5"}, "https://us-east5-aiplatform.googleapis.com/v1"),
    ],
)
def test_the_address_follows_from_the_region_and_the_name(model, settings, address):
    assert create_client(model, **settings).server.address == address


def test_a_cloud_without_its_package_names_the_extra(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(ConfigurationError, match=r"callboard\[vertex\]"):
        create_client("vertex:m")
