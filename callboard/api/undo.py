"""Taking back a run's edits and writes."""

from collections.abc import Iterable
from dataclasses import dataclass

from callboard.core.ports.content import ContentStore
from callboard.messages import events as ev
from callboard.toolkit.undo import UndoneFile, is_undoable, undo_changes


@dataclass(frozen=True)
class UndoReport:
    files: list[UndoneFile]
    irreversible: list[ev.ToolCallStarted]
    """Every other call that changed something, or may have."""


async def undo(events: Iterable[ev.StoredEvent], content: ContentStore, preview: bool) -> UndoReport:
    intents: dict[str, ev.ToolCallStarted] = {}
    completed: set[str] = set()
    for event in events:
        if event.type == "tool_call_started" and event.operations != ("read",):
            intents.pop(event.call_id, None)  # A call that was prepared again counts where it last started.
            intents[event.call_id] = event
        elif event.type == "tool_call_finished" and event.status == "completed":
            completed.add(event.call_id)
    changes, others = [], []
    for intent in intents.values():
        if intent.tool in ("edit", "write") and intent.prepared and is_undoable(intent.prepared.data):
            changes.append((intent.prepared.data, intent.call_id in completed))
        else:
            others.append(intent)
    return UndoReport(await undo_changes(changes, content, preview=preview), others)
