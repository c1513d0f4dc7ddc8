"""Memory that all runs of one scope share. It is kept among the journal's shared values, a key for each note."""

import json
from collections.abc import Sequence
from typing import Any

from callboard.core.board import untrusted
from callboard.core.ports.journal import JournalConnection
from callboard.core.tools import board_tools
from callboard.core.tools.context import ToolContext
from callboard.core.tools.signature import TypedTool


async def recall(journal: JournalConnection, scope: str) -> dict[str, Any]:
    return {key: value for key, (value, _) in (await _notes(journal, scope)).items()}


async def remember(journal: JournalConnection, scope: str, key: str, value: Any, sources: Sequence[str] = ()) -> None:
    """None deletes the note. `sources` are those of the untrusted content that its writer had taken in."""
    board_tools.check_note(await recall(journal, scope), key, value)
    note = None if value is None else json.dumps([value, sources])
    await journal.update_shared(_key(scope) + key, lambda stored, now: note)


async def _notes(journal: JournalConnection, scope: str) -> dict[str, tuple[Any, list[str]]]:
    stored, _ = await journal.read_shared(prefix := _key(scope))
    return {key.removeprefix(prefix): json.loads(note) for key, note in stored.items()}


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
            notes = await _notes(self._journal, self._scope)
            # Any answer but a note's own value shows the other keys, and those are a writer's words too.
            shown = [notes[key]] if key in notes else notes.values()
            if sources := list(dict.fromkeys(source for _, sources in shown for source in sources)):
                context.notes[untrusted.NOTE] = sources[: untrusted.MOST_NAMED]
            return board_tools.look_up({name: note[0] for name, note in notes.items()}, key, arguments["offset"])
        await remember(self._journal, self._scope, key, value or None, context.untrusted)
        return "Stored." if value else "Deleted."


def _key(scope: str) -> str:
    return f"memory:{len(scope)}:{scope}:"
