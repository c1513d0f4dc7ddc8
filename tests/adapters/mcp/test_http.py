"""Against the official SDK's server."""

import asyncio
import socket
import threading
from contextlib import contextmanager

import pytest
import uvicorn
from mcp.server.mcpserver import MCPServer
from starlette.responses import PlainTextResponse

from callboard.adapters.mcp import McpServer
from callboard.core.tools.context import ToolContext
from callboard.errors import ConfigurationError, OutcomeUnknown

KEY = {"Authorization": "Bearer open-sesame"}


@contextmanager
def serving(port=0, sse=False, gateway=None):
    sums = MCPServer("sums", log_level="CRITICAL")

    @sums.tool()
    def add(a: int, b: int) -> int:
        return a + b

    inner = sums.sse_app() if sse else sums.streamable_http_app()

    async def app(scope, receive, send):
        allowed = scope["type"] != "http" or (b"authorization", b"Bearer open-sesame") in scope["headers"]
        status = 401 if not allowed else gateway and scope.get("method") == "POST" and gateway.pop()
        await (PlainTextResponse("No", status) if status else inner)(scope, receive, send)

    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=0))
    with socket.create_server(("127.0.0.1", port)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        port = listener.getsockname()[1]
        thread.start()
        try:
            yield port, f"http://127.0.0.1:{port}/{'sse' if sse else 'mcp'}"
        finally:
            server.should_exit = True
            thread.join()


def add(tools):
    return tools[0].execute({"a": 1, "b": 2}, ToolContext())


@pytest.mark.parametrize("sse", [False, True])
async def test_tools_are_called_with_the_headers(sse):
    with serving(sse=sse) as (_, url):
        async with McpServer("sums", url=url, headers=KEY, sse=sse).connect() as tools:
            assert [result.text for result in await asyncio.gather(add(tools), add(tools))] == ["3", "3"]


async def test_server_that_refuses_the_handshake_is_tried_with_the_newer_protocol():
    with serving(gateway=[400]) as (_, url):
        async with McpServer("sums", url=url, headers=KEY).connect() as tools:
            assert (await add(tools)).text == "3"


async def test_refused_key_and_absent_server_are_named():
    with serving() as (_, url), pytest.raises(ConfigurationError, match=r"HTTP 401\. Check headers"):
        await McpServer("sums", url=url).connect().__aenter__()
    with pytest.raises(ConfigurationError, match=f"{url}.*cannot be reached"):
        await McpServer("sums", url=url).connect().__aenter__()


async def test_call_is_in_doubt_only_if_it_may_have_arrived_and_a_restart_is_survived():
    gateway = []
    with serving(gateway=gateway) as (port, url):
        connection = McpServer("sums", url=url, headers=KEY).connect()
        tools = await connection.__aenter__()
        gateway.append(504)
        with pytest.raises(OutcomeUnknown, match="504"):
            await add(tools)
    assert "cannot be reached" in (await add(tools)).text
    with serving(port):
        assert (await add(tools)).text == "3"
        await connection.__aexit__(None, None, None)
