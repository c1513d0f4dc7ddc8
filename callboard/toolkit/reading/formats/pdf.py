"""PDF, a page at a time."""

import contextlib
import logging
import re
import unicodedata
from collections.abc import Iterator
from typing import Any

from pypdf import PageObject, PdfReader
from pypdf.errors import LimitReachedError

from callboard.errors import MissingExtra
from callboard.toolkit.reading.page import WorkspaceDocumentMetadata
from callboard.toolkit.reading.source import ReadSource, Unreadable, optional, past_the_end

SCANS_PER_READ = 4
LIGATURE = re.compile("[\ufb00-\ufb06]")


class Complaints(logging.Handler):
    """pypdf reads past damage and only logs it, which would leave a page silently short."""

    def __init__(self, source: ReadSource) -> None:
        super().__init__()
        self.source = source

    def emit(self, record: logging.LogRecord) -> None:
        if re.search("while decompressing data: (?!incorrect data check)", message := record.getMessage()):
            self.source.warn("corrupt", "A part of the PDF is damaged, so text may be missing.")
        elif re.match(r"Object [1-9]\d* \d+ not defined", message):
            self.source.warn("partial", "The PDF refers to parts that it lacks, so text may be missing.")


def read(source: ReadSource) -> Iterator[str]:
    logging.getLogger("pypdf").handlers = [Complaints(source)]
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
    source.first = start = source.request.start
    if not total:
        raise Unreadable("corrupt", "The PDF has no pages. Get another copy.")
    if start > total + ("ocr" in source.request.sidecars):
        raise past_the_end(source, total)

    scanned: list[int] = []
    for number in range(start, total + 1):
        ocr_is_full = source.request.ocr and len(scanned) >= SCANS_PER_READ and not _sidecar(source)
        if number > start and (number - start == source.request.count or ocr_is_full or source.out_of_time()):
            source.paused_at = number
            return
        try:
            page = document.pages[number - 1]
            text = _text(source, page, number)
            if _is_scan(page, text):
                scanned.append(number)
                text = "\n".join(filter(None, [text, _recognized(source, page, total, scanned)]))
        except LimitReachedError:
            text = "[This page unpacks to more than the parser's limit.]"
            source.warn("too_large", f"Page {number} unpacks to more than the parser's limit.")
        except (MemoryError, MissingExtra):
            raise
        except Exception as error:
            text = "[This page is damaged.]"
            source.warn("corrupt", f"Page {number} is damaged ({type(error).__name__}). Get another copy.")
        yield f"## Page {number} of {total}\n{text or '[This page is blank.]'}"
    if (scanned or start > total) and len(parts := _sidecar(source)) not in (0, total):
        yield "## Text from the OCR sidecar\n" + "\n".join(parts)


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


def _text(source: ReadSource, page: PageObject, number: int) -> str:
    text = None
    if any(map(_lacks_unicode, _resources(page, "/Font"))):
        # pypdf has no tables for Adobe's Chinese, Japanese and Korean glyph numbers; pdfminer has.
        layout = optional("pdfminer.layout", "A PDF with these East Asian fonts").LAParams(detect_vertical=True)
        extract = optional("pdfminer.high_level", "A PDF with these East Asian fonts").extract_text
        source.step("pdfminer", "fonts without a Unicode map")
        with contextlib.suppress(Exception):
            text = extract(source.file, page_numbers=[number - 1], maxpages=number, laparams=layout)
    text = LIGATURE.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text or page.extract_text())
    return "\n".join([text.replace("\0", "").strip(), *_annotations(page)]).strip()


def _annotations(page: PageObject) -> Iterator[str]:
    """What people typed into a form or noted on the page."""
    for reference in page.annotations or ():
        with contextlib.suppress(AttributeError, KeyError, TypeError):
            note = reference.get_object()
            field = note if "/T" in note or "/Parent" not in note else note["/Parent"]
            if note["/Subtype"] == "/Widget" and (value := str(field["/V"]).removeprefix("/")):
                yield f"[Field {field['/T']}: {value}]"
            elif note["/Subtype"] not in ("/Link", "/Popup", "/Widget") and note["/Contents"]:
                yield f"[Note: {note['/Contents']}]"


def _resources(holder: Any, kind: str, depth: int = 0) -> Iterator[Any]:
    """The fonts or pictures of a page and of the forms that it draws."""

    def listed(name: str) -> list[Any]:
        try:
            return [item.get_object() or {} for item in holder["/Resources"][name].values()]
        except (KeyError, AttributeError, TypeError):
            return []

    yield from listed(kind)
    for form in listed("/XObject") if depth < 2 else ():
        yield from _resources(form, kind, depth + 1)


def _lacks_unicode(font: Any) -> bool:
    try:
        ordering = font["/DescendantFonts"][0].get_object()["/CIDSystemInfo"]["/Ordering"]
        identity = "/ToUnicode" not in font and str(font["/Encoding"]).startswith("/Identity")
    except (KeyError, IndexError, TypeError):
        return False
    return identity and ordering in ("Japan1", "GB1", "CNS1", "Korea1")


def _is_scan(page: PageObject, text: str) -> bool:
    """A page that draws something but has no text, or only a stamp on a page-sized picture."""
    if text:
        sides = (min(item["/Width"], item["/Height"]) for item in _resources(page, "/XObject") if "/Width" in item)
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
    source.warn("ocr_needed", f"No text layer on page {pages}. Run OCR and save it as {source.name}.ocr.txt.")
    return "[A scan without a text layer.]"
