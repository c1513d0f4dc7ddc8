"""Stands in for a tool of an MCP server, which a replay does not start."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from callboard.core.tools.context import ToolContext
from callboard.core.tools.contract import Tool, ToolSource
from callboard.messages.effects import ToolDefinition


@dataclass
class RecordedTool(Tool):
    definition: ToolDefinition

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return arguments  # The schema is the recorded one, and so is its verdict.

    @classmethod
    def offered_by(cls, source: ToolSource, recorded: Sequence[ToolDefinition]) -> list[Tool]:
        prefixes = (f"{source.name}__", re.sub(r"[^A-Za-z0-9_-]", "_", source.name[:20]) + "__")
        return [cls(tool) for tool in recorded if tool.name.startswith(prefixes)]

    async def execute(self, arguments: dict[str, Any], context: ToolContext[Any]) -> Any:
        raise AssertionError("a replay runs no tool")
