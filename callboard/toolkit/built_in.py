"""What the built-in tools share: terse schemas, and patience with how small models write arguments."""

import contextlib
import json
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

from callboard.core.ports.content import PAGE_BYTES
from callboard.core.tools.contract import Tool

TEXT = {"type": "string"}
NUMBER = {"type": "integer"}
FLAG = {"type": "boolean"}
HERE = {"type": "string", "default": "."}
OPEN = {"additionalProperties": True}
"""For a schema with unlisted arguments, which a server that enforces schemas would otherwise keep out."""


def schema(*required: str, **properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties} | ({"required": list(required)} if required else {})


class BuiltInTool(Tool):
    built_in = True
    unlisted: ClassVar[dict[str, dict[str, Any]]] = {}
    """Arguments that the description or a result names instead of the schema, all of which small models fill in."""

    @property
    def _accepted(self) -> dict[str, Any]:
        listed = self.definition.parameters
        return listed | {"properties": listed["properties"] | self.unlisted}

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """A null is an argument left out, "3" or "true" is the value that it spells, and 3 is "3" if text is due."""
        known = self._accepted["properties"]
        if unknown := [name for name in arguments if name not in known]:
            raise self.invalid([([name], "there is no such argument") for name in unknown])
        given = {name: value for name, value in arguments.items() if value is not None}
        for name, value in given.items():
            kind = known[name]["type"]
            if isinstance(value, str) and kind in ("integer", "boolean", "array"):
                with contextlib.suppress(ValueError, RecursionError):
                    given[name] = value = json.loads(value.lower() if kind == "boolean" else value)
            if isinstance(value, float) and value.is_integer() and "integer" in kind:
                given[name] = int(value)
            if kind == "string" and type(value) is int:
                given[name] = str(value)
        return super().validate(given)


def listing(lines: Iterable[str], more: str, *, truncated: bool = False, notes: Sequence[str] = ()) -> str:
    """As many lines as fit in a page, then the advice `more` if any were left out."""
    kept, room = [], PAGE_BYTES - 1024
    for line in lines:
        if (room := room - len(line.encode()) - 1) < 0:
            break
        kept.append(line)
    return "\n".join([*kept, *notes, *[f"[{more}]"] * (truncated or room < 0)])
