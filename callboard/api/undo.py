"""Taking back what a run did to files."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from callboard import threads
from callboard.core.ports.content import ContentStore
from callboard.messages import events as ev
from callboard.toolkit.undo import UndoneFile, is_undoable, recorded_changes, undo_changes


@dataclass(frozen=True)
class UndoReport:
    files: list[UndoneFile]
    irreversible: list[ev.ToolCallStarted]
    """Every call that did more than change those files, or may have."""


async def undo(events: Iterable[ev.StoredEvent], content: ContentStore, preview: bool) -> UndoReport:
    intents: dict[str, ev.ToolCallStarted | ev.WorktreeChanged] = {}
    completed: set[str] = set()
    worktrees: set[str] = set()
    for event in events:
        if event.type == "tool_call_started" and event.operations != ("read",):
            intents.pop(event.call_id, None)  # A call that was prepared again counts where it last started.
            intents[event.call_id] = event
        elif event.type == "tool_call_finished" and event.status == "completed":
            completed.add(event.call_id)
        elif isinstance(event, ev.WorktreeChanged):
            worktrees.add(event.path)
            intents |= {event.snapshot: event} if event.snapshot else {}
    changes, others = [], []
    for intent in intents.values():
        if isinstance(intent, ev.WorktreeChanged):
            changes += (await threads.call(recorded_changes, intent.root, intent.snapshot))[0]
            continue
        data, is_whole = intent.prepared.data if intent.prepared else {}, False
        if intent.tool in ("edit", "write") and is_undoable(data):
            is_whole = True
            # A change in a worktree reaches the user's files only through the merge.
            if not any(map(Path(data["root"]).is_relative_to, worktrees)):
                changes.append((data, intent.call_id in completed))
        elif intent.tool in ("bash", "git_commit") and data.keys() == {"root", "snapshot"}:
            steps, is_whole = await threads.call(recorded_changes, data["root"], data["snapshot"])
            changes += steps
        elif intent.tool == "bash":
            is_whole = data.get("sealed", False)
        if not is_whole or intent.tool == "git_commit":
            others.append(intent)
    return UndoReport(await undo_changes(changes, content, preview=preview), others)
