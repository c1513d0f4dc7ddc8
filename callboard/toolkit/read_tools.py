"""The tools that look at a workspace: read, ls, find and grep."""

import os
from itertools import groupby
from pathlib import Path
from typing import Any

from pydantic import Field

from callboard import threads
from callboard.core.tools.context import ToolContext
from callboard.messages.chat import Image, ToolResult
from callboard.messages.effects import ToolDefinition, ToolEffectDeclaration
from callboard.toolkit.built_in import Arguments, BuiltInTool, Text, listing
from callboard.toolkit.reading.page import ReadPage
from callboard.toolkit.workspace import BoundedWorkspace

READS = ToolEffectDeclaration("read", paths="path")


class PathArguments(Arguments):
    path: Text = Field(".", description="A folder or file in the workspace.")


class ReadArguments(Arguments):
    path: Text = Field(description="A file in the workspace.")
    start: int | str | None = Field(None, description="The first line, PDF page or slide, from 1.")
    limit: int | None = Field(None, description="How many of those at most. By default as many as fit in 64 KiB.")
    member: Text | None = Field(None, description="A file in an archive, an attachment, a sheet or a database's table.")
    encoding: Text | None = Field(None, description="For a text file whose encoding was guessed wrongly.")


class FindArguments(PathArguments):
    pattern: Text = Field(description="Part of a name, or a glob like *.py or src/**/*.{ts,tsx}.")


class GrepArguments(PathArguments):
    pattern: Text = Field(description="A regular expression, in ripgrep's syntax.")
    glob: Text | None = Field(None, description="Only the files that match, like *.py. A leading ! leaves them out.")
    literal: bool = Field(False, description="Take the pattern as plain text.")
    ignore_case: bool = Field(False, description="Match in any letter case.")
    context: int = Field(0, description="Lines to show around each match, up to 20.")


class WorkspaceTool(BuiltInTool):
    root: Path

    def __init__(self, workspace: BoundedWorkspace) -> None:
        self.workspace = workspace
        self.root = workspace.root

    async def briefing(self, context: ToolContext[Any]) -> str:
        outline = await self.workspace.under(context).outline()
        return f"Files in the workspace:\n{outline}" if outline else "The workspace has no files to list."

    async def advice(self, arguments: dict[str, Any], context: ToolContext[Any]) -> str:
        bounds, path = self.workspace.under(context).bounds, arguments.get("path", ".")

        def nearest_inside() -> str:
            inside = "\0" in path or (bounds.root / os.path.expanduser(path)).resolve().is_relative_to(bounds.root)
            return "" if inside else f"Call again with a path inside it. The nearest paths: {bounds.nearest(path)}."

        return await threads.call(nearest_inside) or await super().advice(arguments, context)


class WorkspaceReadExecutor(WorkspaceTool):
    """The tool `read`, which gives a file as text, a page at a time."""

    _arguments = ReadArguments
    definition = ToolDefinition(
        name="read",
        description="Read a file: text, PDF, Office, e-mail, image, archive or SQLite. "
        "Each line of a text file starts with an anchor for edit, like 12:a3f|, which is not part of the file.",
        parameters=ReadArguments.parameters(),
        effects=READS,
        timeout=300,
    )

    async def execute(self, arguments: dict[str, Any], context: ToolContext[Any]) -> str | ToolResult:
        return result_of(await self.workspace.under(context).read(**arguments), arguments["path"])


class WorkspaceListExecutor(WorkspaceTool):
    _arguments = PathArguments
    definition = ToolDefinition(
        name="ls", description="List the names in a folder.", parameters=PathArguments.parameters(), effects=READS
    )

    async def execute(self, arguments: dict[str, Any], context: ToolContext[Any]) -> str:
        workspace, path = self.workspace.under(context), arguments.get("path", ".")
        entries = await workspace.ls(path)
        place = await threads.call(workspace.bounds.resolve, path)
        folder = place if await threads.call(place.is_dir) else place.parent
        # Whole paths, which a model can pass on as they are.
        lines = (workspace.bounds.relative(folder / entry.name) + "/" * entry.is_folder for entry in entries[:1000])
        more = f"The folder has {len(entries):,} entries. Use find with a pattern for the rest."
        return listing(map(one_line, lines), more, truncated=len(entries) > 1000) or "The folder is empty."


class WorkspaceFindExecutor(WorkspaceTool):
    _arguments = FindArguments
    definition = ToolDefinition(
        name="find",
        description="Find files by name or glob, like *.py.",
        parameters=FindArguments.parameters(),
        effects=READS,
    )

    async def execute(self, arguments: dict[str, Any], context: ToolContext[Any]) -> str:
        found = await self.workspace.under(context).find(**arguments)
        more = "There are more. Narrow the pattern or the path."
        text = listing(map(one_line, found.paths), more, truncated=found.truncated)
        return text or "No file has such a name. Use ls to see what there is, or grep to search inside files."


class WorkspaceSearchExecutor(WorkspaceTool):
    """The tool `grep`, which searches in text files and documents."""

    _arguments = GrepArguments
    definition = ToolDefinition(
        name="grep",
        description="Search inside text files and documents with a regular expression.",
        parameters=GrepArguments.parameters(),
        effects=READS,
    )

    async def execute(self, arguments: dict[str, Any], context: ToolContext[Any]) -> str:
        found = await self.workspace.under(context).search(**arguments)
        ordered = sorted((*found.matches, *found.context), key=lambda match: (match.path, match.line))
        lines = (
            line
            for path, matches in groupby(ordered, lambda match: match.path)
            for line in (
                one_line(path),
                *(f"{match.anchor or f'start={match.start}'}|{match.text}" for match in matches),
            )
        )
        text = listing(lines, "There are more. Narrow the pattern, path or glob.", truncated=found.truncated)
        notes = {
            "These are searched in full only when `path` or `glob` names them": found.skipped,
            "These could not be searched in full, and read says why": found.unread,
        }
        left_out = (f"[{note}: {_some(paths)}.]" for note, paths in notes.items() if paths)
        return "\n".join([text or "No matches. An ignored file is searched only when `path` names it.", *left_out])


def result_of(page: ReadPage, name: str = "", *, anchors: bool = True) -> str | ToolResult:
    text = (f"Contents of {one_line(name[:200])}:\n" if name else "") + page.render(anchors=anchors)
    if page.picture is None:
        return text
    media_type = "image/png" if page.picture.startswith(b"\x89PNG") else "image/jpeg"
    return ToolResult(text=text, images=(Image(data=page.picture, media_type=media_type),))


def _some(paths: tuple[str, ...]) -> str:
    return ", ".join(one_line(path)[:100] for path in paths[:3]) + f" and {len(paths) - 3:,} more" * (len(paths) > 3)


def one_line(path: str) -> str:
    return path if path.isprintable() else repr(path)
