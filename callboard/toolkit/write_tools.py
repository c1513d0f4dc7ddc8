"""The tools that change files: edit and write. Both go from one known hash to another."""

from abc import abstractmethod
from pathlib import Path
from typing import Any, ClassVar

from callboard import threads
from callboard.core.tools.context import ToolContext
from callboard.errors import OutcomeUnknown, StalePreparation
from callboard.messages.effects import Preparation, ToolDefinition, ToolEffectDeclaration
from callboard.toolkit.anchors import as_meant, clip
from callboard.toolkit.built_in import FLAG, OPEN, TEXT, schema
from callboard.toolkit.changes import FileChange, Transform, digest
from callboard.toolkit.read_tools import WorkspaceTool
from callboard.toolkit.workspace import BoundedWorkspace

WRITES = ToolEffectDeclaration("write", reversible=True, paths="path")
CHECK_IT = "[If that is a placeholder or a guess, call write again with the real values and overwrite.]"
ECHOED = 300
"""A file of up to this many bytes is shown back, so that a model sees a placeholder that it wrote."""


class ChangeTool(WorkspaceTool):
    @abstractmethod
    def transform(self, workspace: BoundedWorkspace, arguments: dict[str, Any]) -> Transform: ...

    @abstractmethod
    def report(self, change: FileChange) -> str: ...

    async def prepare(self, arguments: dict[str, Any], context: ToolContext[Any]) -> Preparation:
        workspace = self.workspace.under(context)
        change = await workspace.change(arguments["path"], self.transform(workspace, arguments), preview=True)
        store, folders = context.content, Path(change.path).parents
        data = {
            "root": str(workspace.root),
            "path": change.path,
            "before": digest(change.before),
            "after": digest(change.after),
            "undo": await store.put(change.before) if store is not None and change.before else None,
            "new_folders": sum(not (workspace.root / folder).exists() for folder in folders),
        }
        return Preparation(preview=await threads.call(shortened, change, 32_000), data=data)

    async def execute(self, arguments: dict[str, Any], context: ToolContext[Any]) -> str:
        workspace, path, prepared = self.workspace.under(context), arguments["path"], context.prepared
        transform = self.transform(workspace, arguments)

        def checked(before: bytes | None) -> bytes | None:
            place = workspace.bounds.relative(workspace.bounds.resolve(path))
            if prepared and (place, digest(before)) != (prepared["path"], prepared["before"]):
                raise StalePreparation(f"'{path}' changed after this call was prepared.")
            return transform(before)

        change = await workspace.change(path, checked)
        if change.before == change.after:
            return f"{change.path} already has this content. Nothing changed."
        # No await may follow the change, or a cancel could report a write that happened as cancelled.
        return self.report(change)

    async def reconcile(self, arguments: dict[str, Any], context: ToolContext[Any]) -> str | None:
        prepared = context.prepared
        if prepared:
            now = await self.workspace.under(context).change(prepared["path"], lambda data: data, preview=True)
            if digest(now.before) == prepared["after"]:
                return f"Saved {prepared['path']}."
            if digest(now.before) == prepared["before"]:
                return None
        raise OutcomeUnknown(f"'{arguments['path']}' is neither as it was before the call nor as it would be after")


class WorkspaceEditExecutor(ChangeTool):
    definition = ToolDefinition(
        name="edit",
        description="Change a file that exists: replace the exact text `old` with `new`. "
        "For many lines, give anchor in place of old: FIRST-LAST, by their prefixes in read.",
        parameters=schema("path", path=TEXT, old=TEXT, new=TEXT) | OPEN,
        effects=WRITES,
    )
    unlisted: ClassVar = {
        "anchor": TEXT,
        "replace_all": FLAG,
        "edits": {"type": "array", "items": schema("new", old=TEXT, new=TEXT, anchor=TEXT)},
    }

    def transform(self, workspace: BoundedWorkspace, arguments: dict[str, Any]) -> Transform:
        return workspace.editing(**arguments)

    def report(self, change: FileChange) -> str:
        large = len(change.after or b"") > 1_000_000
        return f"Edited {change.path}." + ("" if large else f"\n{shortened(change, 8000)}")


class WorkspaceWriteExecutor(ChangeTool):
    definition = ToolDefinition(
        name="write",
        description="Create a new text file.",
        parameters=schema("path", "content", path=TEXT, content=TEXT, overwrite=FLAG),
        effects=WRITES,
    )

    def transform(self, workspace: BoundedWorkspace, arguments: dict[str, Any]) -> Transform:
        def transform(before: bytes | None) -> bytes | None:
            meant: dict[str, Any] = arguments | {"content": as_meant(arguments["content"], before or b"")}
            return workspace.writing(**meant)(before)

        return transform

    def report(self, change: FileChange) -> str:
        verb = "Created" if change.before is None else "Replaced"
        after = change.after or b""
        if len(after) > ECHOED:
            return f"{verb} {change.path} ({len(after):,} bytes)."
        return f"{verb} {change.path} with this content:\n{after.decode()}\n{CHECK_IT}"


def shortened(change: FileChange, size: int) -> str:
    text = clip(change.diff, size)
    left = len(change.diff) - len(text)
    return f"{text}\n[The diff goes on for {left:,} more characters.]" if left else text
