"""Teams of LLM agents that are safe to leave running.

Names load on first use, so the command line and the file parsers' subprocess pay only for what they touch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from callboard.adapters.journals.sqlite import SqliteAgentPoolStore as SqliteAgentPoolStore
    from callboard.adapters.mcp import McpServer as McpServer
    from callboard.adapters.providers import LlmConfig as LlmConfig
    from callboard.adapters.providers import create_client as create_client
    from callboard.api import *  # noqa: F403

_ADAPTERS = {
    "SqliteAgentPoolStore": "journals.sqlite",
    "McpServer": "mcp",
    "LlmConfig": "providers",
    "create_client": "providers",
}


def __getattr__(name: str) -> object:
    if name in _ADAPTERS:
        return getattr(import_module(f"callboard.adapters.{_ADAPTERS[name]}"), name)
    if name == "__all__" or not name.startswith("_"):
        api = import_module("callboard.api")
        if name == "__all__":
            return [*api.__all__, *_ADAPTERS]
        if name in api.__all__:
            return getattr(api, name)
    raise AttributeError(f"module 'callboard' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*import_module("callboard.api").__all__, *_ADAPTERS]
