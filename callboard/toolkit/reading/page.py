"""What `read` returns."""

from dataclasses import dataclass, field
from enum import StrEnum

from callboard.toolkit.anchors import LINE_CHARS, anchor, clip, line_end, split_lines


class WorkspaceFileKind(StrEnum):
    """What a file was read as."""

    TEXT = "text"
    PDF = "pdf"
    IMAGE = "image"
    RAW = "raw"
    AAE = "aae"
    DOCX = "docx"
    PPTX = "pptx"
    XLSX = "xlsx"
    LEGACY_OFFICE = "legacy_office"
    ARCHIVE = "archive"
    EMAIL = "email"
    NOTEBOOK = "notebook"
    SQLITE = "sqlite"
    BINARY = "binary"


@dataclass(frozen=True)
class ReadWarning:
    code: str
    message: str


@dataclass(frozen=True)
class WorkspaceReadDetection:
    """What a file was taken for, and on what grounds."""

    kind: WorkspaceFileKind
    format: str
    by: str
    """What decided: `content` or `name`."""
    size: int | None = None
    encoding: str | None = None


@dataclass(frozen=True)
class WorkspaceReaderStep:
    """One of the readers that had a part in making a page."""

    reader: str
    detail: str = ""


@dataclass(frozen=True)
class WorkspaceMediaMetadata:
    """What is known of a picture besides its pixels."""

    format: str
    width: int | None = None
    """As stored, before any EXIF rotation. For a RAW file, the sensor's."""
    height: int | None = None
    frames: int = 1
    exif: dict[str, str] = field(default_factory=dict)
    strips: int | None = None
    previews: tuple[str, ...] = ()
    edits: dict[str, str] = field(default_factory=dict)
    """The fields of an Apple `.AAE` file."""


@dataclass(frozen=True)
class WorkspaceDocumentMetadata:
    """A document's title and author, and the parts that it has."""

    title: str | None = None
    author: str | None = None
    pages: int | None = None
    slides: int | None = None
    sheets: tuple[str, ...] = ()
    tables: tuple[str, ...] = ()


@dataclass(frozen=True)
class WorkspaceArchiveMetadata:
    """An archive's format and size, and the member that was read, if any."""

    format: str
    entries: int | None = None
    """Files and folders. None if the listing was cut short."""
    unpacked_size: int | None = None
    member: str | None = None


@dataclass(frozen=True)
class ReadPage:
    """Up to 64 KiB of a file."""

    path: str
    kind: WorkspaceFileKind
    text: str
    detection: WorkspaceReadDetection
    warnings: tuple[ReadWarning, ...] = ()
    truncated: bool = False
    next: int | str | None = None
    """The `start` that goes on from here."""
    first_line: int | None = None
    """The number of the first line, if the text is a file's own lines."""
    steps: tuple[WorkspaceReaderStep, ...] = ()
    media: WorkspaceMediaMetadata | None = None
    document: WorkspaceDocumentMetadata | None = None
    archive: WorkspaceArchiveMetadata | None = None
    picture: bytes | None = field(default=None, repr=False)
    """A PNG or JPEG for a model that can see: upright, and scaled down."""

    @property
    def encoding(self) -> str | None:
        """The encoding that the file was read in, if it is text."""
        return self.detection.encoding

    @property
    def anchors(self) -> list[str]:
        """One for each line of a text file's page, as `edit` takes them."""
        return [anchor(n, line) for n, line in enumerate(self._lines, self.first_line or 1)]

    @property
    def guidance(self) -> str:
        """How to get the next page, in words for a model. It is empty on the last page."""
        if self.next is None:
            return ""
        start = f'"{self.next}"' if isinstance(self.next, str) else self.next
        other = "search it with grep" if self.kind == "text" else "choose another start"
        return f"There is more. Read on with start={start}, or {other}."

    def render(self, *, anchors: bool = True) -> str:
        """The page as a model sees it."""
        body = self.text.rstrip("\r\n")
        if anchors and self._lines:
            lines = [line.rstrip("\r\n") for line in self._lines]
            body = "\n".join(map("|".join, zip(self.anchors, lines, strict=True)))
        notes = [f"[{warning.code}: {clip(warning.message, 400)}]" for warning in self.warnings[:6]]
        if self.encoding and self.encoding != "utf-8":
            notes.insert(0, f"[encoding: {self.encoding}]")
        return "\n".join(filter(None, [body, *notes, self.guidance and f"[{self.guidance}]"]))

    @property
    def _lines(self) -> list[str]:
        return [] if self.first_line is None else split_lines(self.text, line_end(self.text))


def cut_mark(number: int, offset: int = LINE_CHARS) -> str:
    return f' [line cut; the rest is at start="{number}+{offset}"]'
