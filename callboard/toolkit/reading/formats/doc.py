"""Word 97 documents. They hold the same things as a .docx file, so they are put into its terms and read as one.

office-oxide, which reads old presentations, drops a document's fonts, list numbers, hidden text and form fields.
"""

import io
import re
import zipfile
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import pairwise
from struct import unpack_from
from typing import Any
from xml.etree.ElementTree import Element, tostring

from callboard.toolkit.reading.formats import doc_records as records
from callboard.toolkit.reading.formats.doc_records import (
    Properties,
    Stretch,
    WordFile,
    number,
    positions,
    settings,
    string,
)
from callboard.toolkit.reading.formats.package import Package

SWITCHES = {0x0837: "strike", 0x2A53: "dstrike", 0x083C: "vanish"}
CHANGES = {0x0800: ("del", 0x4863), 0x0801: ("ins", 0x4804)}
"""The setting that marks a tracked change, its tag, and the setting that names its author."""
SCRIPT, FONT, SYMBOL, RUN_STYLE, DATA_AT = 0x2A48, 0x4A4F, 0x6A09, 0x4A30, 0x6A03
IN_TABLE, TABLE_DEPTH, ENDS_ROW, LIST, LIST_LEVEL = 0x2416, 0x6649, 0x2417, 0x460B, 0x260A
# Word 97 names a colour by its place in a palette. Later versions add a second setting with its red, green and blue.
WHITE = {0x2A42: b"\x08", 0x6870: b"\xff\xff\xff\0"}
HIGHLIGHT, SHADINGS, CELL_SHADINGS = 0x2A0C, (0x4866, 0xCA71, 0x442D, 0xC64D), {0xD609: 2, 0xD612: 10}
SHADED = Element("shd", val="solid")
NOTES = {"footnote": (2, 2), "comment": (4, 30), "endnote": (46, 2)}
"""The table of the references to each kind, which that of their texts follows, and the size of its records."""
FIELD_MARKS = {"\x13": "begin", "\x14": "separate", "\x15": "end"}
CHARACTERS = {"\t": "tab", "\x0b": "br", "\x0e": "br", "\x1e": "noBreakHyphen"}
NUMERALS = {
    **dict(enumerate(["decimal", "upperRoman", "lowerRoman", "upperLetter", "lowerLetter", "ordinal"])),
    6: "cardinalText",
    7: "ordinalText",
    22: "decimalZero",
    23: "bullet",
    255: "none",
}


def as_package(container: Any) -> Package:
    parts = Converter(WordFile(container)).parts()
    links = (tag("Relationship", Id=kind, Type=kind, Target=kind) for kind in parts)
    main = tag("Relationship", Id="main", Type="officeDocument", Target="body")
    parts |= {"_rels/body.rels": tag("links", *links), "_rels/.rels": tag("links", main)}
    archive = zipfile.ZipFile(io.BytesIO(), "w")
    for name, root in parts.items():
        archive.writestr(name, re.sub("[\0-\x08\x0b-\x1f\ufffe\uffff]", "", tostring(root, "unicode")))
    return Package(archive)


def tag(name: str, /, *children: Element, text: str = "", **attributes: object) -> Element:
    element = Element(name, {key: str(value) for key, value in attributes.items()})
    element.text = text
    element.extend(children)
    return element


class Converter:
    def __init__(self, file: WordFile) -> None:
        self._file, self._fonts = file, dict(enumerate(file.fonts()))
        self._authors = dict(enumerate(records.strings(file.table(records.AUTHORS))))
        self._references = {
            position: (kind, index)
            for kind, (table, size) in NOTES.items()
            for index, position in enumerate(positions(file.table(table), size)[0][:-1])
        }
        self._fields: list[str] = []
        """The tag for text in each field that has begun: first that for its code, then that for its result."""

    def parts(self) -> dict[str, Element]:
        file, stories = self._file, self._file.stories
        body = [*self._blocks(stories["body"].start, stories["body"].stop), self._boxes("text box")]
        parts = {"body": tag("body", *body), "styles": tag("styles", *self._styles()), "numbering": _numbering(file)}
        for kind, (table, _) in NOTES.items():
            notes = self._story(kind, table + 1)[:-1]
            parts[f"{kind}s"] = tag("notes", *(tag(kind, *blocks, id=index) for index, blocks in enumerate(notes)))
        # After six separators, each section has three headers and three footers.
        margins = self._story("header", records.HEADERS)[6:-1]
        for kind, places in (("header", (0, 1, 4)), ("footer", (2, 3, 5))):
            parts[kind] = tag(kind, *(each for at, blocks in enumerate(margins) if at % 6 in places for each in blocks))
        parts["header"].append(self._boxes("header text box"))
        return parts

    def _boxes(self, name: str) -> Element:
        return tag("txbxContent", *self._blocks(self._file.stories[name].start, self._file.stories[name].stop))

    def _story(self, name: str, table: int) -> list[list[Element]]:
        story, edges = self._file.stories[name], positions(self._file.table(table), 0)[0]
        return [self._blocks(story.start + start, min(story.start + end, story.stop)) for start, end in pairwise(edges)]

    def _blocks(self, first: int, end: int) -> list[Element]:
        blocks: list[Element] = []
        rows: list[tuple[list[Element], Properties]] = []
        cells, runs, self._fields = [tag("tc")], list[Element](), []
        for stretch in self._file.stretches(first, end):
            position, properties = stretch.position, stretch.paragraph
            for piece in filter(None, re.split("([\0-\x1f])", stretch.text)):
                if piece not in "\r\x07\x0c":
                    run = self._run(stretch._replace(text=piece, position=position))
                    if runs and run.tag != "r" and (run.tag, run.attrib) == (runs[-1].tag, runs[-1].attrib):
                        runs[-1].extend(run)  # One tracked change goes on over several runs.
                    else:
                        runs.append(run)
                elif number(properties.get(ENDS_ROW, b"")):
                    rows.append((cells[:-1], properties))
                    cells = [tag("tc")]
                elif piece != "\x0c" or runs:
                    mark = tag("rPr", *(tag("del") for code in (0x0800, 0x083C) if _is_on(stretch.run, code)))
                    paragraph, runs = tag("p", tag("pPr", *_place(properties), mark), *runs), []
                    if number(properties.get(IN_TABLE, b"")):
                        cells[-1].append(paragraph)
                        cells += [tag("tc")] * (piece == "\x07")
                    else:
                        blocks += [*_table(rows), paragraph]
                        rows = []
                position += len(piece.encode("utf-16-le")) // 2
        return [*blocks, *_table(rows), *cells, tag("p", *runs)]

    def _run(self, stretch: Stretch) -> Element:
        run = tag("r", self._look(stretch.run), *self._content(stretch))
        for code, (name, author) in CHANGES.items():
            if _is_on(stretch.run, code):
                return tag(name, run, author=self._authors.get(number(stretch.run.get(author, b"")), "someone"))
        return run

    def _content(self, stretch: Stretch) -> Iterator[Element]:
        text, in_code = stretch.text, self._fields[-1:] == ["instrText"]
        if text in FIELD_MARKS:
            self._fields[-1:] = {"\x13": [*self._fields[-1:], "instrText"], "\x14": ["t"], "\x15": []}[text]
            yield tag("fldChar", fldCharType=FIELD_MARKS[text])
        elif text in "\x02\x05" and stretch.position in self._references:
            kind, index = self._references[stretch.position]
            yield tag(f"{kind}Reference", id=index)
        elif text == "\x01" and in_code:
            yield from _form_field(self._file.data, number(stretch.run.get(DATA_AT, b"")))
        elif text == "\x01":
            yield tag("t", text="[Picture or embedded object]")
        elif text in CHARACTERS:
            yield tag(CHARACTERS[text])
        elif SYMBOL in stretch.run:
            font, code = unpack_from("<2H", stretch.run[SYMBOL])
            yield from (tag("sym", font=self._fonts.get(font, ""), char=f"{code:X}") for _ in text)
        else:
            yield tag("instrText" if in_code else "t", text=text)

    def _look(self, properties: Properties) -> Element:
        look = tag("rPr")
        for code, setting in properties.items():
            if code in SWITCHES and setting != b"\x80":  # That value leaves it to the style.
                look.append(tag(SWITCHES[code], val=number(setting) & 1))
            elif code == SCRIPT:
                look.append(tag("vertAlign", val={1: "superscript", 2: "subscript"}.get(number(setting), "")))
            elif code == FONT:
                look.append(tag("rFonts", ascii=self._fonts.get(number(setting), "")))
            elif code == RUN_STYLE:
                look.append(tag("rStyle", val=number(setting)))
            elif code in WHITE:
                look.append(tag("color", val="FFFFFF" if setting == WHITE[code] else "auto"))
            elif (code in SHADINGS and _shades(setting)) or (code == HIGHLIGHT and number(setting) not in (0, 8)):
                look.append(SHADED)
        return look

    def _styles(self) -> Iterator[Element]:
        table = self._file.table(records.STYLES)
        size, count, fixed = unpack_from("<3H", table)
        at = 2 + size
        for index in range(count):
            style = table[at + 2 : (at := at + 2 + number(table[at : at + 2]))]
            if not style:
                continue
            built_in, kind, base = number(style[:2]) & 0xFFF, style[2] & 0xF, number(style[2:4]) >> 4
            rest, paragraph = style[string(style, fixed)[1] + 2 :], b""
            if kind == 1:
                paragraph, rest = rest[4 : 2 + number(rest[:2])], rest[2 + (number(rest[:2]) + 1) // 2 * 2 :]
            run = rest[2 : 2 + number(rest[:2])] if kind in (1, 2) else b""
            name = tag("name", val="title" if built_in == 62 else f"heading {built_in}" if 0 < built_in < 10 else "")
            place = tag("pPr", *_place(settings(paragraph)))
            yield tag("style", name, tag("basedOn", val=base), place, self._look(settings(run)), styleId=index)


def _is_on(properties: Properties, code: int) -> bool:
    return bool(number(properties.get(code, b"")) & 1)


def _place(properties: Properties) -> Iterable[Element]:
    names = {records.PARAGRAPH_STYLE: "pStyle", LIST: "numId", LIST_LEVEL: "ilvl"}
    found = [tag(name, val=number(properties[code])) for code, name in names.items() if code in properties]
    shaded = any(_shades(properties[code]) for code in SHADINGS if code in properties)
    nested = number(properties.get(TABLE_DEPTH, b"")) > 1  # The cells of an inner table are not read, nor their fills.
    return [*found, tag("numPr", *found), *[SHADED] * (shaded or nested)]


def _shades(shading: bytes) -> bool:
    """Whether it has a pattern, or a background that is neither automatic nor white (Shd80, Shd)."""
    if len(shading) == 2:
        return shading != b"\xff\xff" and number(shading) >> 5 not in (0, 8)
    plain = shading[4:7] == b"\xff\xff\xff" or shading[7:8] in (b"", b"\xff")
    return not plain or number(shading[8:]) not in (0, 0xFFFF)


def _table(rows: list[tuple[list[Element], Properties]]) -> Iterator[Element]:
    """A row gives the edges of its cells, so a cell spans as many columns as other rows have edges within it."""
    layouts = [properties.get(records.TABLE_ROW, b"\0") for _, properties in rows]
    edges = [unpack_from(f"<{layout[0] + 1}h", layout, 1) if layout[0] else () for layout in layouts]
    grid = sorted({round(edge / 40) for row in edges for edge in row})
    for (cells, properties), layout, own in zip(rows, layouts, edges, strict=True):
        columns = [bisect_left(grid, round(edge / 40)) for edge in own]
        for index, (cell, (left, right)) in enumerate(zip(cells, pairwise(columns), strict=False)):
            flags = number(layout[1 + 2 * len(own) + 20 * index :][:1])
            merges = [tag("vMerge")] * (flags & 0x60 == 0x20) + [tag("hMerge")] * (flags & 3 == 2)
            shadings = (properties.get(code, b"")[index * size :][:size] for code, size in CELL_SHADINGS.items())
            shaded = index > 21 or any(map(_shades, shadings))  # These settings end at the 22nd cell.
            cell.append(tag("tcPr", tag("gridSpan", val=max(right - left, 1)), *merges, *[SHADED] * shaded))
        yield tag("tr", tag("gridBefore", val=columns[0] if columns else 0), *cells)


def _form_field(data: bytes, at: int) -> Iterator[Element]:
    """The state of a tick box or a list of choices (FFData)."""
    data = data[at + 68 : at + number(data[at : at + 4])]
    if data[:4] != b"\xff" * 4 or (kind := data[4] & 3) not in (1, 2):
        return
    at, chosen = string(data, 10)[1] + 2, data[4] >> 2 & 31
    chosen, at = number(data[at : at + 2]) if chosen == 25 else chosen, at + 2
    for _ in range(5):  # Its format, help and macros.
        at = string(data, at)[1] + 2
    if kind == 1:
        state = tag("checkBox", tag("checked", val=chosen))
    else:
        entries = (tag("listEntry", val=text) for text in records.strings(data, at))
        state = tag("ddList", tag("result", val=chosen), *entries)
    yield tag("fldChar", tag("ffData", state), fldCharType="separate")


def _numbering(file: WordFile) -> Element:
    root, table = tag("numbering"), file.table(records.LISTS, and_rest=True)
    at = 2 + 28 * number(table[:2])
    for start in range(2, at, 28):
        root.append(definition := tag("abstractNum", abstractNumId=number(table[start : start + 4])))
        for depth in range(1 if table[start + 26] & 1 else 9):
            level, at = _level(table, at, depth)
            definition.append(level)
    table = file.table(records.LIST_USES)
    at = 4 + 16 * min(number(table[:4]), len(table) // 16)
    for index, start in enumerate(range(4, at, 16), 1):
        root.append(use := tag("num", tag("abstractNumId", val=number(table[start : start + 4])), numId=index))
        at += 4
        for _ in range(table[start + 12]):
            (first, flags), at = unpack_from("<iB", table, at), at + 8
            use.append(change := tag("lvlOverride", ilvl=flags & 0xF))
            if flags & 0x20:
                level, at = _level(table, at, flags & 0xF)
                change.append(level)
            elif flags & 0x10:
                change.append(tag("startOverride", val=first))
    return root


def _level(table: bytes, at: int, depth: int) -> tuple[Element, int]:
    first, style, flags = unpack_from("<iBB", table, at)
    text, end = string(table, at + 28 + table[at + 24] + table[at + 25])
    label = tag("lvlText", val=re.sub("[\0-\x08]", lambda found: f"%{ord(found[0]) + 1}", text))
    rules = [tag("isLgl")] * bool(flags & 4) + [tag("lvlRestart", val=table[at + 26])] * bool(flags & 8)
    return tag(
        "lvl", tag("start", val=first), tag("numFmt", val=NUMERALS.get(style, "")), label, *rules, ilvl=depth
    ), end
