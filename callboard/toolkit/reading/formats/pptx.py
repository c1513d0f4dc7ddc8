"""PowerPoint: slides in the order of the show, each with its groups, tables, charts, notes and comments."""

from collections.abc import Callable, Iterator
from functools import cache
from xml.etree.ElementTree import Element, ParseError, SubElement

from callboard.toolkit.reading.formats.drawing import lines
from callboard.toolkit.reading.formats.package import NOTHING, Package, link_id
from callboard.toolkit.reading.source import Piece, ReadSource, past_the_end


def read(source: ReadSource, package: Package) -> Iterator[Piece]:
    links = package.links(package.main)
    slides = [links[link_id(slide)][1] for slide in package.xml(package.main).iterfind("sldIdLst/sldId")]
    source.document, source.unit = package.metadata(slides=len(slides)), "slide"
    if source.request.start > max(len(slides), 1):
        raise past_the_end(source, len(slides))
    shared = cache(package.xml)
    for number, name in enumerate(slides, 1):
        yield number, None
        if number < source.request.start:
            continue
        heading = f"## Slide {number} of {len(slides)}"
        try:
            yield number, "\n".join(_slide(package, name, heading, shared))
        except (KeyError, ValueError, ParseError):
            source.warn("corrupt", f"Slide {number} is damaged or missing. Get another copy.", at=number)
            yield number, f"{heading}\n[This slide is damaged.]"


def _inherit_lists(slide: Element, layout: Element, master: Element) -> None:
    """Give each placeholder the bullets and numbers that its layout and the master set, the nearest first."""
    for shape in slide.iter("sp"):
        if (place := shape.find("*/*/ph")) is None or (text := shape.find("txBody")) is None:
            continue
        models = [(layout, "idx", place.get("idx"))]
        is_body = place.get("type", "obj") in ("obj", "body")
        for part, key, wanted in models + [(master, "type", "body")] * is_body:
            for model in part.iter("sp"):
                if any(each.get(key) == wanted for each in model.iterfind("*/*/ph")):
                    text.extend(model.findall("txBody/lstStyle"))
        if is_body:
            SubElement(text, "lstStyle").extend(master.findall("txStyles/bodyStyle/*"))


def _slide(package: Package, name: str, heading: str, shared: Callable[[str], Element]) -> Iterator[str]:
    slide = package.xml(name)
    for layout in package.linked(name, "slideLayout"):
        _inherit_lists(slide, shared(layout), next(map(shared, package.linked(layout, "slideMaster")), NOTHING))
    yield heading + " (hidden)" * (slide.get("show") in ("0", "false"))
    yield from lines(package, package.links(name), slide)
    for part in package.linked(name, "notesSlide"):
        shapes = [shape for shape in package.xml(part).iter("sp") if shape.find(".//ph[@type='sldNum']") is None]
        if text := "\n".join(line for shape in shapes for line in lines(package, package.links(part), shape)):
            yield f"Notes: {text}"
    for comments in map(package.xml, package.linked(name, "comments")):
        texts = [*(text.text for text in comments.iter("text")), *lines(package, {}, comments)]
        yield from (f"Comment: {text}" for text in texts if text)
