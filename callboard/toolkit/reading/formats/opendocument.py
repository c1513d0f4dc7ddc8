"""OpenDocument texts and presentations, as LibreOffice saves them."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from xml.etree.ElementTree import Element

from callboard.toolkit.reading.formats.backdrops import ANYWHERE, Box, is_backed
from callboard.toolkit.reading.formats.equations import from_mathml
from callboard.toolkit.reading.formats.opendocument_styles import HEADINGS, Styles
from callboard.toolkit.reading.formats.package import NOTHING, Package, attribute
from callboard.toolkit.reading.notation import (
    FILLED,
    PLAIN,
    WIDEST_SPAN,
    Look,
    Run,
    Spans,
    attachment,
    box,
    join,
    picture,
)
from callboard.toolkit.reading.page import WorkspaceDocumentMetadata
from callboard.toolkit.reading.source import ReadSource

CHARACTERS = {"tab": "\t", "line-break": "\n"}
SIDES = ("x", "y", "width", "height")
UNSEEN = ("page-number", "binary-data", "number", "ruby-text", "forms")


def read(source: ReadSource, package: Package) -> Iterator[str]:
    content, text = package.xml("content.xml"), Text(package)
    masters = {attribute(page, "name"): _backdrops(page, text.styles) for page in text.shared.iter("master-page")}
    text.styles.add(content)
    text.controls = {attribute(each, "id"): each for forms in content.iter("forms") for each in forms.iter()}
    if slides := content.findall("body/presentation/page"):
        source.unit, source.document = "slide", WorkspaceDocumentMetadata(slides=len(slides))
        for number, slide in enumerate(slides, 1):
            shown = text.styles.setting(attribute(slide, "style-name"), "drawing-page-properties", "visibility")
            heading = f"## Slide {number} of {len(slides)}{' (hidden)' * (shown == 'hidden')}"
            backdrops = _backdrops(slide, text.styles) + masters.get(attribute(slide, "master-page-name"), [])
            shapes = (text.blocks([shape], Look(filled=is_backed(_box(shape), backdrops))) for shape in slide)
            yield "\n".join([heading, *chain.from_iterable(shapes)])
        return
    papers = {attribute(page, "background-color") for page in text.shared.iter("page-layout-properties")}
    look = FILLED if papers - {"", "transparent", "#ffffff"} else PLAIN
    yield from text.blocks(content.iterfind("body"), look)
    text.styles.add(text.shared)  # Headers have automatic styles of their own, whose names the body's also have.
    for kind in ("header", "footer"):
        parts = [part for part in text.shared.iterfind("master-styles/master-page/*") if part.tag.startswith(kind)]
        if lines := list(dict.fromkeys(text.blocks(parts, look))):
            yield f"## Page {kind}"
            yield from lines
    if text.deleted:
        yield "## Tracked changes (the text above reads as if all were accepted)"
        yield from text.deleted


def _backdrops(page: Element, styles: Styles) -> list[Box]:
    def has_colour(part: Element) -> bool:
        names = (name for key, name in part.items() if key.endswith("style-name"))
        return (
            part.tag in ("image", "object") or bool(attribute(part, "template-name")) or any(map(styles.fills, names))
        )

    shapes = (shape for shape in page if shape.tag != "notes" and any(map(has_colour, shape.iter())))
    return [ANYWHERE] * has_colour(page) + list(map(_box, shapes))


def _box(shape: Element) -> Box:
    try:
        x, y, width, height = (float(attribute(shape, name).removesuffix("cm")) for name in SIDES)
    except ValueError:
        return ANYWHERE
    return x, y, width, height


class Text:
    def __init__(self, package: Package) -> None:
        self.package = package
        self.shared = package.xml("styles.xml") if "styles.xml" in package.parts else NOTHING
        self.styles = Styles([self.shared])
        self.controls: dict[str, Element] = {}
        self.deleted: list[str] = []
        self._counts: dict[str, dict[int, int]] = {}
        """The numbers that lists have reached, by the list's id and by its style."""

    def blocks(self, elements: Iterable[Element], look: Look = PLAIN, spans: Spans | None = None) -> Iterator[str]:
        outer = look
        for element in elements:
            look = self._within(element, outer)
            match element.tag:
                case "p" | "h":
                    yield from self._paragraph(element, look)
                case "list":
                    yield from self._list(element, look, "", 1, None)
                case "table":
                    yield from self.blocks(element, look, Spans())
                case "table-row":
                    yield (spans or Spans()).row(self._cells(element, look))
                case "notes":
                    if text := "\n".join(self.blocks(element)):
                        yield f"Notes: {text}"
                case "deletion":
                    text = " ".join(self.blocks(part for part in element if part.tag != "change-info"))
                    self.deleted.append(f"[deleted by {element.findtext('change-info/creator')}: {text}]")
                case "section" if attribute(element, "display") == "none":
                    yield from self.blocks(element, look._replace(hidden=True))
                case "title" | "desc" if element.text:
                    yield f"[Picture: {element.text}]"
                case "image" if re.match("(Pictures|media)/(?!TablePreview)", name := attribute(element, "href")):
                    yield picture(name)
                case "object" | "object-ole":
                    yield from self._object(attribute(element, "href"))
                case tag if tag not in UNSEEN:
                    yield from self.blocks(element, look, spans)

    def _within(self, element: Element, look: Look) -> Look:
        return look._replace(filled=True) if self.styles.fills(attribute(element, "style-name")) else look

    def _paragraph(self, paragraph: Element, look: Look, label: str = "") -> Iterator[str]:
        after: list[str] = []
        text = join(self._runs(paragraph, look, after)).strip()
        if paragraph.tag == "h":
            level = count(paragraph, "outline-level")
            if not label and attribute(paragraph, "is-list-header") != "true":
                counts = self._counts.setdefault(HEADINGS, {})
                label = self.styles.label(HEADINGS, level, counts, attribute(paragraph, "start-value"))
            label = f"{'#' * level} {label.lstrip()}"
        if text or label.strip(" -#"):
            yield label + text
        yield from after

    def _list(self, items: Element, look: Look, style: str, depth: int, counts: dict[int, int] | None) -> Iterator[str]:
        style = attribute(items, "style-name") or style or "unnamed"
        if counts is None:
            earlier = attribute(items, "continue-list") or style * (attribute(items, "continue-numbering") == "true")
            counts = self._counts.get(earlier, {}) if earlier else {}
            self._counts[style] = self._counts[attribute(items, "id") or style] = counts
        for item in items:
            for place, part in enumerate(item):
                if part.tag == "list":
                    yield from self._list(part, look, style, depth + 1, counts)
                elif not place and item.tag == "list-item":
                    label = self.styles.label(style, depth, counts, attribute(item, "start-value"))
                    yield from self._paragraph(part, look, "  " * (depth - 1) + label)
                else:
                    yield from self.blocks([part], look)

    def _cells(self, row: Element, look: Look) -> Iterator[tuple[str, int, int]]:
        for cell in row.iterfind("table-cell"):
            spanned = count(cell, "number-rows-spanned"), count(cell, "number-columns-spanned")
            text = " ".join(self.blocks(cell, self._within(cell, look)))
            # A chart stores a point that it lacks as a number that is none.
            text = "(none)" if attribute(cell, "value") == "NaN" else text
            yield from [(text, *spanned)] * count(cell, "number-columns-repeated")

    def _runs(self, parent: Element, look: Look, after: list[str]) -> Iterator[Run]:
        """A paragraph's text. What floats beside it, such as a note or a text box, goes to `after`."""
        if parent.attrib:
            look = self.styles.look(attribute(parent, "style-name"), look)
            if parent.tag == "a" and not (address := attribute(parent, "href")).startswith("#"):
                look = look._replace(link=address)
        yield parent.text or "", look
        for element in parent:
            match element.tag:
                case "s":
                    yield " " * count(element, "c"), look
                case "note":
                    mark = f"[{attribute(element, 'note-class')} {element.findtext('note-citation', '')}]"
                    after.append(" ".join([mark, *self.blocks(element)]))
                    yield mark, look._replace(script="", font="")
                case "annotation":
                    author = element.findtext("creator") or "someone"
                    after.append(" ".join([f"[comment by {author}]", *self.blocks(element)]))
                case "control":
                    yield _control(self.controls.get(attribute(element, "control"), NOTHING)), PLAIN
                case "fieldmark":
                    yield _field(element), PLAIN
                case tag if tag in CHARACTERS:
                    yield CHARACTERS[tag], look
                case tag if tag == "frame" or (tag not in ("span", "a") and element.find(".//p") is not None):
                    for line in self.blocks([element], FILLED):  # It floats, so anything may lie behind it.
                        if line.startswith("$") and element.find("object") is not None:
                            yield line, PLAIN
                        else:
                            after.append(line)
                case tag if tag not in UNSEEN:
                    yield from self._runs(element, look, after)
            yield element.tail or "", look

    def _object(self, address: str) -> Iterator[str]:
        """An equation, a chart with its table of data, or an embedded file."""
        name = posixpath.normpath(address)
        if info := self.package.parts.get(name.lower()):
            yield attachment(name, info.file_size)
        elif f"{name}/content.xml".lower() in self.package.parts:
            root = self.package.xml(f"{name}/content.xml")
            for holder in root.iter():
                holder[:] = [child for child in holder if child.tag not in ("object", "g")]
            for axis in root.iter("axis"):
                for title in axis.iterfind("title/p"):
                    title.text = f"{attribute(axis, 'dimension')} axis: {title.text or ''}"
            if root.tag == "math":
                yield from_mathml(root)
            else:
                yield "[Chart]" if root.find("body/chart") is not None else "[Embedded document]"
                yield from self.blocks(root.iterfind("body"), FILLED)


def _field(mark: Element) -> str:
    """A tick box or a list of choices that came from Word."""
    settings = [(attribute(each, "name"), attribute(each, "value")) for each in mark]
    if attribute(mark, "type").endswith("FORMCHECKBOX"):
        return box(("Checkbox_Checked", "true") in settings)
    chosen = int(dict(settings).get("Dropdown_Selected", 0))
    return "".join([text for name, text in settings if name == "Dropdown_ListEntry"][chosen : chosen + 1])


def _control(control: Element) -> str:
    if control.tag in ("checkbox", "radio"):
        ticked = attribute(control, "current-state") == "checked" or attribute(control, "current-selected") == "true"
        return f"{box(ticked)} {attribute(control, 'label')}"
    return attribute(control, "current-value")


def count(element: Element, name: str) -> int:
    return min(int(attribute(element, name) or 1), WIDEST_SPAN)
