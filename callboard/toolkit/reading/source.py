"""A file on its way through a reader."""

import io
import os
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, is_dataclass, replace
from pathlib import Path, PurePath
from typing import Any, BinaryIO

from callboard.errors import Refusal
from callboard.toolkit import system
from callboard.toolkit.anchors import printable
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
from callboard.toolkit.reading.request import Request

MIB = 1024 * 1024
WHOLE_FILE_BYTES = 512 * MIB
SAVED_TOGETHER_SECONDS = 2
"""Files that are copied, unpacked or checked out together get their times in any order."""


class Unreadable(Exception):
    """A reader stops here. The page keeps what came before, and carries this as a warning."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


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
    packed: bool = False
    """Whether `file` is a member of the file that was asked for."""
    out_of_memory: bool = False
    stays_open: bool = False
    """Whether a later request can go on from where this one ends."""
    began: float = field(default_factory=time.monotonic)
    _warned_at: dict[str, int] = field(default_factory=dict)

    @property
    def suffix(self) -> str:
        return PurePath(self.name).suffix.lower()

    def warn(self, code: str, message: str, at: int | None = None) -> None:
        """Add a warning, in place of any earlier one with this code. `at` is the page or slide that it is about."""
        self.warnings = [w for w in self.warnings if w.code != code] + [ReadWarning(code, printable(message))]
        self._warned_at[code] = sys.maxsize if at is None else at

    def resume(self, request: Request) -> None:
        """Go on with a later request for the same file."""
        self.request, self.began = replace(request, path="", sidecars={}) if self.packed else request, time.monotonic()
        self.warnings = [w for w in self.warnings if self._warned_at[w.code] >= request.start]

    def version(self) -> tuple[object, ...]:
        """Differs whenever the file or a sidecar has changed. Empty for bytes that are in no file."""
        if not self.request.path:
            return ()
        return version_of(self.file.fileno(), *self.request.sidecars.values())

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
        """None also for a sidecar that says nothing, or that was made from an earlier version of the file."""
        if (path := self.request.sidecars.get(role)) is None:
            return None
        if os.path.getmtime(path) + SAVED_TOGETHER_SECONDS < os.path.getmtime(self.request.path):
            self.warn("stale_sidecar", f"{Path(path).name} is older than this file, so its text was left out.")
            return None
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
            media=_printable(self.media),
            document=_printable(self.document),
            archive=_printable(self.archive),
            picture=self.picture,
        )


def _printable(value: Any) -> Any:
    """Metadata that can be sent as JSON. The names in a damaged file can hold half a character."""
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **_printable(vars(value)))
    if isinstance(value, dict):
        return {printable(key): _printable(each) for key, each in value.items()}
    if isinstance(value, tuple):
        return tuple(map(_printable, value))
    return printable(value) if isinstance(value, str) else value


Piece = str | tuple[int, str | None]
"""A line, page or slide: the next one, or the one with this number.

A number without a text says that nothing before this number is left to come. The page can end there, and so a reader
yields one before costly work and now and then while it skips ahead.
"""
Read = Callable[[ReadSource], Iterable[Piece]]


def open_source(request: Request, data: bytes | None) -> ReadSource:
    file = system.open_file(Path(request.root), Path(request.path)) if data is None else io.BytesIO(data)
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    return ReadSource(file, request, request.name, size, WorkspaceFileKind(request.kind), member=request.member)


def version_of(*files: int | str) -> tuple[object, ...]:
    return tuple((it.st_dev, it.st_ino, it.st_size, it.st_mtime_ns, it.st_ctime_ns) for it in map(os.stat, files))


def is_in_use(path: str) -> bool:
    """Whether it belongs to an open SQLite database, and so must be left to the parser process.

    This process may be the one that has it open, and to close any handle of a file drops all POSIX locks on it.
    """
    return os.path.isfile(f"{path.removesuffix('-shm')}-shm")


def past_the_end(source: ReadSource, last: int) -> Refusal:
    return Refusal(f"'{source.name}' ends at {source.unit} {last}. Give a start from 1 to {last}.")
