"""The text that `read` shows, as a file of plain UTF-8, which is all that ripgrep can search."""

import io
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

from callboard import threads
from callboard.toolkit import system
from callboard.toolkit.anchors import line_end
from callboard.toolkit.bounds import Bounds
from callboard.toolkit.encoding import SAMPLE_BYTES, Encoding, encoding_of
from callboard.toolkit.reading import reader
from callboard.toolkit.reading.detect import detect
from callboard.toolkit.reading.page import WorkspaceFileKind as Kind
from callboard.toolkit.reading.request import Request
from callboard.toolkit.reading.source import open_source

DOCUMENTS = (Kind.PDF, Kind.DOCX, Kind.PPTX, Kind.XLSX, Kind.LEGACY_OFFICE, Kind.ARCHIVE, Kind.SQLITE, Kind.EMAIL)
UNREAD = {"corrupt", "encrypted", "too_large", "ocr_needed", "unsupported", "missing_extra"}


@dataclass
class Searchable:
    name: str
    kind: Kind
    copy: Path | None = None
    """Where its text is, unless the file itself is plain UTF-8."""
    starts: list[int | str] | None = None
    """For each line of a document, the `start` of the read that shows it."""

    def open(self, root: Path) -> BinaryIO:
        return self.copy.open("rb") if self.copy else system.open_file(root, root / self.name)


def examine(bounds: Bounds, name: str, copy: Path) -> Searchable | None:
    """A text file, which is written to `copy` if need be, or a document that is yet to be parsed."""
    source = open_source(Request(name, str(bounds.root), str(bounds.root / name)), None)
    with source.file:
        detect(source)
        if source.kind not in (Kind.TEXT, Kind.NOTEBOOK, Kind.AAE, *DOCUMENTS) or not bounds.opens(name):
            return None
        if source.kind in DOCUMENTS:
            return Searchable(name, source.kind)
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


async def parse(bounds: Bounds, document: Searchable, copy: Path, seconds_left: Callable[[], float]) -> bool:
    """Write a document's text to `copy`. False if some of it could not be read, or not in time."""
    texts: list[str] = []
    document.copy, document.starts = copy, []
    start: int | str | None = 1
    whole = True
    while start is not None and seconds_left() > 0:
        request = reader.request_for(start, None, None, None)
        request, _ = await threads.call(reader.locate, bounds, f"./{document.name}", request)
        page = await reader.read(request, None, seconds=max(seconds_left(), 1))
        texts.append(page.text + "\n")
        document.starts += [start] * texts[-1].count("\n")
        start, whole = page.next, whole and not UNREAD & {warning.code for warning in page.warnings}
    await threads.call(copy.write_bytes, "".join(texts).encode())
    return whole and start is None
