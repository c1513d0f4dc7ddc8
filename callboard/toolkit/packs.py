"""Named sets of tools, and the fingerprint that says whether two sets are the same."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from callboard.core.tools.contract import Tool, ToolRegistry
from callboard.core.values import digest


@dataclass(frozen=True)
class ToolSnapshot:
    tools: tuple[dict[str, Any], ...]
    """The definitions as JSON, by name."""
    fingerprint: str
    """The SHA-256 of their canonical JSON: sorted keys, no spaces, ASCII."""


def tool_snapshot(tools: Iterable[Tool]) -> ToolSnapshot:
    """The same for the same definitions, in any order, process or folder."""
    found = sorted((tool.definition.model_dump(mode="json") for tool in tools), key=lambda each: each["name"])
    return ToolSnapshot(tuple(found), digest(found))


class ToolkitPackBundle:
    """Give it to an agent as one entry of `tools=`."""

    def __init__(self, name: str, tools: Iterable[Tool]) -> None:
        self.name = name
        self.tools = tuple(ToolRegistry(tools))
        self.fingerprint = tool_snapshot(self.tools).fingerprint

    def __iter__(self) -> Iterator[Tool]:
        return iter(self.tools)

    def __len__(self) -> int:
        return len(self.tools)

    def __repr__(self) -> str:
        return f"ToolkitPackBundle({self.name!r}, {len(self)} tools, {self.fingerprint[:12]})"
