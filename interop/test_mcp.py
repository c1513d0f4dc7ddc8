import json
import subprocess
import sys
from pathlib import Path

import pytest

from callboard.adapters.mcp import load_mcp_servers
from callboard.core.tools.context import ToolContext
from callboard.messages.chat import ChatMessage
from tests.standin import PROVIDERS, StandIn


async def test_filesystem_server_writes_reads_and_refuses(npm_program, tmp_path):
    (root := tmp_path / "my files").mkdir()
    entry = {"command": npm_program("mcp-server-filesystem"), "args": [str(root)], "trusted": True}
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"fs": entry}}))
    (server,) = load_mcp_servers(tmp_path / "mcp.json")
    async with server.connect() as offered:
        tools = {tool.definition.name: tool for tool in offered}
        read, write = tools["fs__read_text_file"], tools["fs__write_file"]
        note = {"path": str(root / "note.txt")}
        await write.execute(write.validate(note | {"content": "Grüße"}), ToolContext())
        assert (await read.execute(read.validate(note), ToolContext())).text == "Grüße"
        assert (await read.execute({"path": str(tmp_path / "mcp.json")}, ToolContext())).status == "failed"
    assert (root / "note.txt").read_bytes() == "Grüße".encode()
    assert (read.definition.effects.operations, write.definition.effects.operations) == (
        ("read",),
        ("external",),
    )
    with StandIn(["Hi"] * len(PROVIDERS)) as models:
        for provider in PROVIDERS:
            await models.client(provider).chat([ChatMessage.user("Hi")], [tool.definition for tool in offered])


@pytest.mark.parametrize("scenario", ["initialize", "tools_call", "sse-retry"])
def test_conformance_scenario(npm_program, tmp_path, scenario):
    client = f'"{sys.executable}" "{Path(__file__).with_name("conformance_client.py")}"'
    command = [npm_program("conformance"), "client", "--command", client, "--scenario", scenario]
    done = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    print(done.stdout)
    assert done.returncode == 0
