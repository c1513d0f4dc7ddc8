"""Office 97 files, and the same container as it holds an Outlook message or a document that has a password."""

import json
import struct
from collections.abc import Iterator
from typing import Any

from callboard.errors import Refusal
from callboard.toolkit.reading.detect import kind_by_name
from callboard.toolkit.reading.extras import optional
from callboard.toolkit.reading.formats import binary, doc, docx, mail, outlook
from callboard.toolkit.reading.formats.word_styles import SCRIPTS
from callboard.toolkit.reading.notation import Look, Run, Spans, join
from callboard.toolkit.reading.page import WorkspaceDocumentMetadata, WorkspaceFileKind
from callboard.toolkit.reading.source import MIB, Piece, ReadSource, Unreadable

STREAMS = {"WordDocument": "doc", "PowerPoint Document": "ppt", "Workbook": "xls", "Book": "xls"}
FEATURE = "Reading .doc, .xls, .ppt, .msg and password-protected Office files"
LOSSES = {
    "doc": "equations and embedded objects are only marked",
    "xls": "formulas without a stored result, charts and text boxes are left out",
    "ppt": "list labels, equations, charts and the grid of tables are left out; struck and white text may be unmarked",
}
WORD_97 = 0xC1
STREAM_BYTES = 64 * MIB
"""These formats are parsed whole, and more would not fit in the time and memory of one read."""
Node = dict[str, Any]


def read(source: ReadSource) -> Iterator[Piece]:
    """The file's own text. Its sidecar stands in only where there is none."""
    found = False
    try:
        for piece in _own_text(source):
            found = True
            yield piece
    except Exception as error:
        if found or isinstance(error, Refusal) or not (text := source.sidecar_text("text")):
            raise
    else:
        if found or not (text := source.sidecar_text("text")):
            return
    source.warn("legacy_office", f"An old Office format. The text comes from {source.name}.txt.")
    yield from text.splitlines()


def _own_text(source: ReadSource) -> Iterator[Piece]:
    if (named := kind_by_name(source)) is WorkspaceFileKind.LEGACY_OFFICE:
        source.warn("legacy_office", f"An old Office format. Save it in a newer one, or its text as {source.name}.txt.")
    elif named and named in (WorkspaceFileKind.DOCX, WorkspaceFileKind.PPTX, WorkspaceFileKind.XLSX):
        source.kind = named
    container = optional("olefile", FEATURE).OleFileIO(source.file)
    locked = Unreadable("encrypted", "The document needs a password. Ask for a copy without one.")
    if container.exists("EncryptedPackage"):
        source.kind, source.format = named or WorkspaceFileKind.BINARY, "encrypted Office"
        raise locked
    if container.exists(outlook.PROPERTIES):
        source.kind, source.format = WorkspaceFileKind.EMAIL, "msg"
        yield from mail.render(source, [outlook.as_message(outlook.Item(container, container.root, []))])
        return
    if (stream := next(filter(container.exists, STREAMS), None)) is None:
        if named is WorkspaceFileKind.LEGACY_OFFICE:
            raise Unreadable("corrupt", "The file holds no Word, Excel or PowerPoint data. Get another copy.")
        source.kind = WorkspaceFileKind.BINARY
        yield from binary.read(source)
        return
    source.kind, source.format = WorkspaceFileKind.LEGACY_OFFICE, (format := STREAMS[stream])
    source.warn("legacy_office", f"An old Office format: {LOSSES[format]}. Saved as .{format}x, it reads in full.")
    if format != "ppt" and container.get_size(stream) > STREAM_BYTES:
        raise Unreadable("too_large", f"A .{format} file's content is read up to 64 MiB. Save it as .{format}x.")
    if len(data := container.openstream(stream).read()) < container.get_size(stream):
        source.warn("corrupt", "The file is cut off, so text may be missing. Get another copy.")
    if _has_password(container, format):
        raise locked
    if format == "xls":
        from callboard.toolkit.reading.formats import xls

        yield from xls.read(source, data)
    elif format == "doc" and int.from_bytes(data[2:4], "little") >= WORD_97:
        yield from docx.read(source, doc.as_package(container))
    else:
        source.step("office-oxide")
        document = optional("office_oxide", FEATURE).Document.from_bytes(source.head(-1), format)
        if format == "doc":
            source.warn(
                "legacy_office", "A format of Word 95 or before: only its plain text is read. Save it as .docx."
            )
            yield from document.plain_text().splitlines()
        else:
            yield from _slides(source, json.loads(document.to_ir_json())["sections"])


def _has_password(container: Any, format: str) -> bool:
    """By the flag in Word's file header, and the token in PowerPoint's record of the current user."""
    if format == "doc":
        return bool(struct.unpack("<10xH", container.openstream("WordDocument").read(12))[0] & 0x100)
    user = container.openstream("Current User").read(16) if container.exists("Current User") else b""
    return bool(user[12:] == struct.pack("<I", 0xF3D1C4DF))


def _slides(source: ReadSource, slides: list[Node]) -> Iterator[str]:
    source.document = WorkspaceDocumentMetadata(slides=len(slides))
    for number, slide in enumerate(slides, 1):
        yield f"## Slide {number} of {len(slides)}{' (hidden)' * bool(slide.get('hidden'))}"
        yield from _blocks(slide.get("elements"))
        if notes := "\n".join(_blocks(slide.get("speaker_notes"))):
            yield f"Notes: {notes}"


def _blocks(node: Any) -> Iterator[str]:
    """The lines in a part of office-oxide's tree."""
    match node:
        case list():
            for each in node:
                yield from _blocks(each)
        case {"type": "paragraph" | "heading"}:
            if (text := join(map(_run, node.get("content", ())))).strip():
                yield text
        case {"type": "table"}:
            spans = Spans()
            for row in node.get("rows", ()):
                cells = row.get("cells", ())
                yield spans.row((" ".join(_blocks(c)), c.get("row_span", 1), c.get("col_span", 1)) for c in cells)
        case dict():
            yield from _blocks([part for part in node.values() if not isinstance(part, str)])
        case str() if node.strip():
            yield node


def _run(node: Node) -> Run:
    script, struck = SCRIPTS.get(node.get("vertical_align", ""), ""), bool(node.get("strikethrough"))
    look = Look(script, struck, font=node.get("font_name") or "", link=node.get("hyperlink") or "")
    return "\n" if node.get("type") == "line_break" else node.get("text", ""), look
