"""A file on its way through a reader, and the cutting of a reader's output into a page."""

import importlib
import io
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path, PurePath
from types import ModuleType
from typing import BinaryIO

from callboard.errors import CallboardError, MissingExtra, Refusal, describe
from callboard.toolkit import system
from callboard.toolkit.anchors import clip, printable
from callboard.toolkit.encoding import text_of
from callboard.toolkit.reading.page import (
    ReadPage,
    ReadWarning,
    WorkspaceArchiveMetadata,
    WorkspaceDocumentMetadata,
    WorkspaceFileKind,
    WorkspaceMediaMetadata,
    WorkspaceReadDetection,
    WorkspaceReaderStep,
)

MIB = 1024 * 1024
TEXT_BYTES = 61 * 1024
"""A page's text with its anchors. The rest of 64 KiB is for warnings and guidance."""
WHOLE_FILE_BYTES = 512 * MIB


class Unreadable(Exception):
    """A reader stops here. The page keeps what came before, and carries this as a warning."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


@dataclass
class Request:
    """What to read, as JSON can hold it. Every path in it has passed the workspace's bounds."""

    name: str
    root: str = ""
    path: str = ""
    start: int = 1
    offset: int = 0
    """Characters to skip in the line, page or slide `start`."""
    count: int | None = None
    member: str | None = None
    encoding: str | None = None
    reader: str | None = None
    """`module:function`, to use instead of detection."""
    kind: str = "binary"
    sidecars: dict[str, str] = field(default_factory=dict)
    ocr: bool = False
    recognized: dict[str, str] = field(default_factory=dict)
    """What the OCR engine made of the `scans` of an earlier pass."""


@dataclass
class ReadSource:
    """What a reader is given: an open file, and places for what it finds out."""

    file: BinaryIO
    request: Request
    name: str
    size: int | None
    kind: WorkspaceFileKind = WorkspaceFileKind.BINARY
    format: str = "unknown"
    by: str = "content"
    encoding: str | None = None
    member: str | None = None
    first: int = 1
    """The number of the first piece yielded. A reader that can seek sets it to `request.start`."""
    unit: str = "line"
    warnings: list[ReadWarning] = field(default_factory=list)
    steps: list[WorkspaceReaderStep] = field(default_factory=list)
    media: WorkspaceMediaMetadata | None = None
    document: WorkspaceDocumentMetadata | None = None
    archive: WorkspaceArchiveMetadata | None = None
    picture: bytes | None = None
    scans: dict[str, bytes] = field(default_factory=dict)
    paused_at: int | None = None
    """Set by a reader that stops before the end: the piece to go on from."""
    began: float = field(default_factory=time.monotonic)

    @property
    def suffix(self) -> str:
        return PurePath(self.name).suffix.lower()

    def warn(self, code: str, message: str) -> None:
        """Add a warning, in place of any earlier one with this code."""
        self.warnings = [w for w in self.warnings if w.code != code] + [ReadWarning(code, printable(message))]

    def step(self, reader: str, detail: str = "") -> None:
        if (step := WorkspaceReaderStep(reader, printable(detail))) not in self.steps:
            self.steps.append(step)

    def out_of_time(self) -> bool:
        """Whether to hand over what there is, well before the parser's time is up."""
        return time.monotonic() - self.began > 15

    def head(self, size: int) -> bytes:
        self.file.seek(0)
        data = self.file.read(size)
        self.file.seek(0)
        return data

    def sidecar(self, role: str) -> bytes | None:
        """The bytes of the file beside this one that has the role `ocr`, `text` or `aae`."""
        if (path := self.request.sidecars.get(role)) is None:
            return None
        with system.open_file(Path(self.request.root), Path(path)) as file:
            data = file.read(32 * MIB + 1)
        if len(data) > 32 * MIB:
            self.warn("too_large", f"{Path(path).name} is over 32 MiB. Read it by its own name.")
        self.step("sidecar", Path(path).name)
        return data

    def sidecar_text(self, role: str) -> str | None:
        """None also for a sidecar that says nothing."""
        text = text_of(self.sidecar(role) or b"")
        return text if text.strip() else None

    def page(self, text: str, following: int | str | None, first_line: int | None = None) -> ReadPage:
        if not text.strip() and following is None and not self.warnings:
            self.warn("empty", "It holds no text." if self.request.start == 1 else "There is no more text.")
        if not text and self.kind != "text":
            size = "" if self.size is None else f", {self.size:,} bytes"
            text = f"{printable(self.name)}: {self.format}{size}. No text was read."
        return ReadPage(
            path=printable(self.request.name),
            kind=self.kind,
            text=text,
            detection=WorkspaceReadDetection(self.kind, self.format, self.by, self.size, self.encoding),
            warnings=tuple(self.warnings),
            truncated=following is not None,
            next=following,
            first_line=first_line,
            steps=tuple(self.steps),
            media=self.media,
            document=self.document,
            archive=self.archive,
            picture=self.picture,
        )


Piece = str | tuple[int, str]
"""A line, page or slide: the next one, or the one with this number."""
Read = Callable[[ReadSource], Iterable[Piece]]
Pieces = Iterator[tuple[int, str]]


def open_source(request: Request, data: bytes | None) -> ReadSource:
    file = system.open_file(Path(request.root), Path(request.path)) if data is None else io.BytesIO(data)
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    return ReadSource(file, request, request.name, size, WorkspaceFileKind(request.kind), member=request.member)


def numbered(source: ReadSource, read: Read) -> Pieces:
    """A reader's pieces. Whatever a damaged file makes it raise becomes a warning."""
    try:
        for index, piece in enumerate(read(source)):
            yield (source.first + index, piece) if isinstance(piece, str) else piece
    except Unreadable as error:
        source.warn(error.code, str(error))
    except MemoryError:
        source.warn("too_large", "Reading it takes more memory than a parser may use. Split the file.")
    except (CallboardError, GeneratorExit, KeyboardInterrupt):
        raise
    except BaseException as error:  # A panic in a Rust parser is no `Exception`.
        cause = describe(error)[:160]
        source.warn("corrupt", f"The {source.format} file is damaged or cut off ({cause}). Get another copy.")


def paginate(source: ReadSource, pieces: Pieces) -> tuple[ReadPage, Pieces]:
    """The page that the request asks for, and the pieces that are left."""
    request, room = source.request, TEXT_BYTES
    shown: list[str] = []
    number = 0
    for number, piece in pieces:
        if number < request.start:
            continue
        offset = request.offset if number == request.start else 0
        text = printable(piece[offset : offset + TEXT_BYTES + 1])
        size = len(text.encode()) + 1
        if size > room or len(shown) == request.count:
            following: int | str = number
            if not shown or (size > TEXT_BYTES and len(shown) != request.count):
                shown.append(clip(text, room))
                following = f"{number}+{offset + len(shown[-1])}"
            return source.page("\n".join(shown), following), chain([(number, piece)], pieces)
        shown.append(text)
        room -= size
    if not shown and request.start > 1 and number:
        raise past_the_end(source, number)
    return source.page("\n".join(shown), source.paused_at), pieces


def past_the_end(source: ReadSource, last: int) -> Refusal:
    return Refusal(f"'{source.name}' ends at {source.unit} {last}. Give a start from 1 to {last}.")


def optional(module: str, feature: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise MissingExtra(feature, "files") from None


def table_row(cells: Iterable[str]) -> str:
    flat = (" ".join(cell.splitlines()).replace("|", "\\|") for cell in cells)
    return f"| {' | '.join(flat)} |"
