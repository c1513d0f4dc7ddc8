"""PDF, a page at a time. pypdf reads the document's structure, forms and pictures, and pdfminer places its text."""

import contextlib
import io
import logging
import re
from collections.abc import Iterator
from typing import Any

from pypdf import PageObject, PdfReader
from pypdf.errors import LimitReachedError

from callboard.toolkit.reading.formats import members, pdf_annotations
from callboard.toolkit.reading.formats.pdf_glyphs import Drawings
from callboard.toolkit.reading.formats.pdf_layout import Columns, page_text
from callboard.toolkit.reading.notation import attachment
from callboard.toolkit.reading.page import WorkspaceDocumentMetadata
from callboard.toolkit.reading.source import Piece, ReadSource, Unreadable, past_the_end

SCANS_PER_READ = 4
EMPTY_CELLS = "A PDF does not store cells. One that is empty here may be part of a merged or wrapped cell next to it."


class Complaints(logging.Handler):
    """pypdf reads past damage and only logs it, which would leave a page silently short."""

    def __init__(self, source: ReadSource) -> None:
        super().__init__()
        self.source = source

    @classmethod
    def hear(cls, source: ReadSource) -> None:
        logging.getLogger("pypdf").handlers = [cls(source)]

    def emit(self, record: logging.LogRecord) -> None:
        if re.search("while decompressing data: (?!incorrect data check)", message := record.getMessage()):
            self.source.warn("corrupt", "A part of the PDF is damaged, so text may be missing.")
        elif re.match(r"Object [1-9]\d* \d+ not defined", message):
            self.source.warn("partial", "The PDF refers to parts that it lacks, so text may be missing.")


def read(source: ReadSource) -> Iterator[Piece]:
    Complaints.hear(source)
    source.unit = "page"
    source.file.seek(max(0, (source.size or 0) - 65536))
    if b"%%EOF" not in source.file.read():
        source.warn("corrupt", "The PDF has no end marker: it is cut off or damaged, and pages may be missing.")
    document = _open(source)
    total = len(document.pages)
    title = author = None
    with contextlib.suppress(Exception):
        if about := document.metadata:
            title, author = (str(text) if text else None for text in (about.title, about.author))
    source.document = WorkspaceDocumentMetadata(title=title, author=author, pages=total)
    if not total:
        raise Unreadable("corrupt", "The PDF has no pages. Get another copy.")
    files = pdf_annotations.attachments(document)
    if source.member:
        name, rest = members.find(source.member, files)
        data, source.unit, source.document = files[name].get_data(), "line", None
        yield from members.read_inside(source, io.BytesIO(data), name, len(data), rest)
        return
    if source.request.start > total + ("ocr" in source.request.sidecars):
        raise past_the_end(source, total)
    yield from _pages(source, document, [attachment(name, len(file.get_data())) for name, file in files.items()])


def _pages(source: ReadSource, document: PdfReader, attached: list[str]) -> Iterator[Piece]:
    total, scanned, drawings = len(document.pages), list[int](), None
    with contextlib.suppress(Exception):  # pypdf mends more kinds of damage, and can still give the plain text.
        drawings = Drawings(source.file)
    columns: Columns = []
    if 1 < source.request.start <= total:
        with contextlib.suppress(Exception):  # A table may run on from the page before.
            _text(document.pages[source.request.start - 2], drawings, columns)
    for number in range(source.request.start, total + 1):
        yield number, None
        if number < source.request.start:
            continue
        Complaints.hear(source)  # Another PDF may have been read since the last page.
        scanned = [earlier for earlier in scanned if earlier >= source.request.start]
        if source.request.ocr and len(scanned) >= SCANS_PER_READ and not _sidecar(source):
            source.paused_at = number
            return
        try:
            page = document.pages[number - 1]
            text = _text(page, drawings, columns)
            if "|  |" in text:
                source.warn("table_inferred", EMPTY_CELLS, at=number)
            if _is_scan(page, text):
                scanned.append(number)
                text = "\n".join(filter(None, [text, _recognized(source, page, total, scanned)]))
        except LimitReachedError:
            text = "[This page unpacks to more than the parser's limit.]"
            source.warn("too_large", f"Page {number} unpacks to more than the parser's limit.", at=number)
        except MemoryError:
            raise
        except Exception as error:
            text = "[This page is damaged.]"
            source.warn("corrupt", f"Page {number} is damaged ({type(error).__name__}). Get another copy.", at=number)
        lines = [f"## Page {number} of {total}", *attached * (number == 1), text or "[This page is blank.]"]
        yield number, "\n".join(lines)
    if (scanned or source.request.start > total) and len(parts := _sidecar(source)) not in (0, total):
        yield total + 1, "## Text from the OCR sidecar\n" + "\n".join(parts)


def _open(source: ReadSource) -> PdfReader:
    document = PdfReader(source.file)
    if document.is_encrypted:
        try:
            opened = bool(document.decrypt(""))
        except NotImplementedError:
            opened = False
        if not opened:
            raise Unreadable("encrypted", "The PDF needs a password. Ask for a copy without one.")
    return document


def _text(page: PageObject, drawings: Drawings | None, columns: Columns) -> str:
    page.get_contents()  # pypdf unpacks within a limit, and says if the content is damaged.
    text, drawing, fields = "", None, list(pdf_annotations.fields(page))
    if drawings and page.indirect_reference:
        with contextlib.suppress(Exception):
            drawing = drawings.of(page.indirect_reference.idnum)
            pdf_annotations.strike_out(page, drawing)
            text = page_text(drawing, fields, columns)
    if not text or 10 * text.count("\ufffd") > len(text):
        text = "\n".join([page.extract_text().replace("\0", "").strip(), *(field.text for field in fields)])
    return "\n".join([text, *pdf_annotations.lines(page, drawing)]).strip()


def _pictures(holder: Any, depth: int = 0) -> Iterator[Any]:
    """The pictures of a page and of the forms that it draws."""
    with contextlib.suppress(KeyError, AttributeError, TypeError):
        for item in (each.get_object() or {} for each in holder["/Resources"]["/XObject"].values()):
            if "/Width" in item:
                yield item
            elif depth < 2:
                yield from _pictures(item, depth + 1)


def _is_scan(page: PageObject, text: str) -> bool:
    """A page that draws something but has no text, or only a stamp on a page-sized picture."""
    if text:
        sides = (min(item["/Width"], item["/Height"]) for item in _pictures(page))
        return len(text) < 40 and max(sides, default=0) >= 800
    content = page.get_contents()
    return content is not None and bool(re.search(rb"\b(Do|BI|c|Tj|TJ)\b", content.get_data()))


def _sidecar(source: ReadSource) -> list[str]:
    """The sidecar's pages, which OCR programs end with a form feed."""
    text = source.sidecar_text("ocr")
    return text.rstrip("\r\n").removesuffix("\f").split("\f") if text else []


def _recognized(source: ReadSource, page: PageObject, total: int, scanned: list[int]) -> str:
    number = scanned[-1]
    if parts := _sidecar(source):
        return parts[number - 1].strip() if len(parts) == total else "[A scan. Its text follows the last page.]"
    if (text := source.request.recognized.get(str(number))) is not None:
        source.step("ocr")
        return text
    if source.request.ocr and not source.request.recognized:
        from callboard.toolkit.reading.formats.image import for_ocr

        with contextlib.suppress(Exception):
            pictures = [found.image for found in page.images if found.image]
            largest = max(pictures, key=lambda picture: picture.width * picture.height)
            source.scans[str(number)] = for_ocr(largest.rotate(-page.rotation, expand=True))
    pages = ", ".join(map(str, scanned[:10])) + " and more" * (len(scanned) > 10)
    source.warn(
        "ocr_needed", f"No text layer on page {pages}. Run OCR and save it as {source.name}.ocr.txt.", at=number
    )
    return "[A scan without a text layer.]"
