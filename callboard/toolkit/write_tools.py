"""The tools that change files: edit and write. Both go from one known hash to another."""

from abc import abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from callboard import threads
from callboard.core.redaction import MARK, Redactor
from callboard.core.tools.context import ToolContext
from callboard.errors import OutcomeUnknown, Refusal, StalePreparation
from callboard.guards.access import Access
from callboard.messages.effects import Preparation, ToolDefinition, ToolEffectDeclaration
from callboard.toolkit import changes
from callboard.toolkit.anchors import clip, refuse_copied_anchor
from callboard.toolkit.built_in import FROM_JSON, Arguments, Text
from callboard.toolkit.changes import FileChange, Transform, digest
from callboard.toolkit.encoding import encoding_of, text_of
from callboard.toolkit.patches import make_patch
from callboard.toolkit.read_tools import WorkspaceTool
from callboard.toolkit.saving import saved
from callboard.toolkit.seen import Seen, lines_of
from callboard.toolkit.workspace import BoundedWorkspace

WRITES = ToolEffectDeclaration("write", reversible=True, paths="path")
SHOWN_BYTES = 8000


class ChangeTool(WorkspaceTool):
    @abstractmethod
    def transform(self, workspace: BoundedWorkspace, arguments: dict[str, Any], seen: Seen | None) -> Transform:
        """`seen` is None once the change has been checked against it."""

    @abstractmethod
    def report(self, change: FileChange, redactor: Redactor) -> str: ...

    def _notes_after(self, change: FileChange, seen: Seen, context: ToolContext[Any]) -> dict[str, Any]:
        return seen.after(*(lines_of(text_of(data or b"")) for data in (change.before, change.after)))

    async def prepare(self, arguments: dict[str, Any], context: ToolContext[Any]) -> Preparation:
        preparation, patch = await threads.call(self._plan, arguments, context)
        stored = await context.content.put(patch) if context.content is not None and patch else None
        return Preparation(preview=preparation.preview, data=preparation.data | {"patch": stored})

    async def execute(self, arguments: dict[str, Any], context: ToolContext[Any]) -> str:
        workspace, path = self.workspace.under(context), arguments["path"]
        prepared = context.prepared or (await self.prepare(arguments, replace(context, content=None))).data
        report = ""

        def checked(before: bytes | None) -> bytes | None:
            nonlocal report
            place = workspace.bounds.relative(workspace.bounds.resolve(path))
            if (place, digest(before)) != (prepared["path"], prepared["before"]):
                raise StalePreparation(f"'{path}' changed after this call was prepared.")
            change = FileChange(place, before, self.transform(workspace, arguments, None)(before))
            unchanged = f"{place} already has this content. Nothing changed."
            report = unchanged if before == change.after else self.report(change, context.redactor)
            return change.after

        await workspace.change(path, checked)
        # No await may follow the change, or a cancel could report a write that happened as cancelled.
        context.notes.update(prepared.get("seen", {}))
        return report

    async def reconcile(self, arguments: dict[str, Any], context: ToolContext[Any]) -> str | None:
        prepared = context.prepared
        if prepared:
            now = await self.workspace.under(context).change(prepared["path"], lambda data: data, preview=True)
            if digest(now.before) == prepared["after"]:
                context.notes.update(prepared.get("seen", {}))
                return f"Saved {prepared['path']}."
            if digest(now.before) == prepared["before"]:
                return None
        raise OutcomeUnknown(f"'{arguments['path']}' is neither as it was before the call nor as it would be after")

    def _plan(self, arguments: dict[str, Any], context: ToolContext[Any]) -> tuple[Preparation, bytes | None]:
        workspace, path = self.workspace.under(context), arguments["path"]
        seen = workspace.seen(path)
        change = changes.plan(workspace.bounds, path, self.transform(workspace, arguments, seen))
        secrets = _secrets_kept(change, context.redactor)
        data = {
            "root": str(workspace.root),
            "path": change.path,
            "before": digest(change.before),
            "after": digest(change.after),
            "new_folders": sum(not (workspace.root / folder).exists() for folder in Path(change.path).parents),
            "seen": self._notes_after(change, seen, context),
        }
        patch = make_patch(change.before, change.after or b"", secrets) if change.before else None
        return Preparation(preview=shortened(change, 32_000, context.redactor), data=data), patch


class Replacement(Arguments):
    old: Text | None = Field(None, description="The exact text to replace, without anchors. It must occur once.")
    new: Text | None = Field(None, description="The text to put in its place.")
    anchor: Text | None = Field(
        None, description="In place of old: a line's anchor from read, or a range, like 12:a3f-15:07c."
    )
    replace_all: bool = Field(False, description="Replace every occurrence of old.")


class EditArguments(Replacement):
    path: Text = Field(description="The file to change.")
    edits: Annotated[list[Replacement], FROM_JSON] | None = Field(
        None, description="Several replacements, each in the file as it is now. All are made, or none."
    )
    encoding: Text | None = Field(None, description="The file's encoding, where it could only be guessed.")


class WorkspaceEditExecutor(ChangeTool):
    """The tool `edit`, which changes a part of a text file."""

    _arguments = EditArguments
    definition = ToolDefinition(
        name="edit",
        description="Change part of a text file: replace exact text, or the lines at an anchor.",
        parameters=EditArguments.parameters(),
        effects=WRITES,
    )

    def transform(self, workspace: BoundedWorkspace, arguments: dict[str, Any], seen: Seen | None) -> Transform:
        return workspace.editing(**arguments, seen=seen)

    def report(self, change: FileChange, redactor: Redactor) -> str:
        large = len(change.after or b"") > 1_000_000
        return f"Edited {change.path}." + ("" if large else f"\n{shortened(change, SHOWN_BYTES, redactor)}")


class WriteArguments(Arguments):
    path: Text = Field(description="The file to write. Its folders are made as needed.")
    content: Text = Field(description="All of its text.")
    overwrite: bool = Field(False, description="Replace a file that exists. Read it first.")
    encoding: Text | None = Field(None, description="By default UTF-8, or the encoding of the file that is replaced.")


class WorkspaceWriteExecutor(ChangeTool):
    """The tool `write`, which creates or replaces a text file."""

    _arguments = WriteArguments
    definition = ToolDefinition(
        name="write",
        description="Create a text file, or replace one whole.",
        parameters=WriteArguments.parameters(),
        effects=WRITES,
    )

    def transform(self, workspace: BoundedWorkspace, arguments: dict[str, Any], seen: Seen | None) -> Transform:
        def transform(before: bytes | None) -> bytes | None:
            path = arguments["path"]
            changes.check_overwrite(path, before, arguments.get("overwrite", False))
            if before and workspace.bounds.for_tool("read").denies(str(workspace.bounds.resolve(path))):
                raise Refusal(f"'{path}' may not be read, so it may not be replaced either. Choose another name.")
            refuse_copied_anchor(arguments["content"], text_of(before or b""))
            return saved(path, before, arguments["content"], arguments.get("encoding"))

        return transform

    def report(self, change: FileChange, redactor: Redactor) -> str:
        return (
            f"{'Created' if change.before is None else 'Replaced'} {change.path} ({len(change.after or b''):,} bytes)."
        )

    def _notes_after(self, change: FileChange, seen: Seen, context: ToolContext[Any]) -> dict[str, Any]:
        """Refuse, once, to replace lines that the agent has not been shown."""
        old, new = (lines_of(text_of(data or b"")) for data in (change.before, change.after))
        unseen = sorted(set(range(1, len(old) + 1)) - seen.among(old))
        if unseen and old != new and not self._cleared(change, seen, context):
            seen.add(1, old)
            why = (
                "has changed since you read it, or you saw only a part" if seen else "exists, and you have not read it"
            )
            raise Refusal(
                f"Nothing was written: '{change.path}' {why}. Keep what should stay, or use edit. "
                f"To replace it all the same, call write again.\n{_losses(change, old, new, unseen, context.redactor)}"
            )
        return seen.after([], new)

    def _cleared(self, change: FileChange, seen: Seen, context: ToolContext[Any]) -> bool:
        """Whether this very change had already started before a crash, or a person has to approve its diff."""
        if context.prepared.get("before") == digest(change.before):
            return True
        return not seen and Access.of(context).judge(self.definition, {"path": change.path}).answer == "ask"


def _losses(change: FileChange, old: list[str], new: list[str], unseen: list[int], redactor: Redactor) -> str:
    staying = set(new)
    lost = [number for number in unseen if old[number - 1] not in staying]
    if not lost:
        return f"It would make this change:\n{shortened(change, SHOWN_BYTES, redactor)}"
    text = redactor.text("\n".join(f"{number}: {old[number - 1]}" for number in lost[:2000]))
    shown = clip(text, SHOWN_BYTES)
    more = f"\n[And more, up to line {lost[-1]:,}.]" * (shown != text or len(lost) > 2000)
    return f"It would lose these lines, {len(lost):,} in all:\n{shown}{more}"


def _secrets_kept(change: FileChange, redactor: Redactor) -> list[bytes]:
    """The secrets in a file, as its bytes. The model sees only a mark for each, so a change must leave them there."""
    if not change.before or not (encoding := encoding_of(change.before)):
        return []
    old, after = encoding.decode(change.before), change.after or b""
    found = set(redactor._pattern.findall(old)) if redactor._pattern else set()
    secrets = [secret.encode(encoding.name, "replace") for secret in found]
    more_marks = bool(secrets) and text_of(after).count(MARK) > old.count(MARK)
    if any(after.count(secret) < (change.before.count(secret) if more_marks else 1) for secret in secrets):
        raise Refusal(
            f"'{change.path}' holds a secret, which you see as {MARK}, and this change would destroy it. "
            "Use edit, and leave that part of the file as it is."
        )
    return secrets


def shortened(change: FileChange, size: int, redactor: Redactor) -> str:
    whole = redactor.text(change.diff)
    text = clip(whole, size)
    return f"{text}\n[The diff goes on for {len(whole) - len(text):,} more characters.]" if text != whole else text
