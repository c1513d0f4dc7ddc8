"""Tools and resources from MCP servers. The SDK is imported when a server is connected."""

from callboard.adapters.mcp.config import load_mcp_servers
from callboard.adapters.mcp.server import McpServer

__all__ = ["McpServer", "load_mcp_servers"]
