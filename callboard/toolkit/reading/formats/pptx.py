"""PowerPoint: slides in the order of the show, each with its groups, tables, charts, notes and comments."""

from collections.abc import Iterator
from xml.etree.ElementTree import ParseError

from callboard.toolkit.reading.formats.drawing import lines
from callboard.toolkit.reading.formats.package import Package, link_id
from callboard.toolkit.reading.source import Piece, ReadSource, past_the_end


def read(source: ReadSource, package: Package) -> Iterator[Piece]:
    links = package.links(package.main)
    slides = [links[link_id(slide)][1] for slide in package.xml(package.main).iterfind("sldIdLst/sldId")]
    source.document, source.unit = package.metadata(slides=len(slides)), "slide"
    if source.request.start > max(len(slides), 1):
        raise past_the_end(source, len(slides))
    for number, name in enumerate(slides, 1):
        yield number, None
        if number < source.request.start:
            continue
        heading = f"## Slide {number} of {len(slides)}"
        try:
            yield number, "\n".join(_slide(package, name, heading))
        except (KeyError, ValueError, ParseError):
            source.warn("corrupt", f"Slide {number} is damaged or missing. Get another copy.", at=number)
            yield number, f"{heading}\n[This slide is damaged.]"


def _slide(package: Package, name: str, heading: str) -> Iterator[str]:
    slide = package.xml(name)
    yield heading + " (hidden)" * (slide.get("show") in ("0", "false"))
    yield from lines(package, package.links(name), slide)
    for part in package.linked(name, "notesSlide"):
        shapes = [shape for shape in package.xml(part).iter("sp") if shape.find(".//ph[@type='sldNum']") is None]
        if text := "\n".join(line for shape in shapes for line in lines(package, package.links(part), shape)):
            yield f"Notes: {text}"
    for comments in map(package.xml, package.linked(name, "comments")):
        texts = [*(text.text for text in comments.iter("text")), *lines(package, {}, comments)]
        yield from (f"Comment: {text}" for text in texts if text)
