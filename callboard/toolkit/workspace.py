"""A folder that tools cannot leave."""

import copy
import os
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, Self

from callboard import threads
from callboard.core.tools.context import ToolContext
from callboard.errors import ConfigurationError, Refusal
from callboard.guards.access import Access
from callboard.guards.secrets import DEFAULT_SECRETS, Secrets
from callboard.guards.secrets import SECRETS as SECRETS
from callboard.kinds import check_kinds
from callboard.toolkit import changes, search
from callboard.toolkit.anchors import printable
from callboard.toolkit.bounds import BULKY, Bounds, opened_roots
from callboard.toolkit.changes import FileChange, Transform
from callboard.toolkit.editing import Document, Edit
from callboard.toolkit.encoding import text_of
from callboard.toolkit.reading import reader
from callboard.toolkit.reading.ocr import OcrEngine
from callboard.toolkit.reading.page import ReadPage
from callboard.toolkit.seen import Seen, lines_of

StrPath = str | os.PathLike[str]
Edits = Iterable[Edit | Mapping[str, Any]]


@dataclass(frozen=True)
class FolderEntry:
    name: str
    is_folder: bool
    size: int | None


class BoundedWorkspace:
    """Reads, searches and changes the files under `root`, and no others. A refusal raises `Refusal`.

    Args:
        secrets: globs for the names that nothing may read or write.
        protected: more files and folders that nothing may read or write.
        readers: formats of your own, tried before the built-in ones.
        ocr: reads scans and pictures that have no sidecar, such as `TesseractOcr()`.
        parse_timeout: seconds that a parser may spend on one read.
    """

    def __init__(
        self,
        root: StrPath = ".",
        *,
        secrets: Iterable[str] = SECRETS,
        protected: Iterable[StrPath] = (),
        readers: Iterable[reader.Reader] = (),
        ocr: OcrEngine | None = None,
        parse_timeout: float = 60,
    ) -> None:
        check_kinds("A workspace", locals())
        self.root = Path(root).expanduser().resolve()
        if not self.root.is_dir():
            raise ConfigurationError(f"The workspace {self.root} is not a folder. Create it, or name another.")
        if isinstance(secrets, str) or isinstance(protected, str):
            raise ConfigurationError('`secrets` and `protected` are lists, like ["*.key"].')
        hidden = DEFAULT_SECRETS if secrets is SECRETS else Secrets(tuple(secrets))
        self.bounds = Bounds(self.root, hidden, tuple((self.root / path).resolve() for path in protected))
        opened_roots.add(self.root)
        self._readers, self._ocr, self._parse_timeout = list(readers), ocr, parse_timeout
        self._notes: MutableMapping[str, Any] = {}
        self._reply_id = ""

    def register_reader(self, format: reader.Reader) -> None:
        """Add a reader for a format. It is tried before those that came earlier."""
        self._readers.insert(0, format)

    def under(self, context: ToolContext[Any]) -> Self:
        """This workspace as one call sees it: in its task's worktree, and without the journal and what is denied."""
        view = copy.copy(self)
        view.root, protected = (access := Access.of(context)).there(self.root), self.bounds.protected
        if access.worktree:
            protected = tuple(map(access.there, (*protected, *access.protected)))
        view.bounds = replace(self.bounds, root=view.root, protected=protected, access=access)
        view._notes, view._reply_id = context.notes, context.reply_id or context.call_id
        return view

    async def read(
        self,
        path: StrPath,
        *,
        start: int | str | None = None,
        limit: int | None = None,
        member: str | None = None,
        encoding: str | None = None,
    ) -> ReadPage:
        """A page of any file, or of a `data:` URL.

        Args:
            start: a line, a PDF's page or a slide, from 1; or the `next` of the page before.
            limit: how many of those at most.
            member: a file in an archive, a sheet of a workbook or a table of a database.
            encoding: for a text file whose encoding was guessed wrongly.
        """
        request = reader.request_for(start, limit, member, encoding)
        request, data = await threads.call(reader.locate, self.bounds, os.fspath(path), request)
        async with self.bounds.explaining(path):
            page = await reader.read(request, data, self._readers, self._ocr, self._parse_timeout)
        if page.first_line and data is None:
            if not self._reply_id and len(self._notes) > 10_000:
                self._notes.clear()  # Outside a run, nothing else would ever let go of them.
            Seen(self._notes, Path(request.path), self._reply_id).add(page.first_line, lines_of(page.text))
        return page

    async def ls(self, path: StrPath = ".") -> list[FolderEntry]:
        """The entries of a folder, or the one entry of a file."""

        def look() -> list[tuple[str, bool, int | None]]:
            place = self.bounds.resolve(path)
            return [(place.name, False, place.stat().st_size)] if place.is_file() else self.bounds.entries(place)

        async with self.bounds.explaining(path):
            entries = await threads.call(look)
        return [FolderEntry(printable(name), is_folder, size) for name, is_folder, size in entries]

    async def outline(self, most: int = 60) -> str:
        """The shallowest `most` paths, for a prompt."""

        def paths() -> list[tuple[str, bool]]:
            walk = ((path, is_folder) for path, is_folder in self.bounds.walk() if path.isprintable())
            plain = (found for found in walk if not (name := Path(found[0]).name).startswith(".") and name not in BULKY)
            return list(islice(plain, most + 1))

        found = await threads.call(paths)
        names: list[str] = []
        for path, is_folder in found[:most]:
            if sum(map(len, names)) + len(path) > 25 * most:
                break
            names.append(path + "/" * is_folder)
        leaves = [
            name for name in names if not (name[-1] == "/" and any(n != name and n.startswith(name) for n in names))
        ]
        return "\n".join(sorted(leaves) + ["(and more: use ls or find)"] * (len(names) < len(found)))

    async def find(self, pattern: str = "*", path: StrPath = ".", *, limit: int = 200) -> search.FoundPaths:
        """Files by a glob or a part of their name, without those that `.gitignore` names."""
        return await search.find(self.bounds, pattern, os.fspath(path), limit)

    async def search(
        self,
        pattern: str,
        path: StrPath = ".",
        *,
        glob: str | Sequence[str] | None = None,
        literal: bool = False,
        ignore_case: bool = False,
        context: int = 0,
        limit: int = 200,
    ) -> search.SearchResult:
        """Lines that match a regular expression. A `glob` that starts with `!` leaves files out."""
        globs = [each for each in ([glob] if isinstance(glob, str) else glob or ()) if each]
        flags = ["--fixed-strings"] * literal + ["--ignore-case"] * ignore_case
        return await search.grep(self.bounds, pattern, os.fspath(path), globs, flags, context, limit)

    async def edit(
        self,
        path: StrPath,
        old: str | None = None,
        new: str | None = None,
        *,
        anchor: str | None = None,
        replace_all: bool = False,
        edits: Edits | None = None,
        encoding: str | None = None,
        preview: bool = False,
    ) -> FileChange:
        """Replace exact text that occurs once, or the lines at an anchor. All `edits` are made, or none."""
        seen: Seen = await threads.call(self.seen, path)
        notes: dict[str, Any] = {}
        edit = self.editing(
            path, old, new, anchor=anchor, replace_all=replace_all, edits=edits, encoding=encoding, seen=seen
        )

        def transform(before: bytes | None) -> bytes | None:
            after = edit(before)
            if seen and not preview:
                notes.update(seen.after(lines_of(text_of(before or b"")), lines_of(text_of(after or b""))))
            return after

        change = await self.change(path, transform, preview=preview)
        self._notes.update(notes)
        return change

    async def write(
        self, path: StrPath, content: str | bytes, *, overwrite: bool = False, preview: bool = False
    ) -> FileChange:
        """Create a file and its folders. Text is saved as UTF-8, with its line endings as given."""
        if not isinstance(content, str | bytes):
            raise Refusal(f"The content of '{path}' must be text or bytes, not {type(content).__name__}.")

        def transform(before: bytes | None) -> bytes:
            changes.check_overwrite(os.fspath(path), before, overwrite)
            return printable(content).encode() if isinstance(content, str) else content

        return await self.change(path, transform, preview=preview)

    async def change(self, path: StrPath, transform: Transform, *, preview: bool = False) -> FileChange:
        """Give a file the bytes that `transform` makes of its present ones, atomically."""
        if preview:
            planned: FileChange = await threads.call(changes.plan, self.bounds, os.fspath(path), transform)
            return planned
        return await changes.apply(self.bounds, os.fspath(path), transform)

    def editing(
        self,
        path: StrPath,
        old: str | None = None,
        new: str | None = None,
        *,
        anchor: str | None = None,
        replace_all: bool = False,
        edits: Edits | None = None,
        encoding: str | None = None,
        seen: Seen | None = None,
    ) -> Transform:
        try:
            steps = [step if isinstance(step, Edit) else Edit(**step) for step in edits or ()]
        except TypeError:
            raise Refusal("Each of `edits` has `new`, and `old` or `anchor`.") from None
        if old or new or not steps:
            steps.insert(0, Edit(old, new, anchor, replace_all))

        def transform(before: bytes | None) -> bytes:
            if before is None:
                raise FileNotFoundError
            return Document(os.fspath(path), before, encoding).edited(steps, seen)

        return transform

    def seen(self, path: StrPath) -> Seen:
        return Seen(self._notes, self.bounds.resolve(path, write=True), self._reply_id)
