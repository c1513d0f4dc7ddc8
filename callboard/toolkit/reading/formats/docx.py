"""Word documents: the body in order, then headers, footers, notes and comments."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from xml.etree.ElementTree import Element

from callboard.toolkit.reading.formats import drawing, equations
from callboard.toolkit.reading.formats.package import NOTHING, Package, attribute, is_on, link_id, value
from callboard.toolkit.reading.formats.word_lists import Lists
from callboard.toolkit.reading.formats.word_styles import Styles, is_filled
from callboard.toolkit.reading.notation import MERGED_LEFT, WIDEST_SPAN, Look, Run, box, join, merged, table_row
from callboard.toolkit.reading.source import ReadSource
from callboard.toolkit.reading.symbols import symbol_text

CHARACTERS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
NOTES = {"footnoteReference": "footnote", "endnoteReference": "endnote", "commentReference": "comment"}
CHANGES = {"ins": "inserted", "moveTo": "inserted", "del": "deleted", "moveFrom": "deleted"}


def read(source: ReadSource, package: Package) -> Iterator[str]:
    main = package.main
    source.document = package.metadata()
    document = Document(package)
    wrote = False
    body = package.stream(main, "background", "p", "tr", "tblPr", "tblGrid", "altChunk")
    for line in Part(document, main).blocks(body):
        wrote = wrote or not line.startswith("[Picture")
        yield line
    for kind in ("header", "footer"):
        parts = (Part(document, name).blocks(package.xml(name)) for name in package.linked(main, kind))
        if lines := list(dict.fromkeys(line for part in parts for line in part)):
            yield f"## Page {kind}"
            yield from lines
    for kind in NOTES.values():
        for name in package.linked(main, f"{kind}s"):
            part = Part(document, name)
            for note in package.xml(name):
                if text := " ".join(part.blocks(note)).strip():
                    author = attribute(note, "author")
                    yield f"[{document.note(kind, note)}{f' by {author}' * bool(author)}] {text}"
    if document.changes:
        yield "## Tracked changes (the text above reads as if all were accepted)"
        yield from document.changes
    if not wrote and package.linked(main, "image"):
        source.warn("ocr_needed", "The document's body holds only pictures. Read each with `member`.")


class Document:
    """What the parts of a document share."""

    def __init__(self, package: Package) -> None:
        self.package = package
        self.styles = Styles(package.first(package.main, "styles"))
        self.lists = Lists(package.first(package.main, "numbering"))
        self.changes: list[str] = []
        self.tinted = False
        """Whether the pages have a colour."""
        self._notes: dict[str, dict[str, int]] = defaultdict(dict)

    def note(self, kind: str, element: Element) -> str:
        """Footnotes and endnotes are counted as they are referred to, whatever their ids."""
        numbers, name = self._notes[kind], attribute(element, "id")
        return f"{kind} {name if kind == 'comment' else numbers.setdefault(name, len(numbers) + 1)}"


@dataclass
class Field:
    """A field that has begun. Its code comes first, and then its result, which is what the reader sees."""

    code: str = ""
    has_result: bool = False


class Table:
    def __init__(self) -> None:
        self.shaded = False
        self.above: dict[int, str] = {}
        """The text of the last cell that began in each column."""


class Part:
    def __init__(self, document: Document, name: str) -> None:
        self.document, self.links = document, document.package.links(name)
        self._fields: list[Field] = []
        self._fills = 0
        """How many shaded cells and text boxes the text is in. A text box floats, so anything may lie behind it."""

    def blocks(self, elements: Iterable[Element], table: Table | None = None) -> Iterator[str]:
        table, after_row = table or Table(), False
        for element in elements:
            if element.tag == "p":
                lines = list(self._paragraph(element))
                yield from lines or [""] * after_row  # Otherwise two tables would read as one.
            elif element.tag == "tr":
                cells = self._cells(element, [], table)
                if element.find("trPr/del") is None:
                    yield table_row(cells)
            elif element.tag == "background":
                self.document.tinted = attribute(element, "color").lower() not in ("", "auto", "ffffff")
            elif element.tag == "tblPr":
                table.shaded = self.document.styles.shades_table(element)
            elif element.tag == "txbxContent":
                yield from self._boxed(element, filled=True)
            elif element.tag == "altChunk":
                yield drawing.embedded(self.document.package, self.links, element)
            elif not element.tag.endswith("Pr"):
                yield from self.blocks(element, table)
            after_row = element.tag == "tr"

    def _boxed(self, box: Element, *, filled: bool) -> list[str]:
        self._fills += filled
        lines = list(self.blocks(box))
        self._fills -= filled
        return lines

    def _paragraph(self, paragraph: Element) -> Iterator[str]:
        properties = next(paragraph.iterfind("pPr"), NOTHING)
        style, after = value(properties, "pStyle"), list[str]()
        look = self.document.styles.paragraph_look(style)
        if self._fills or self.document.tinted or any(map(is_filled, properties.iterfind("shd"))):
            look = look._replace(filled=True)
        text = join(self._runs(paragraph, look, after))
        # An empty item has a number too, unless it is the remains of one that was deleted or hidden.
        gone = any(mark.tag in ("del", "moveFrom", "vanish") for mark in properties.iterfind("rPr/*"))
        label = self._label(properties, style) if text.strip() or not gone else ""
        if text.strip() or label.strip(" -"):
            level = self.document.styles.heading_level(style)
            yield (f"{'#' * level} {label.lstrip()}" if level else label) + text
        # A picture's description can be on its frame, on the picture, or on both.
        yield from (line for before, line in pairwise(["", *after]) if line != before or "[Picture" not in line)

    def _label(self, properties: Element, style: str) -> str:
        chain = self.document.styles.chain(style)
        places = [*properties.iterfind("numPr"), *(found for each in chain for found in each.iterfind("pPr/numPr"))]
        if not (name := next(filter(None, (value(place, "numId") for place in places)), "")):
            return ""
        given = next(filter(None, (value(place, "ilvl") for place in places)), "")
        depth = int(given) if given else self.document.lists.depth_for(name, style)
        label = self.document.lists.label(name, depth)
        # An item can also be put below another by its indent alone. Word indents each level by half an inch.
        left = attribute(properties.find("ind"), "left")
        depth = max(depth, min(int(left) // 720 - 1, 8)) if left.isdigit() else depth
        return label and f"{'  ' * depth}{label} "

    def _cells(self, row: Element, cells: list[str], table: Table) -> list[str]:
        for cell in row:
            if cell.tag == "tc":
                settings = {each.tag: each for each in cell.iterfind("tcPr/*")}
                shadings = [*cell.iterfind("tcPr/shd"), *row.iterfind("tblPrEx/shd")]
                text = " ".join(self._boxed(cell, filled=table.shaded or any(map(is_filled, shadings))))
                if "vMerge" in settings and attribute(settings["vMerge"], "val") != "restart":
                    text = merged(table.above.get(len(cells), ""))
                elif "hMerge" in settings and attribute(settings["hMerge"], "val") != "restart":
                    text = MERGED_LEFT
                else:
                    table.above[len(cells)] = text
                span = min(int(attribute(settings.get("gridSpan"), "val") or 1), WIDEST_SPAN)
                cells += [text, *[MERGED_LEFT] * (span - 1)]
            elif cell.tag == "gridBefore":
                cells += [""] * min(int(attribute(cell, "val") or 0), WIDEST_SPAN)
            elif cell.tag != "trPrChange":
                self._cells(cell, cells, table)
        return cells

    def _runs(self, parent: Element, look: Look, after: list[str]) -> Iterator[Run]:
        """A paragraph's text. What floats beside it, such as a text box, goes to `after`."""
        for element in parent:
            match tag := element.tag:
                case "r":
                    own = self.document.styles.look(element.find("rPr"), look)
                    yield from self._runs(element, self._in_field(own) if self._fields else own, after)
                case "t" | "delText":
                    if all(field.has_result for field in self._fields):
                        yield element.text or "", look
                case "pPr" | "rPr" | "rt" | "sdtPr":
                    pass
                case "sym":
                    font, code = attribute(element, "font"), int(attribute(element, "char") or "20", 16)
                    yield chr(code), look._replace(font=font)
                case "fldChar" | "instrText":
                    yield self._field(element), look._replace(font="")
                case "fldSimple":
                    runs = list(self._runs(element, _linked(look, attribute(element, "instr")), after))
                    yield from runs or [(_drawn(attribute(element, "instr")), look)]
                case "hyperlink":
                    address = self.links.get(link_id(element), ("", ""))[1]
                    place = attribute(element, "anchor")
                    address += f"#{place}" * bool(address and place)
                    yield from self._runs(element, look._replace(link=address), after)
                case "sdt" if is_on(element.find("sdtPr/showingPlcHdr")):
                    yield f"[not filled in: {join(self._runs(element, look, after))}]", look
                case "oMath":
                    yield equations.from_office(element), look
                case "txbxContent":
                    after += self._boxed(element, filled=True)
                case _ if tag in CHARACTERS:
                    yield CHARACTERS[tag], look
                case _ if tag in NOTES:
                    yield f"[{self.document.note(NOTES[tag], element)}]", look._replace(script="", font="")
                case _ if tag in CHANGES:
                    runs = list(self._runs(element, look, after))
                    if (text := join(runs)).strip():
                        self.document.changes.append(f"[{CHANGES[tag]} by {attribute(element, 'author')}: {text}]")
                    yield from runs * (CHANGES[tag] == "inserted")
                case _:
                    after += drawing.described(self.document.package, self.links, element)
                    yield from self._runs(element, look, after)

    def _in_field(self, look: Look) -> Look:
        for field in self._fields:
            look = _linked(look, field.code)
        return look

    def _field(self, mark: Element) -> str:
        """Follow a field from mark to mark. A form's box or choice has no result, so its state is returned."""
        kind = attribute(mark, "fldCharType")
        if kind == "begin":
            self._fields.append(Field())
        elif self._fields and kind == "end":
            ended = self._fields.pop()
            return "" if ended.has_result else _drawn(ended.code)
        elif self._fields:
            self._fields[-1].code += mark.text or ""
            self._fields[-1].has_result |= kind == "separate"
        for tick in mark.iterfind("ffData/checkBox"):
            return box(is_on(next(tick.iterfind("checked"), tick.find("default"))))
        for choice in mark.iterfind("ffData/ddList"):
            chosen = int(value(choice, "result") or value(choice, "default") or 0)
            return "".join(attribute(entry, "val") for entry in choice.findall("listEntry")[chosen : chosen + 1])
        return ""


def _drawn(code: str) -> str:
    """What Word draws for a field that stores no result: a symbol, an old kind of equation, or a number."""
    if found := re.match(r'\s*SYMBOL\s+(\d{1,4}|0x[0-9a-f]{1,3})\b(?:.*\\f\s*"([^"]*))?', code, re.I):
        return symbol_text(chr(int(found[1], 16 if "x" in found[1].lower() else 10)), found[2] or "")
    return f"[field: {code.strip()}]" if re.match(r"\s*(EQ|LISTNUM|AUTONUM\w*|MACROBUTTON)\b", code, re.I) else ""


def _linked(look: Look, code: str) -> Look:
    found = re.match(r'\s*HYPERLINK\s+"?([^"\\\s][^"]*?)\s*(?:"|$)', code)
    return look._replace(link=found[1]) if found else look
