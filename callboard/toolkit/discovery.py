"""The `discover_tools` tool: a search of a catalogue. It grants nothing."""

import json
import re
from collections.abc import Iterable
from typing import Any

from pydantic import Field

from callboard.core.tools.context import ToolContext
from callboard.core.tools.contract import Tool
from callboard.messages.effects import ToolDefinition
from callboard.toolkit.built_in import Arguments, BuiltInTool, Text, listing


class DiscoveryArguments(Arguments):
    query: Text = Field(description="Words for what the tool should do.")


class ToolDiscoveryExecutor(BuiltInTool):
    """Keeps only definitions, so it has no way to run what it finds."""

    _arguments = DiscoveryArguments
    definition = ToolDefinition(
        name="discover_tools",
        description="Search the catalogue of tools by keywords.",
        parameters=DiscoveryArguments.parameters(),
        effects="read",
    )

    def __init__(self, catalogue: Iterable[Tool | ToolDefinition | Iterable[Tool]] = ()) -> None:
        flat = (one for item in catalogue for one in ([item] if isinstance(item, Tool | ToolDefinition) else item))
        self._catalogue = [item.definition if isinstance(item, Tool) else item for item in flat]

    def search(self, query: str, limit: int = 10) -> list[ToolDefinition]:
        """The best matches first. A word counts most in a name; an empty query matches all."""
        words = {word.removesuffix("s") or word for word in re.findall(r"[^\W_]+", query[:1000].casefold())}

        def score(found: ToolDefinition) -> int:
            name, about = found.name.casefold(), found.description.casefold()
            return sum(3 * (word in name) + bool(re.search(rf"\b{word}", about)) for word in words)

        matches = (found for found in self._catalogue if score(found) or not words)
        return sorted(matches, key=score, reverse=True)[:limit]

    async def execute(self, arguments: dict[str, Any], context: ToolContext[Any]) -> str:
        found = self.search(arguments["query"])
        lines = (
            f"{each.name} ({', '.join(each.effects.operations)}): {each.description} {json.dumps(each.parameters)}"
            for each in found
        )
        note = "[Finding a tool does not enable it. You can call only the tools that you were given.]"
        return listing(lines, "There are more.", notes=[note]) if found else "No tool matches. Try other words."
