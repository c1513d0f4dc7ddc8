"""Reverting a run's edits and writes from what their `prepare` steps recorded."""

import contextlib
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from callboard import threads
from callboard.core.ports.content import ContentStore
from callboard.errors import CallboardError, Refusal
from callboard.guards.secrets import Secrets
from callboard.toolkit import changes, system
from callboard.toolkit.bounds import Bounds, opened_roots
from callboard.toolkit.changes import digest
from callboard.toolkit.patches import apply_patch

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


async def undo_changes(calls: Iterable[Recorded], content: ContentStore, *, preview: bool = False) -> list[UndoneFile]:
    """Revert `calls`, which are in the order that they ran. With `preview`, only say what would happen."""
    by_file: dict[Path, list[Recorded]] = {}
    for data, completed in calls:
        by_file.setdefault(Path(data["root"], data["path"]), []).append((data, completed))
    roots = {history[0][0]["root"] for history in by_file.values()}
    if foreign := await threads.call(lambda: [root for root in sorted(roots) if not _is_ours(Path(root))]):
        raise Refusal(f"The run changed files in {foreign[0]}, not here, so nothing was undone. Undo it from there.")
    results = []
    for path, history in by_file.items():
        try:
            results.append(await _undo(path, history, content, preview))
        except CallboardError as error:
            results.append(UndoneFile(path, "kept", str(error)))
    for result in [] if preview else reversed(results):
        if result.outcome == "removed":
            await threads.call(_remove_folders, by_file[result.path][0][0])
    return results


def _is_ours(root: Path) -> bool:
    """A journal may have been copied with its project, or have come from a stranger, so its paths prove nothing."""
    here = Path.cwd()
    inside = root.is_relative_to(here) and not {"..", ".git"} & {part.lower() for part in root.relative_to(here).parts}
    return inside or root in opened_roots


async def _undo(path: Path, history: list[Recorded], content: ContentStore, preview: bool) -> UndoneFile:
    first = history[0][0]
    bounds, name = Bounds(Path(first["root"]), Secrets(())), first["path"]
    if await threads.call(bounds.resolve, name) != path:
        raise Refusal("A link has taken its place since.")
    old: bytes | None = (await threads.call(changes.plan, bounds, name, lambda data: data)).before
    now = digest(old)
    if now == first["before"] or (not any(done or data["after"] == now for data, done in history)):
        return UndoneFile(path, "unchanged")
    # Walk back for as long as each call's result is what the next one found. Calls that ran side by side
    # may be listed in another order than they took effect, so the next step is looked up by its hash.
    state, left = now, sorted(history, key=lambda call: call[1])
    while step := next((call for call in reversed(left) if call[0]["after"] == state), None):
        left.remove(step)
        state, old = step[0]["before"], await _earlier(step[0], old, content)
    if state == now:
        raise Refusal("It has changed since the run wrote it.")

    def restore(data: bytes | None) -> bytes | None:
        if digest(data) != now:
            raise Refusal("It has changed since the run wrote it.")
        return old

    change = await (
        threads.call(changes.plan, bounds, name, restore) if preview else changes.apply(bounds, name, restore)
    )
    partly = "Something else changed it during the run; that change and the run's before it stay."
    reason = partly if any(completed and data["before"] != data["after"] for data, completed in left) else ""
    return UndoneFile(path, "removed" if old is None else "restored", reason, await threads.call(lambda: change.diff))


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


def _remove_folders(data: Mapping[str, Any]) -> None:
    """The folders that were made for a file, if they are empty now."""
    root = Path(data["root"])
    with contextlib.suppress(OSError):
        for made in list((root / data["path"]).parents)[: data.get("new_folders", 0)]:
            with system.open_folder(root, made.parent) as folder:
                os.rmdir(folder.name(made.name), dir_fd=folder.fd)
