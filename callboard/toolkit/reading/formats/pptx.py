"""PowerPoint: slides in the order of the show, each with its groups, tables, charts, notes and comments."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element, ParseError

from callboard.toolkit.reading.formats.package import Package, link_id
from callboard.toolkit.reading.source import ReadSource, past_the_end, table_row


def read(source: ReadSource, package: Package) -> Iterator[str]:
    links = package.links(package.main)
    slides = [links[link_id(slide)][1] for slide in package.xml(package.main).iterfind("sldIdLst/sldId")]
    source.document = package.metadata(slides=len(slides))
    source.unit, source.first = "slide", source.request.start
    if source.first > max(len(slides), 1):
        raise past_the_end(source, len(slides))
    for number, name in enumerate(slides[source.first - 1 :], source.first):
        heading = f"## Slide {number} of {len(slides)}"
        try:
            yield "\n".join(_slide(package, name, heading))
        except (KeyError, ParseError):
            source.warn("corrupt", f"Slide {number} is damaged or missing. Get another copy.")
            yield f"{heading}\n[This slide is damaged.]"


def _slide(package: Package, name: str, heading: str) -> Iterator[str]:
    slide = package.xml(name)
    yield heading + " (hidden)" * (slide.get("show") in ("0", "false"))
    yield from _lines(slide, package, package.links(name))
    for notes in map(package.xml, package.linked(name, "notesSlide")):
        shapes = [shape for shape in notes.iter("sp") if shape.find(".//ph[@type='sldNum']") is None]
        if text := "\n".join(line for shape in shapes for line in _lines(shape, package, {})):
            yield f"Notes: {text}"
    for comments in map(package.xml, package.linked(name, "comments")):
        texts = [*(text.text for text in comments.iter("text")), *_lines(comments, package, {})]
        yield from (f"Comment: {text}" for text in texts if text)


def _lines(parent: Element, package: Package, links: dict[str, tuple[str, str]]) -> Iterator[str]:
    for element in parent:
        if element.tag == "p":
            runs = ("\n" if run.tag == "br" else run.text or "" for run in element.iter() if run.tag in ("t", "br"))
            if (text := "".join(runs)).strip():
                yield text
        elif element.tag == "tr":
            yield table_row(" ".join(_lines(cell, package, links)) for cell in element.iterfind("tc"))
        elif element.tag in ("chart", "relIds"):
            yield from package.drawn(element, links)
        elif element.tag == "cNvPr" and element.get("descr"):
            yield f"[Picture: {element.get('descr')}]"
        else:
            yield from _lines(element, package, links)
