"""OpenDocument texts and presentations, as LibreOffice saves them."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from callboard.toolkit.reading.formats.package import Package, attribute
from callboard.toolkit.reading.page import WorkspaceDocumentMetadata
from callboard.toolkit.reading.source import ReadSource, table_row

CHARACTERS = {"tab": "\t", "line-break": "\n"}
UNSEEN = ("tracked-changes", "page-number", "binary-data")


def read(source: ReadSource, package: Package) -> Iterator[str]:
    content = package.xml("content.xml")
    if slides := content.findall("body/presentation/page"):
        source.unit, source.document = "slide", WorkspaceDocumentMetadata(slides=len(slides))
        for number, slide in enumerate(slides, 1):
            yield "\n".join([f"## Slide {number} of {len(slides)}", *_blocks(slide)])
        return
    for body in content.iterfind("body"):
        yield from _blocks(body)
    styles = package.xml("styles.xml") if "styles.xml" in package.parts else Element("")
    for kind in ("header", "footer"):
        parts = [part for part in styles.iterfind("master-styles/master-page/*") if part.tag.startswith(kind)]
        if lines := list(dict.fromkeys(line for part in parts for line in _blocks(part))):
            yield f"## Page {kind}"
            yield from lines


def _blocks(parent: Element) -> Iterator[str]:
    for element in parent:
        if element.tag in ("p", "h"):
            after: list[str] = []
            if text := _inline(element, after).strip():
                level = _count(element, "outline-level") if element.tag == "h" else 0
                yield f"{'#' * level} {text}".lstrip()
            yield from after
        elif element.tag == "table-row":
            repeats = (_count(cell, "number-columns-repeated") for cell in element)
            cells = (" ".join(_blocks(cell)) for cell in element)
            yield table_row(text for text, times in zip(cells, repeats, strict=True) for _ in range(times))
        elif element.tag == "notes":
            if text := "\n".join(_blocks(element)):
                yield f"Notes: {text}"
        elif element.tag not in UNSEEN:
            yield from _blocks(element)


def _inline(parent: Element, after: list[str]) -> str:
    """A paragraph's text. What floats beside it, such as a note or a text box, goes to `after`."""
    parts = [parent.text or ""]
    for element in parent:
        if element.tag == "s":
            parts.append(" " * _count(element, "c"))
        elif element.tag == "note":
            parts.append(mark := f"[{attribute(element, 'note-class')} {element.findtext('note-citation', '')}]")
            after.append(" ".join([mark, *_blocks(element)]))
        elif element.tag == "annotation":
            after.append(" ".join([f"[comment by {element.findtext('creator') or 'someone'}]", *_blocks(element)]))
        elif element.find(".//p") is not None and element.tag not in ("span", "a"):
            after += _blocks(element)
        elif element.tag not in UNSEEN:
            parts.append(text := CHARACTERS.get(element.tag) or _inline(element, after))
            if element.tag == "a" and (url := attribute(element, "href")) not in text and not url.startswith("#"):
                after.append(f"[Link {text}: {url}]")
        parts.append(element.tail or "")
    return "".join(parts)


def _count(element: Element, name: str) -> int:
    return min(int(attribute(element, name) or 1), 256)
