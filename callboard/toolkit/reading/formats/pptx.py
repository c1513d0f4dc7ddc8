"""PowerPoint: slides in the order of the show, each with its groups, tables, charts, notes and comments."""

from collections.abc import Callable, Iterator
from functools import cache
from xml.etree.ElementTree import Element, ParseError, SubElement

from callboard.toolkit.reading.formats.backdrops import ANYWHERE, Box, is_backed
from callboard.toolkit.reading.formats.drawing import BLENDS_IN, lines
from callboard.toolkit.reading.formats.package import NOTHING, Package, link_id
from callboard.toolkit.reading.source import Piece, ReadSource, past_the_end

FILLS = ("noFill", "solidFill", "gradFill", "blipFill", "pattFill", "grpFill")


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


def _inherit(slide: Element, layout: Element, master: Element) -> None:
    """Give each placeholder the bullets, numbers, place and fill of its layout and the master, the nearest first."""
    for shape in slide.iter("sp"):
        if (place := shape.find("*/*/ph")) is None or (text := shape.find("txBody")) is None:
            continue
        is_body = (kind := place.get("type", "obj")) in ("obj", "body")
        for part, key, wanted in ((layout, "idx", place.get("idx")), (master, "type", "body" if is_body else kind)):
            for model in part.iter("sp"):
                if any(each.get(key) == wanted for each in model.iterfind("*/*/ph")):
                    text.extend(model.findall("txBody/lstStyle"))
                    shape.extend(model.findall("spPr"))
        if is_body:
            SubElement(text, "lstStyle").extend(master.findall("txStyles/bodyStyle/*"))


class Colours:
    """What is white on a slide, by its theme."""

    def __init__(self, pages: list[Element], theme: Element) -> None:
        self._pages = pages
        """The slide, its layout and its master."""
        maps = (each for page in pages for path in ("clrMapOvr/*[@bg1]", "clrMap") for each in page.iterfind(path))
        scheme = theme.iterfind("themeElements/clrScheme/*")
        whites = {slot.tag for slot in scheme for each in slot if each.get("lastClr", each.get("val")) == "FFFFFF"}
        self._whites = {"FFFFFF", "ffffff", "white", *whites}
        self._whites |= {name for name, slot in next(maps, NOTHING).items() if slot in whites}
        self._plain_paper = theme.find(".//bgFillStyleLst/*[1]") in theme.findall(".//bgFillStyleLst/solidFill")

    def mark_white_text(self) -> None:
        backdrops = list(self._backdrops())
        for shape in self._pages[0].iterfind("cSld/spTree/*"):
            runs = [run for run in shape.iter("rPr") if any(map(self._is_white, run.iterfind("solidFill")))]
            if runs and not is_backed(_box(shape), backdrops):
                for run in runs:
                    if run.find("highlight") is None:
                        run.set(BLENDS_IN, "")

    def _is_white(self, fill: Element) -> bool:
        return any(colour.get("val") in self._whites and not len(colour) for colour in fill)

    def _backdrops(self) -> Iterator[Box]:
        paper = next((each for page in self._pages for each in page.iterfind("cSld/bg/*")), NOTHING)
        plain = paper.get("idx") == "1001" and self._plain_paper and self._is_white(paper)
        if self._is_painted(paper, "*", otherwise=paper.tag == "bgRef" and not plain):
            yield ANYWHERE
        for page in self._pages:
            yield from (_box(shape) for shape in page.iterfind("cSld/spTree/*") if self._has_colour(shape))

    def _has_colour(self, shape: Element) -> bool:
        if shape.tag == "sp":
            return self._is_painted(shape, "spPr/*", otherwise=shape.find("style/fillRef[@idx!='0']") is not None)
        if (table := shape.find("graphic/*/tbl")) is not None:
            styled = table.find("tblPr/*") is not None
            return any(self._is_painted(cell, "tcPr/*", otherwise=styled) for cell in table.iter("tc"))
        return shape.tag in ("pic", "graphicFrame") or any(map(self._has_colour, shape))

    def _is_painted(self, holder: Element, path: str, *, otherwise: bool) -> bool:
        fills = (fill for fill in holder.iterfind(path) if fill.tag in FILLS)
        return next((fill.tag != "noFill" and not self._is_white(fill) for fill in fills), otherwise)


def _box(shape: Element) -> Box:
    frame = next(shape.iter("xfrm"), NOTHING)
    corner, size = frame.find("off"), frame.find("ext")
    if corner is None or size is None or frame.get("rot", "0") != "0":
        return ANYWHERE
    return float(corner.get("x", 0)), float(corner.get("y", 0)), float(size.get("cx", 0)), float(size.get("cy", 0))


def _slide(package: Package, name: str, heading: str, shared: Callable[[str], Element]) -> Iterator[str]:
    slide = package.xml(name)
    for layout in package.linked(name, "slideLayout"):
        for master in package.linked(layout, "slideMaster"):
            _inherit(slide, shared(layout), shared(master))
            if slide.find(".//rPr/solidFill") is not None:
                theme = next(map(shared, package.linked(master, "theme")), NOTHING)
                Colours([slide, shared(layout), shared(master)], theme).mark_white_text()
    yield heading + " (hidden)" * (slide.get("show") in ("0", "false"))
    yield from lines(package, package.links(name), slide)
    for part in package.linked(name, "notesSlide"):
        shapes = [shape for shape in package.xml(part).iter("sp") if shape.find(".//ph[@type='sldNum']") is None]
        if text := "\n".join(line for shape in shapes for line in lines(package, package.links(part), shape)):
            yield f"Notes: {text}"
    for comments in map(package.xml, package.linked(name, "comments")):
        texts = [*(text.text for text in comments.iter("text")), *lines(package, {}, comments)]
        yield from (f"Comment: {text}" for text in texts if text)
