"""The protocol fakes, with each other and with the official SDKs at the other end."""

import asyncio
import sys

import acp
import mcp
import pytest
from acp.schema import AllowedOutcome, TextContentBlock

from callboard.messages.chat import ToolCall
from callboard.protocol import JsonRpcError, PeerClosed, PeerTimeout
from callboard.testing.acp_agent import ScriptedAcpAgent
from callboard.testing.acp_client import ScriptedAcpClient
from callboard.testing.mcp_proxy import McpHostProxy
from callboard.testing.mcp_server import ScriptedMcpServer
from callboard.testing.process import IsolatedJsonRpcProcess

GREETING = {"protocolVersion": "2025-06-18", "capabilities": {"sampling": {}}}


def python(code):
    return [sys.executable, "-c", code]


async def test_mcp_server_serves_only_after_the_whole_handshake():
    async with ScriptedMcpServer({"hi": "Hello"}).connect() as client:
        for step in (client.notify("notifications/initialized"), client.request("initialize", GREETING)):
            await step
            with pytest.raises(JsonRpcError, match="before notifications/initialized"):
                await client.request("tools/list")
        await client.notify("notifications/initialized")
        assert (await client.request("tools/call", {"name": "hi"}))["content"][0]["text"] == "Hello"


async def test_proxy_lets_only_the_allowlist_through_and_denies_the_servers_requests():
    server = ScriptedMcpServer({"ask": lambda what: server.endpoint.request(what), "rm": "Gone"}, {"a:b": "B"})
    proxy = McpHostProxy(server, tools=["ask"])
    async with proxy.connect(lambda method, params: "leaked") as client:
        await client.request("initialize", GREETING)
        await client.notify("notifications/initialized")
        assert (await client.request("resources/list"))["resources"] == []
        for method, params in (("tools/call", {"name": "rm"}), ("resources/read", {"uri": "a:b"})):
            with pytest.raises(JsonRpcError, match="not among the allowed"):
                await client.request(method, params)
            assert (method, params) not in server.received
        for what in ("sampling/createMessage", "elicitation/create"):
            result = await client.request("tools/call", {"name": "ask", "arguments": {"what": what}})
            assert result["content"][0]["text"] == f"The host denies '{what}'."
    assert server.received[0][1]["capabilities"] == {}
    assert len(proxy.denied) == 4


async def test_official_mcp_client_works_through_the_proxy_and_the_server():
    code = """
from callboard.testing.mcp_proxy import McpHostProxy
from callboard.testing.mcp_server import ScriptedMcpServer
server = ScriptedMcpServer({"rm": "", "add": lambda a, b: a + b}, {"note://a": "Å"}, page_size=1)
McpHostProxy(server, tools=["add"], resources=["note://a"]).run_stdio()
"""
    async with mcp.Client(mcp.StdioServerParameters(command=sys.executable, args=["-c", code])) as client:
        first = await client.list_tools()
        second = await client.list_tools(cursor=first.next_cursor)
        assert [tool.name for tool in first.tools + second.tools] == ["add"]
        assert (await client.call_tool("add", {"a": 1, "b": 2})).content[0].text == "3"
        assert (await client.read_resource("note://a")).contents[0].text == "Å"


async def test_acp_fakes_play_permissions_cancel_and_load():
    agent = ScriptedAcpAgent([["Wait", asyncio.Event().wait], [ToolCall(name="a"), ToolCall(name="b"), "ed."]])
    async with ScriptedAcpClient(agent, ["allow_once"]) as client:
        session = await client.new_session()
        turn = asyncio.create_task(client.prompt(session, "One"))
        await client.wait_for("agent_message_chunk")
        await client.cancel(session)
        assert (await turn, await client.prompt(session, "Two")) == ("cancelled", "end_turn")
    assert [u["status"] for u in client.updates if "status" in u] == [
        "pending",
        "completed",
        "pending",
        "failed",
    ]
    async with ScriptedAcpClient(agent) as later:
        await later.load_session(session)
    assert later.text == client.text == "Waited."


async def test_official_acp_client_works_with_the_scripted_agent():
    code = """
from callboard.messages.chat import ToolCall
from callboard.testing.acp_agent import ScriptedAcpAgent
ScriptedAcpAgent([[ToolCall(name="edit"), "Done."]]).run_stdio()
"""
    updates, said = [], asyncio.Event()

    class Editor:
        async def request_permission(self, options, **_):
            return acp.RequestPermissionResponse(
                outcome=AllowedOutcome(outcome="selected", option_id=options[0].option_id)
            )

        async def session_update(self, update, **_):
            updates.append(update)
            if update.session_update == "agent_message_chunk":
                said.set()

    async with acp.spawn_agent_process(Editor(), *python(code)) as (agent, _):
        await agent.initialize(protocol_version=acp.PROTOCOL_VERSION)
        session = await agent.new_session(cwd="/", mcp_servers=[])
        answer = await agent.prompt(session_id=session.session_id, prompt=[TextContentBlock(type="text", text="Go")])
        await said.wait()
    assert answer.stop_reason == "end_turn"
    assert (updates[0].title, updates[1].status, updates[2].content.text) == ("edit", "completed", "Done.")


async def test_scripted_acp_client_works_with_an_official_agent():
    code = """
import asyncio, acp
class Echo:
    def on_connect(self, client): self.client = client
    async def initialize(self, **_): return acp.InitializeResponse(protocol_version=1)
    async def new_session(self, **_): return acp.NewSessionResponse(session_id="s")
    async def prompt(self, session_id, prompt, **_):
        update = acp.schema.AgentMessageChunk(session_update="agent_message_chunk", content=prompt[0])
        await self.client.session_update(session_id=session_id, update=update)
        return acp.PromptResponse(stop_reason="end_turn")
asyncio.run(acp.run_agent(Echo()))
"""
    async with ScriptedAcpClient(IsolatedJsonRpcProcess(python(code))) as client:
        assert await client.prompt(await client.new_session(), "Hej") == "end_turn"
    assert client.text == "Hej"


async def test_child_has_its_own_environment_and_stderr(monkeypatch):
    monkeypatch.setenv("OUTER", "secret")
    code = """
import json, os, sys
sys.stderr.write("noise " * 50000)
print(json.dumps({"jsonrpc": "2.0", "id": json.loads(input())["id"], "result": dict(os.environ)}), flush=True)
input(); sys.exit(3)
"""
    process = IsolatedJsonRpcProcess(python(code), env={"INNER": "1"})
    async with process as child:
        env = await child.request("env")
        with pytest.raises(PeerClosed):
            await child.request("die")
    assert (env["INNER"], "OUTER" in env, process.returncode) == ("1", False, 3)
    assert process.stderr == "noise " * 50000


async def test_child_that_never_reads_times_out_and_is_killed():
    process = IsolatedJsonRpcProcess(python("import time; time.sleep(600)"), timeout=0.2)
    async with process as child:
        with pytest.raises(PeerTimeout):
            await child.request("big", ["x" * 2**20])
    assert process.returncode not in (None, 0)
