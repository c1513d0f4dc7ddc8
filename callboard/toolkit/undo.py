"""Reverting a run's changes to files, from what its edits and writes prepared and from its commands' snapshots."""

import contextlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from callboard import threads
from callboard.core.ports.content import ContentStore
from callboard.errors import CallboardError, Refusal
from callboard.guards.secrets import Secrets
from callboard.toolkit import changes
from callboard.toolkit.bounds import Bounds, opened_roots
from callboard.toolkit.changes import FileChange, digest
from callboard.toolkit.entries import FILE, LINK, NOTHING, Entry, read_entry, remove_empty_folders, replace_entry
from callboard.toolkit.patches import apply_patch
from callboard.toolkit.snapshots import Snapshots

FOLDER = "040000"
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
    return data.keys() >= {"root", "path", "before", "after"}


def recorded_changes(root: str, key: str) -> tuple[list[Recorded], bool]:
    """What a command or a merge did, in the form of writes, and whether that is all that it did. It blocks."""
    if not Path(root).is_dir():
        return [], False
    _check_ours([root])
    snapshots = Snapshots(Path(root))
    found, is_whole = snapshots.changes(key, Bounds(Path(root)).shows)
    made = {change.path for change in found if (change.old_mode, change.new_mode) == (NOTHING, FOLDER)}
    files = [change for change in found if FOLDER not in (change.old_mode, change.new_mode)]
    steps: list[Recorded] = []
    for batch in (files[at : at + 200] for at in range(0, len(files), 200)):
        ids = list({blob for change in batch for blob in (change.old, change.new) if blob.strip("0")})
        blobs = dict(zip(ids, snapshots.blobs(ids), strict=True))
        for change in batch:
            old, new = Entry(change.old_mode, blobs.get(change.old)), Entry(change.new_mode, blobs.get(change.new))
            data = {"root": root, "path": change.path, "before": _state(old), "after": _state(new), "entry": old}
            folders = sum(folder.as_posix() in made for folder in Path(change.path).parents)
            steps.append((data | {"new_folders": folders}, True))
    return steps, is_whole


async def undo_changes(calls: Iterable[Recorded], content: ContentStore, *, preview: bool = False) -> list[UndoneFile]:
    """Revert `calls`, which are in the order that they ran. With `preview`, only say what would happen."""
    by_file: dict[Path, list[Recorded]] = {}
    for data, completed in calls:
        by_file.setdefault(Path(data["root"], data["path"]), []).append((data, completed))
    await threads.call(_check_ours, {history[0][0]["root"] for history in by_file.values()})
    results = {}
    # What the run created goes first, since it may stand where something has to come back.
    for path, history in sorted(by_file.items(), key=lambda item: item[1][0][0]["before"] is not None):
        try:
            results[path] = await _undo(path, history, content, preview)
        except (CallboardError, OSError) as error:
            results[path] = UndoneFile(path, "kept", str(error))
    for path in [] if preview else reversed(by_file):
        if results[path].outcome in ("removed", "unchanged") and (first := by_file[path][0][0])["before"] is None:
            await threads.call(remove_empty_folders, Path(first["root"]), first["path"], first.get("new_folders", 0))
    return [results[path] for path in by_file]


def _check_ours(roots: Iterable[str]) -> None:
    if foreign := [root for root in sorted(roots) if not _is_ours(Path(root))]:
        raise Refusal(f"The run changed files in {foreign[0]}, not here, so nothing was undone. Undo it from there.")


def _is_ours(root: Path) -> bool:
    """A journal may have been copied with its project, or have come from a stranger, so its paths prove nothing."""
    here = Path.cwd()
    inside = root.is_relative_to(here) and not {"..", ".git"} & {part.lower() for part in root.relative_to(here).parts}
    return inside or root in opened_roots


async def _undo(path: Path, history: list[Recorded], content: ContentStore, preview: bool) -> UndoneFile:
    first = history[0][0]
    root, name = Path(first["root"]), first["path"]
    bounds, by_command = Bounds(root, Secrets(())), any("entry" in data for data, _ in history)
    found: Entry = await threads.call(read_entry, root, name)
    # A command can make links, and undo then has to replace the link itself.
    checked = Path(name).parent if by_command and found.mode in (LINK, NOTHING) else Path(name)
    if await threads.call(bounds.resolve, checked, write=True) != root / checked:
        raise Refusal("A link has taken its place since.")
    now, old = _state(found), found
    first_mode = next((data["entry"].mode for data, _ in history if "entry" in data), found.mode)
    is_as_it_was = now == first["before"] and (found.data is None or first_mode in (found.mode, NOTHING))
    if is_as_it_was or not any(done or data["after"] == now for data, done in history):
        return UndoneFile(path, "unchanged")
    # Walk back for as long as each call's result is what the next one found. Calls that ran side by side
    # may be listed in another order than they took effect, so the next step is looked up by its hash.
    state, left = now, sorted(history, key=lambda call: call[1])
    while step := next((call for call in reversed(left) if call[0]["after"] == state), None):
        left.remove(step)
        state, data = step[0]["before"], step[0]
        if "entry" in data:
            old = data["entry"]
        else:
            earlier = await _earlier(data, old.data, content)
            old = Entry() if earlier is None else Entry(FILE if old.data is None else old.mode, earlier)
    if old == found:
        raise Refusal("It has changed since the run wrote it.")

    def restore(data: bytes | None) -> bytes | None:
        if digest(data) != now:
            raise Refusal("It has changed since the run wrote it.")
        return old.data

    if not preview:
        await (
            threads.call(replace_entry, root, name, found, old) if by_command else changes.apply(bounds, name, restore)
        )
    partly = "Something else changed it during the run; that change and the run's before it stay."
    is_partial = state != first["before"] and any(done and data["before"] != data["after"] for data, done in left)
    diff = await threads.call(lambda: FileChange(name, found.data, old.data).diff)
    return UndoneFile(path, "removed" if old.data is None else "restored", partly * is_partial, diff)


def _state(entry: Entry) -> str | None:
    return f"link {digest(entry.data)}" if entry.mode == LINK else digest(entry.data)


async def _earlier(data: Mapping[str, Any], after: bytes | None, content: ContentStore) -> bytes | None:
    """A file's bytes before one call. Release 0.1.0 stored them whole, as `undo`."""
    if data["before"] in (None, digest(b"")):
        return data["before"] and b""
    if not (uri := data.get("patch") or data.get("undo")):
        raise Refusal("Its earlier content was not stored.")
    stored = await content.get(uri)
    with contextlib.suppress(ValueError):
        before: bytes = await threads.call(apply_patch, stored, after or b"") if data.get("patch") else stored
        if digest(before) == data["before"]:
            return before
    raise Refusal("The stored copy of its earlier content is damaged.")
