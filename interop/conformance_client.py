"""The client that the MCP conformance runner starts: it calls each tool of the server at the given URL."""

import asyncio
import sys

from callboard.adapters.mcp import McpServer
from callboard.core.tools.context import ToolContext


async def main(url):
    async with McpServer("conformance", url=url).connect() as tools:
        for tool in tools:
            arguments = dict.fromkeys(tool.definition.parameters.get("properties", {}), 2)
            result = await tool.execute(tool.validate(arguments), ToolContext())
            assert result.status == "completed", result.text


asyncio.run(main(sys.argv[1]))
