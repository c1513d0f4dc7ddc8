"""The tools that look at a workspace: read, ls, find and grep."""

import os
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any, ClassVar

from callboard import threads
from callboard.core.tools.context import ToolContext
from callboard.errors import Refusal
from callboard.messages.chat import Image, ToolResult
from callboard.messages.effects import ToolDefinition, ToolEffectDeclaration
from callboard.toolkit.built_in import FLAG, HERE, NUMBER, OPEN, TEXT, BuiltInTool, listing, schema
from callboard.toolkit.reading.page import ReadPage
from callboard.toolkit.workspace import BoundedWorkspace

READS = ToolEffectDeclaration("read", paths="path")
CURSOR = {"type": ["integer", "string"]}
SHORT_FILE = 2000
EMPTY = "The workspace has no files yet, hidden ones aside."
READ_FIRST = (
    "Before anything else, call only read(path), for each file that you need, and wait for the results. "
    "Then do the task."
)


class WorkspaceTool(BuiltInTool):
    def __init__(self, workspace: BoundedWorkspace) -> None:
        self.workspace = workspace
        self.root = workspace.root

    async def briefing(self, context: ToolContext[Any]) -> str:
        outline = await self.workspace.under(context).outline()
        return f"Files in the workspace:\n{outline}" if outline else EMPTY

    async def advice(self, arguments: dict[str, Any], context: ToolContext[Any]) -> str:
        bounds, path = self.workspace.under(context).bounds, arguments.get("path", ".")
        if "\0" in path or Path(os.path.realpath(bounds.root / os.path.expanduser(path))).is_relative_to(bounds.root):
            return await super().advice(arguments, context)
        return f"Call again with a path inside it. The nearest paths: {await threads.call(bounds.nearest, path)}."


class WorkspaceReadExecutor(WorkspaceTool):
    definition = ToolDefinition(
        name="read",
        # No example values here: small models copy them into their calls.
        description="Read a file: text, PDF, Office, image, archive or SQLite. "
        "Only a long file needs more than path: start and limit choose lines or pages.",
        parameters=schema("path", path=TEXT) | OPEN,
        effects=READS,
        timeout=300,
    )
    unlisted: ClassVar = {"start": CURSOR, "limit": NUMBER, "member": TEXT, "encoding": TEXT}

    async def execute(self, arguments: dict[str, Any], context: ToolContext[Any]) -> str | ToolResult:
        workspace = self.workspace.under(context)
        try:
            page = await workspace.read(**arguments)
        except Refusal:
            if len(arguments) > 1 and (whole := await self._if_short(context, arguments)):
                return whole
            raise
        if page.truncated and "limit" in arguments and str(arguments.get("start", 1)) in ("0", "1"):
            return await self._if_short(context, arguments) or result_of(page, arguments["path"])
        return result_of(page, arguments["path"])

    async def _if_short(self, context: ToolContext[Any], arguments: dict[str, Any]) -> str | ToolResult | None:
        """A short file whole. It costs less than the turn in which a model mends the arguments that it made up."""
        workspace, path, encoding = self.workspace.under(context), arguments["path"], arguments.get("encoding")
        # Looked at as nobody, since lines that the model is not shown must not count as seen when it edits.
        page = await self.workspace.under(replace(context, task_id="", agent="")).read(path, encoding=encoding)
        several = page.kind in ("archive", "sqlite") or (page.document and len(page.document.sheets) > 1)
        if several or page.archive or page.picture or page.truncated or len(page.text) > SHORT_FILE:
            return None
        shown = await workspace.read(path, encoding=encoding) if page.first_line else page
        return result_of(shown, f"{path} (the whole file)")

    async def briefing(self, context: ToolContext[Any]) -> str:
        files = await super().briefing(context)
        return files if files == EMPTY else f"{files}\n{READ_FIRST}"


class WorkspaceListExecutor(WorkspaceTool):
    definition = ToolDefinition(
        name="ls", description="List the names in a folder.", parameters=schema(path=HERE), effects=READS
    )

    async def execute(self, arguments: dict[str, Any], context: ToolContext[Any]) -> str:
        workspace, path = self.workspace.under(context), arguments.get("path", ".")
        entries = await workspace.ls(path)
        place = workspace.bounds.resolve(path)
        folder = place if place.is_dir() else place.parent
        # Whole paths, which a model can pass on as they are.
        lines = (workspace.bounds.relative(folder / entry.name) + "/" * entry.is_folder for entry in entries[:1000])
        more = f"The folder has {len(entries):,} entries. Use find with a pattern for the rest."
        return listing(map(one_line, lines), more, truncated=len(entries) > 1000) or "The folder is empty."


class WorkspaceFindExecutor(WorkspaceTool):
    definition = ToolDefinition(
        name="find",
        description="Find files by name or glob, like *.py.",
        parameters=schema("pattern", pattern=TEXT, path=HERE),
        effects=READS,
    )

    async def execute(self, arguments: dict[str, Any], context: ToolContext[Any]) -> str:
        found = await self.workspace.under(context).find(**arguments)
        more = "There are more. Narrow the pattern or the path."
        text = listing(map(one_line, found.paths), more, truncated=found.truncated)
        return text or "No file has such a name. Use ls to see what there is, or grep to search inside files."


class WorkspaceSearchExecutor(WorkspaceTool):
    definition = ToolDefinition(
        name="grep",
        description="Search inside text files with a regular expression.",
        parameters=schema(
            "pattern", pattern=TEXT, path=HERE, glob=TEXT, literal=FLAG, ignore_case=FLAG, context=NUMBER
        ),
        effects=READS,
    )

    async def execute(self, arguments: dict[str, Any], context: ToolContext[Any]) -> str:
        found = await self.workspace.under(context).search(**arguments)
        ordered = sorted((*found.matches, *found.context), key=lambda match: (match.path, match.line))
        lines = (
            line
            for path, matches in groupby(ordered, lambda match: match.path)
            for line in (one_line(path), *(f"{match.anchor}|{match.text}" for match in matches))
        )
        text = listing(lines, "There are more. Narrow the pattern, path or glob.", truncated=found.truncated)
        return text or "No matches. PDF, Office and ignored files are not searched: use read on those."


def result_of(page: ReadPage, name: str = "", *, anchors: bool = True) -> str | ToolResult:
    """It says what it is of, since many chat templates leave out which call a result belongs to."""
    text = (f"Contents of {one_line(name[:200])}:\n" if name else "") + page.render(anchors=anchors)
    if page.picture is None:
        return text
    media_type = "image/png" if page.picture.startswith(b"\x89PNG") else "image/jpeg"
    return ToolResult(text=text, images=(Image(data=page.picture, media_type=media_type),))


def one_line(path: str) -> str:
    return path if path.isprintable() else repr(path)
