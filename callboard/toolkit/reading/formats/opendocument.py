"""OpenDocument texts and presentations, as LibreOffice saves them."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from callboard.toolkit.reading.formats.package import Package
from callboard.toolkit.reading.source import ReadSource, table_row

CHARACTERS = {"s": " ", "tab": "\t", "line-break": "\n", "note": " ", "p": " "}


def read(source: ReadSource, package: Package) -> Iterator[str]:
    for body in package.xml("content.xml").iterfind("body"):
        yield from _blocks(body)


def _blocks(parent: Element) -> Iterator[str]:
    for element in parent:
        if element.tag in ("p", "h"):
            if text := _inline(element).strip():
                yield "# " * (element.tag == "h") + text
        elif element.tag == "table-row":
            yield table_row(" ".join(_blocks(cell)) for cell in element)
        elif element.tag != "tracked-changes":
            yield from ["## Slide"] * (element.tag == "page")
            yield from _blocks(element)


def _inline(parent: Element) -> str:
    inner = (CHARACTERS.get(child.tag, "") + _inline(child) + (child.tail or "") for child in parent)
    return (parent.text or "") + "".join(inner)
