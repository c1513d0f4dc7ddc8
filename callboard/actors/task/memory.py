"""Memory that all runs of one scope share. It is kept among the journal's shared values, a key for each note."""

import json
from typing import Any

from callboard.core.ports.journal import JournalConnection
from callboard.core.tools import board_tools
from callboard.core.tools.context import ToolContext
from callboard.core.tools.signature import TypedTool


async def recall(journal: JournalConnection, scope: str) -> dict[str, Any]:
    stored, _ = await journal.read_shared(prefix := _key(scope))
    return {key.removeprefix(prefix): json.loads(value) for key, value in stored.items()}


async def remember(journal: JournalConnection, scope: str, key: str, value: Any) -> None:
    """None deletes the note."""
    board_tools.check_note(await recall(journal, scope), key, value)
    await journal.update_shared(_key(scope) + key, lambda stored, now: None if value is None else json.dumps(value))


class ScopedMemory(TypedTool):
    """Takes the place of the board's `team_memory`. Storing a note twice does no harm, so a crash needs no care."""

    built_in = True

    def __init__(self, journal: JournalConnection | None, scope: str) -> None:
        model = board_tools.board_tool(board_tools.team_memory)
        self.signature, self.definition = model.signature, model.definition
        self._journal = journal
        self._scope = scope

    async def execute(self, arguments: dict[str, Any], context: ToolContext[Any]) -> str:
        assert self._journal is not None
        key, value = context.redactor.value([arguments["key"], arguments["value"]])
        if value is None:
            return board_tools.look_up(await recall(self._journal, self._scope), key, arguments["offset"])
        await remember(self._journal, self._scope, key, value or None)
        return "Stored." if value else "Deleted."


def _key(scope: str) -> str:
    return f"memory:{len(scope)}:{scope}:"
