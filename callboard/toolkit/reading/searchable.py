"""The text that `read` shows, as a file of plain UTF-8, which is all that ripgrep can search."""

import io
import shutil
import time
from bisect import bisect_right
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

import anyio

from callboard import threads
from callboard.toolkit import system
from callboard.toolkit.anchors import line_end
from callboard.toolkit.bounds import Bounds
from callboard.toolkit.encoding import SAMPLE_BYTES, Encoding, encoding_of
from callboard.toolkit.reading import reader
from callboard.toolkit.reading.detect import detect, kind_by_name
from callboard.toolkit.reading.page import ReadPage
from callboard.toolkit.reading.page import WorkspaceFileKind as Kind
from callboard.toolkit.reading.request import Request, request_for
from callboard.toolkit.reading.source import is_in_use, open_source, version_of

NO_TEXT = (Kind.IMAGE, Kind.RAW, Kind.BINARY)
PASSING = {"too_large", "corrupt", "missing_extra"}
"""With more time, memory or libraries, the same file may read better."""
KEPT_BYTES = 512 * 1024
LAST_PAGE_SECONDS = 20
"""A page that was begun in time may be finished."""
UNREAD = {"corrupt", "encrypted", "too_large", "ocr_needed", "unsupported", "missing_extra"}


@dataclass
class Searchable:
    name: str
    kind: Kind
    copy: Path | None = None
    """Where its text is, unless the file itself is plain UTF-8."""
    starts: list[tuple[int, int | str]] | None = None
    """For each page of a document, its first line in `copy` and the `start` of the read that shows it."""
    unread: bool = False
    unfinished: bool = True
    size: int = 0

    def start_for(self, line: int) -> int | str | None:
        return self.starts[bisect_right(self.starts, line, key=lambda page: page[0]) - 1][1] if self.starts else None

    def open(self, root: Path) -> BinaryIO:
        return self.copy.open("rb") if self.copy else system.open_file(root, root / self.name)


def examine(bounds: Bounds, name: str, copy: Path) -> Searchable | None:
    """A text file, which is written to `copy` if need be, or a document that is yet to be parsed."""
    if is_in_use(path := str(bounds.root / name)):
        return Searchable(name, Kind.SQLITE) if not name.endswith("-shm") and bounds.opens(name) else None
    source = open_source(Request(name, str(bounds.root), path), None)
    with source.file:
        detect(source)
        if source.kind in NO_TEXT or not bounds.opens(name):
            return None
        if source.kind not in (Kind.TEXT, Kind.AAE):
            named = kind_by_name(source) if source.format == "zip" else None  # Office files are ZIP archives.
            return Searchable(name, named or source.kind, size=source.size or 0)
        if not (form := _forms(source.version())):
            sample = source.head(SAMPLE_BYTES)
            found = encoding_of(sample) or Encoding("utf-8")
            form.append((found, line_end(found.decode(sample))))
        encoding, end = form[0]
        if (encoding.name, encoding.mark, end) == ("utf-8", b"", "\n"):
            return Searchable(name, Kind.TEXT)
        source.file.seek(len(encoding.mark))
        with (
            io.TextIOWrapper(source.file, encoding.name, "replace", newline=None if end == "\r" else "") as text,
            copy.open("w", encoding="utf-8", errors="replace", newline="") as out,
        ):
            shutil.copyfileobj(text, out)
        return Searchable(name, Kind.TEXT, copy)


@lru_cache(maxsize=20_000)
def _forms(version: object) -> list[tuple[Encoding, str]]:
    """A place for a file's encoding and line ending, since a guess takes far longer than a search."""
    return []


@lru_cache(maxsize=256)
def _pages(version: object) -> dict[int | str, ReadPage]:
    """A place for a document's first pages, by their `start`, so that the next search need not parse them."""
    return {}


async def parse(bounds: Bounds, document: Searchable, copy: Path, deadline: float, most_bytes: int) -> None:
    """Write a document's text to `copy`, as far as the time allows and until it has `most_bytes`."""
    request, _ = await threads.call(reader.locate, bounds, f"./{document.name}", Request(""))
    kept = _pages(await threads.call(version_of, request.path, *request.sidecars.values()))
    document.copy, document.starts = copy, []
    start: int | str | None = 1
    line = 1
    async with await anyio.open_file(copy, "wb") as out:
        while start is not None and (size := await out.tell()) < most_bytes:
            if (page := kept.get(start)) is None:
                if (seconds := deadline - time.monotonic()) <= 0:
                    break
                place = request_for(start, None, None, None)
                wanted = replace(request, start=place.start, offset=place.offset)
                page = await reader.read(wanted, None, seconds=seconds + LAST_PAGE_SECONDS)
                if size < KEPT_BYTES and page.next != start and not PASSING & {each.code for each in page.warnings}:
                    kept[start] = page
            await out.write(page.text.encode() + b"\n")
            document.starts.append((line, start))
            document.unread |= any(warning.code in UNREAD for warning in page.warnings)
            start, line = page.next, line + page.text.count("\n") + 1
    document.unfinished = start is not None
