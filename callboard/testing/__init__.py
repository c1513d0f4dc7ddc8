"""Scripted models, protocol fakes, crash tests and replay."""

from callboard.testing.acp_agent import ScriptedAcpAgent
from callboard.testing.acp_client import ScriptedAcpClient
from callboard.testing.crashes import crash_test
from callboard.testing.mcp_proxy import McpHostProxy
from callboard.testing.mcp_server import ScriptedMcpServer
from callboard.testing.models import FunctionClient, ScriptedClient
from callboard.testing.process import IsolatedJsonRpcProcess
from callboard.testing.replays import replay, replay_unfinished
from callboard.testing.stores import InMemoryJsonArgumentStore, InMemoryToolkitContentStore

__all__ = [
    "FunctionClient",
    "InMemoryJsonArgumentStore",
    "InMemoryToolkitContentStore",
    "IsolatedJsonRpcProcess",
    "McpHostProxy",
    "ScriptedAcpAgent",
    "ScriptedAcpClient",
    "ScriptedClient",
    "ScriptedMcpServer",
    "crash_test",
    "replay",
    "replay_unfinished",
]
