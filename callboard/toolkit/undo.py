"""Reverting a run's edits and writes from what their `prepare` steps recorded."""

import contextlib
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from callboard.core.ports.content import ContentStore
from callboard.errors import CallboardError, Refusal
from callboard.guards.secrets import Secrets
from callboard.toolkit import changes, system
from callboard.toolkit.bounds import Bounds
from callboard.toolkit.changes import digest

Recorded = tuple[Mapping[str, Any], bool]
"""A call's `Preparation.data`, and whether the call is known to have completed."""


@dataclass(frozen=True)
class UndoneFile:
    path: Path
    outcome: Literal["restored", "removed", "unchanged", "kept"]
    """`unchanged`: it is as it was before the run. `kept`: it was left alone, for the `reason` given."""
    reason: str = ""
    diff: str = ""


def is_undoable(data: Mapping[str, Any]) -> bool:
    """Whether this is the `Preparation.data` of an edit or a write."""
    return data.keys() >= {"root", "path", "before", "after", "undo"}


async def undo_changes(calls: Iterable[Recorded], content: ContentStore, *, preview: bool = False) -> list[UndoneFile]:
    """Revert `calls`, which are in the order that they ran. With `preview`, only say what would happen."""
    by_file: dict[Path, list[Recorded]] = {}
    for data, completed in calls:
        by_file.setdefault(Path(data["root"], data["path"]), []).append((data, completed))
    results = []
    for path, history in by_file.items():
        try:
            results.append(await _undo(path, history, content, preview))
        except CallboardError as error:
            results.append(UndoneFile(path, "kept", str(error)))
    for result in [] if preview else reversed(results):
        if result.outcome == "removed":
            _remove_folders(by_file[result.path][0][0])
    return results


async def _undo(path: Path, history: list[Recorded], content: ContentStore, preview: bool) -> UndoneFile:
    first = history[0][0]
    bounds, name = Bounds(Path(first["root"]), Secrets(())), first["path"]
    if bounds.resolve(name) != path:
        raise Refusal("A link has taken its place since.")
    now = digest(changes.plan(bounds, name, lambda data: data).before)
    if now == first["before"] or (not any(done or data["after"] == now for data, done in history)):
        return UndoneFile(path, "unchanged")
    # Walk back for as long as each call's result is what the next one found. Calls that ran side by side
    # may be listed in another order than they took effect, so the next step is looked up by its hash.
    state, oldest, left = now, None, sorted(history, key=lambda call: call[1])
    while step := next((call for call in reversed(left) if call[0]["after"] == state), None):
        left.remove(step)
        state, oldest = step[0]["before"], step[0]
    if oldest is None or state == now:
        raise Refusal("It has changed since the run wrote it.")
    if state not in (None, digest(b"")) and not oldest["undo"]:
        raise Refusal("Its earlier content was not stored.")
    old = None if state is None else await content.get(oldest["undo"]) if oldest["undo"] else b""
    if digest(old) != state:
        raise Refusal("The stored copy of its earlier content is damaged.")

    def restore(data: bytes | None) -> bytes | None:
        if digest(data) != now:
            raise Refusal("It has changed since the run wrote it.")
        return old

    change = changes.plan(bounds, name, restore) if preview else await changes.apply(bounds, name, restore)
    partly = "Something else changed it during the run; that change and the run's before it stay."
    reason = partly if any(completed and data["before"] != data["after"] for data, completed in left) else ""
    return UndoneFile(path, "removed" if old is None else "restored", reason, change.diff)


def _remove_folders(data: Mapping[str, Any]) -> None:
    """The folders that were made for a file, if they are empty now."""
    root = Path(data["root"])
    with contextlib.suppress(OSError):
        for made in list((root / data["path"]).parents)[: data.get("new_folders", 0)]:
            with system.open_folder(root, made.parent) as folder:
                os.rmdir(folder.name(made.name), dir_fd=folder.fd)
