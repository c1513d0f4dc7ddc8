"""Teams of LLM agents that are safe to leave running.

Names load on first use, so the command line and the file parsers' subprocess pay only for what they touch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from callboard.adapters.journals.postgres import PostgresAgentPoolStore as PostgresAgentPoolStore
    from callboard.adapters.journals.sqlite import SqliteAgentPoolStore as SqliteAgentPoolStore
    from callboard.adapters.logs import EventLogger as EventLogger
    from callboard.adapters.mcp import McpServer as McpServer
    from callboard.adapters.mcp import load_mcp_servers as load_mcp_servers
    from callboard.adapters.providers import LlmConfig as LlmConfig
    from callboard.adapters.providers import create_client as create_client
    from callboard.adapters.traces import EventTracer as EventTracer
    from callboard.api import *  # noqa: F403
    from callboard.cli.tui import watch as watch
    from callboard.workers import WorkerPool as WorkerPool
else:
    _ELSEWHERE = {
        "PostgresAgentPoolStore": "adapters.journals.postgres",
        "WorkerPool": "workers",
        "SqliteAgentPoolStore": "adapters.journals.sqlite",
        "McpServer": "adapters.mcp",
        "load_mcp_servers": "adapters.mcp",
        "LlmConfig": "adapters.providers",
        "create_client": "adapters.providers",
        "EventLogger": "adapters.logs",
        "EventTracer": "adapters.traces",
        "watch": "cli.tui",
    }

    def __getattr__(name: str) -> object:
        if name == "__all__":
            return __dir__()
        if name in _ELSEWHERE:
            return getattr(import_module(f"callboard.{_ELSEWHERE[name]}"), name)
        # `from callboard import a_module` asks here first, and must not load the whole API.
        if (name[:1].isupper() or name.endswith("tool")) and name in (api := import_module("callboard.api")).__all__:
            return getattr(api, name)
        raise AttributeError(f"module 'callboard' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*import_module("callboard.api").__all__, *_ELSEWHERE]
