"""Office 97 files, and the same container as it wraps a newer document that has a password."""

import json
import struct
from collections.abc import Iterator
from typing import Any

from callboard.toolkit.reading.detect import kind_by_name
from callboard.toolkit.reading.formats import binary, sheets
from callboard.toolkit.reading.page import WorkspaceDocumentMetadata, WorkspaceFileKind
from callboard.toolkit.reading.source import Piece, ReadSource, Unreadable, optional

STREAMS = {"WordDocument": "doc", "PowerPoint Document": "ppt", "Workbook": "xls", "Book": "xls"}
FEATURE = "Reading .doc, .xls, .ppt and password-protected Office files"
NOTICE = "An old Office format: layout and some parts may be missing."


def read(source: ReadSource) -> Iterator[Piece]:
    if text := source.sidecar_text("text"):
        source.warn("legacy_office", f"An old Office format. The text comes from {source.name}.txt.")
        yield from text.splitlines()
        return
    if (named := kind_by_name(source)) is WorkspaceFileKind.LEGACY_OFFICE:
        source.warn("legacy_office", f"{NOTICE} Save it in a newer format, or its text as {source.name}.txt.")
    elif named and named in (WorkspaceFileKind.DOCX, WorkspaceFileKind.PPTX, WorkspaceFileKind.XLSX):
        source.kind = named
    container = optional("olefile", FEATURE).OleFileIO(source.file)
    locked = Unreadable("encrypted", "The document needs a password. Ask for a copy without one.")
    if container.exists("EncryptedPackage"):
        source.kind, source.format = named or WorkspaceFileKind.BINARY, "encrypted Office"
        raise locked
    format = next((format for stream, format in STREAMS.items() if container.exists(stream)), None)
    if format is None:
        if named is WorkspaceFileKind.LEGACY_OFFICE:
            raise Unreadable("corrupt", "The file holds no Word, Excel or PowerPoint data. Get another copy.")
        source.kind = WorkspaceFileKind.BINARY
        yield from binary.read(source)
        return
    source.kind, source.format = WorkspaceFileKind.LEGACY_OFFICE, format
    source.warn("legacy_office", NOTICE)
    for stream in filter(container.exists, STREAMS):
        if len(container.openstream(stream).read()) < container.get_size(stream):
            source.warn("corrupt", "The file is cut off, so text may be missing. Get another copy.")
    if _has_password(container, format):
        raise locked
    if format == "xls":
        yield from sheets.read(source)
        return
    source.step("office-oxide")
    document = optional("office_oxide", FEATURE).Document.from_bytes(source.head(-1), format)
    if format == "doc":
        lines = document.plain_text().splitlines()
    else:
        slides = json.loads(document.to_ir_json())["sections"]
        source.document = WorkspaceDocumentMetadata(slides=len(slides))
        lines = [line for n, slide in enumerate(slides, 1) for line in _slide(slide, n, len(slides))]
    if not any(map(str.strip, lines)):
        source.warn("empty", "No text was found in it.")
    yield from lines


def _has_password(container: Any, format: str) -> bool:
    """By the flag in Word's file header, and the token in PowerPoint's record of the current user."""
    if format == "doc":
        return bool(struct.unpack("<10xH", container.openstream("WordDocument").read(12))[0] & 0x100)
    user = container.openstream("Current User").read(16) if container.exists("Current User") else b""
    return bool(user[12:] == struct.pack("<I", 0xF3D1C4DF))


def _slide(slide: dict[str, Any], number: int, total: int) -> Iterator[str]:
    yield f"## Slide {number} of {total}"
    yield from filter(str.strip, _words(slide.get("elements")).splitlines())
    if notes := _words(slide.get("speaker_notes")).strip():
        yield f"Notes: {notes}"


def _words(node: Any) -> str:
    if isinstance(node, list):
        return "".join(map(_words, node))
    if not isinstance(node, dict):
        return node if isinstance(node, str) else ""
    inner = "".join(_words(value) for key, value in node.items() if key == "text" or not isinstance(value, str))
    return inner + "\n" * (node.get("type") in ("paragraph", "heading", "line_break"))
