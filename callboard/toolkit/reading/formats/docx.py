"""Word documents: the body in order, then headers, footers, notes and comments."""

import re
from collections import defaultdict
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from callboard.toolkit.reading.formats.package import Package, attribute, link_id
from callboard.toolkit.reading.source import ReadSource, table_row

CHARACTERS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
MARKS = {"footnoteReference": "footnote", "endnoteReference": "endnote", "commentReference": "comment"}
CHANGES = {"ins": "inserted", "moveTo": "inserted", "del": "deleted", "moveFrom": "deleted"}
SYMBOL_FONT = {
    **dict(enumerate("ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ", 0x41)),
    **dict(enumerate("αβχδεφγηιϕκλμνοπθρστυϖωξψζ", 0x61)),
    **dict(zip(b"\x2d\xa3\xa5\xae\xb0\xb1\xb3\xb4\xb7\xb9\xbb", "-≤∞→°±≥\u00d7•≠≈", strict=True)),
}


def read(source: ReadSource, package: Package) -> Iterator[str]:
    main = package.main
    source.document = package.metadata()
    body = Part(package, main)
    wrote = False
    for line in body.blocks(body.root):
        wrote = True
        yield line
    for kind in ("header", "footer"):
        parts = [Part(package, name) for name in package.linked(main, kind)]
        if lines := list(dict.fromkeys(line for part in parts for line in part.blocks(part.root))):
            yield f"## Page {kind}"
            yield from lines
    for kind in ("footnote", "endnote", "comment"):
        for part in (Part(package, name) for name in package.linked(main, f"{kind}s")):
            for note in part.root:
                if text := " ".join(part.blocks(note)).strip():
                    author = attribute(note, "author")
                    yield f"[{kind} {attribute(note, 'id')}{f' by {author}' * bool(author)}] {text}"
    if body.changes:
        yield "## Tracked changes (the text above reads as if all were accepted)"
        yield from body.changes
    if not wrote and package.linked(main, "image"):
        source.warn("ocr_needed", "The document's body holds only pictures.")


class Part:
    def __init__(self, package: Package, name: str) -> None:
        self.package, self.root, self.links = package, package.xml(name), package.links(name)
        self.changes: list[str] = []
        self._counts: dict[str, list[int]] = defaultdict(lambda: [0] * 10)
        self._styles = {
            attribute(style, "styleId"): style
            for part in package.linked(name, "styles")
            for style in package.xml(part).iter("style")
        }
        self._levels: dict[tuple[str, str], Element] = {}
        for numbering in map(package.xml, package.linked(name, "numbering")):
            shapes = {attribute(shape, "abstractNumId"): shape for shape in numbering.iter("abstractNum")}
            for use in numbering.iter("num"):
                for level in shapes.get(attribute(use.find("abstractNumId"), "val"), Element("")).iter("lvl"):
                    self._levels[attribute(use, "numId"), attribute(level, "ilvl")] = level

    def blocks(self, parent: Element) -> Iterator[str]:
        for element in parent:
            if element.tag == "p":
                after: list[str] = []
                if (text := self._inline(element, after)).strip():
                    yield self._prefix(element) + text
                yield from after
            elif element.tag == "tr":
                yield table_row(self._cells(element))
            else:
                yield from self.blocks(element)

    def _cells(self, row: Element) -> Iterator[str]:
        for cell in row:
            if cell.tag == "tc":
                yield " ".join(self.blocks(cell))
                yield from [""] * (min(int(attribute(cell.find("tcPr/gridSpan"), "val") or 1), 64) - 1)
            elif cell.tag == "gridBefore":
                yield from [""] * min(int(attribute(cell, "val") or 0), 64)
            elif cell.tag != "trPrChange":
                yield from self._cells(cell)

    def _inline(self, parent: Element, after: list[str]) -> str:
        """A paragraph's text. What floats beside it, such as a text box, goes to `after`."""
        parts = []
        for element in parent:
            tag = element.tag
            if tag in ("t", "delText"):
                parts.append(element.text or "")
            elif tag in CHARACTERS:
                parts.append(CHARACTERS[tag])
            elif tag == "sym":
                parts.append(_symbol(attribute(element, "font"), attribute(element, "char")))
            elif tag in MARKS:
                parts.append(f"[{MARKS[tag]} {attribute(element, 'id')}]")
            elif tag == "txbxContent":
                after += self.blocks(element)
            elif tag in ("chart", "relIds"):
                after += self.package.drawn(element, self.links)
            elif tag == "docPr" and element.get("descr"):
                after.append(f"[Picture: {element.get('descr')}]")
            elif tag not in ("pPr", "rPr", "rt"):
                text = self._inline(element, after)
                if tag in CHANGES and text.strip():
                    self.changes.append(f"[{CHANGES[tag]} by {attribute(element, 'author')}: {text}]")
                url = self.links.get(link_id(element), ("", ""))[1] if tag == "hyperlink" else ""
                if url and url not in text:
                    after.append(f"[Link {text}: {url}]")
                if CHANGES.get(tag) != "deleted":
                    parts.append(text)
        return "".join(parts)

    def _prefix(self, paragraph: Element) -> str:
        """A heading's hashes and a list item's number, which are not in its text."""
        style = self._styles.get(attribute(paragraph.find("pPr/pStyle"), "val"), Element(""))
        heading = re.fullmatch(r"heading (\d)|title", attribute(style.find("name"), "val").lower())
        prefix = "#" * int(heading[1] or 1) + " " if heading else ""
        item = next((found for p in (paragraph, style) for found in p.iterfind("pPr/numPr")), Element(""))
        name, depth = attribute(item.find("numId"), "val"), attribute(item.find("ilvl"), "val") or "0"
        if (level := self._levels.get((name, depth))) is None or len(depth) > 1:
            return prefix
        counts, index = self._counts[name], int(depth)
        counts[index] = counts[index] + 1 if counts[index] else int(attribute(level.find("start"), "val") or 1)
        counts[index + 1 :] = [0] * (9 - index)

        def number(found: re.Match[str]) -> str:
            place = int(found[1]) - 1
            shape = attribute(self._levels.get((name, str(place)), level).find("numFmt"), "val")
            return _counted(counts[place] or 1, shape)

        bullet = attribute(level.find("numFmt"), "val") == "bullet"
        label = "-" if bullet else re.sub(r"%([1-9])", number, attribute(level.find("lvlText"), "val"))
        return f"{prefix or '  ' * index}{label} "


def _symbol(font: str, code: str) -> str:
    """A character that is stored as its place in a font. Left out, it would turn micrograms into grams."""
    known = SYMBOL_FONT.get(int(code or "0", 16) & 0xFF) if font == "Symbol" else None
    return known or f"[symbol {font} {code}]"


def _counted(number: int, shape: str) -> str:
    text = str(number)
    if shape.endswith("Letter") and number < 100:
        text = chr(ord("a") + (number - 1) % 26) * ((number + 25) // 26)
    elif shape.endswith("Roman") and number < 40:
        text = "x" * (number // 10) + ("", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix")[number % 10]
    return text.upper() if shape.startswith("upper") else text
