"""An official SDK's client for one server: its transport, its credentials and its headers."""

import importlib
import importlib.util
import os
from functools import cached_property, partial
from typing import Any
from urllib.request import getproxies

from callboard import threads
from callboard.adapters.providers.config import LlmConfig, Server, origin
from callboard.errors import MissingExtra

CONNECT_TIMEOUT = 10.0
_KEY_HEADERS = ("x-api-key", "api-key", "x-amz-security-token")
_SIGN_IN_PACKAGES = {"bedrock": "boto3", "vertex": "google.auth", "azure": "azure.identity"}
_AZURE_SCOPE = "https://cognitiveservices.azure.com/.default"


class Connector:
    def __init__(self, config: LlmConfig, server: Server) -> None:
        self._config, self._server, self._dialect = config, server, config._dialect
        self._vendor, _, self._class = self._dialect.sdk_client.partition(".")
        # Bedrock's replies come in a binary format, which takes its package even with a key.
        if (extra := self._dialect.extra) and (server.signs_in or extra == "bedrock"):
            package = _SIGN_IN_PACKAGES[extra]
            if not all(map(importlib.util.find_spec, (package.partition(".")[0], package))):
                raise MissingExtra(f"Model '{config.model}'" + (" without a key" * (extra != "bedrock")), extra)

    @cached_property
    def sdk(self) -> Any:
        return importlib.import_module(self._vendor)

    def open(self) -> Any:
        """Call this on a thread: the imports and the certificates take a second or so."""
        # aiohttp reads a stream for a fraction of the CPU, but it does not speak SOCKS.
        socks = any(proxy.startswith("socks") for proxy in getproxies().values())
        transport = self.sdk.DefaultAsyncHttpxClient if socks else self.sdk.DefaultAioHttpClient
        return getattr(self.sdk, self._class)(
            base_url=self._server.url,
            default_headers=self._headers(),
            max_retries=0,
            timeout=self.sdk.Timeout(None, connect=CONNECT_TIMEOUT),
            http_client=transport(event_hooks={"request": [self._keep_keys_home, _drop_password]}),
            **self._account(),
        )

    def _account(self) -> dict[str, Any]:
        server = self._server
        # The SDKs look for credentials of their own if they are given no key.
        key = None if server.signs_in else server.key or "none"
        match self._config.provider:
            case "bedrock":
                return {"api_key": key, "aws_region": server.region}
            case "vertex":
                return {"access_token": key, "region": server.region, "project_id": server.project}
            case "azure" if server.signs_in:
                identity = importlib.import_module("azure.identity")
                token = identity.get_bearer_token_provider(identity.DefaultAzureCredential(), _AZURE_SCOPE)
                return {"api_version": "v1", "azure_ad_token_provider": partial(threads.call, token)}
            case "azure":
                return {
                    "api_version": "v1",
                    "azure_ad_token" if server.key_variable.endswith("TOKEN") else "api_key": key,
                }
        return {"api_key": key, "default_query": server.query}

    def _headers(self) -> dict[str, Any]:
        """The SDKs add headers from the environment by themselves. Those are for their own provider alone."""
        server, given = self._server, self._config.headers
        # The SDKs send a key as a bearer token alone. Many Messages servers and Azure's classic address want it named.
        named = "api-key" if "api-version" in server.query and self._dialect.wire == "chat" else ""
        if server.key_variable == "ANTHROPIC_API_KEY" and server.url != self._dialect.url:
            named = "x-api-key"
        if server.key and named and named not in map(str.lower, given):
            given = given | {named: server.key}
        if server.at_home and self._config.provider.startswith(self._vendor):
            return given
        ours = {name.lower(): value for name, value in given.items()}
        if not self._dialect.extra:
            ours.setdefault("authorization", f"Bearer {server.key or 'none'}")
        return {name: ours.get(name.lower(), self.sdk.Omit()) for name in self._ambient_headers} | given

    @cached_property
    def _ambient_headers(self) -> list[str]:
        lines = os.environ.get(self._dialect.headers_variable, "").split("\n")
        return ["OpenAI-Organization", "OpenAI-Project", *(line.split(":")[0].strip() for line in lines if ":" in line)]

    async def _keep_keys_home(self, request: Any) -> None:
        """On a redirect to another server, the HTTP client drops only the Authorization header by itself."""
        if origin(str(request.url)) != origin(self._server.url):
            for name in (*_KEY_HEADERS, *self._config.headers, *self._ambient_headers):
                request.headers.pop(name, None)


async def _drop_password(request: Any) -> None:
    """A password in the address is in the Authorization header by now, and aiohttp refuses to get it twice."""
    if request.url.userinfo:
        request.url = request.url.copy_with(userinfo=b"")
