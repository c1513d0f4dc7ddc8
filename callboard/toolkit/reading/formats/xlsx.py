"""Excel workbooks, streamed, with openpyxl's rules for dates, references and shared formulas.

Its `load_workbook` would read every shared string first, trust the size that a sheet claims, and show either formulas
or values but not both.
"""

import re
from collections.abc import Iterator
from functools import partial
from xml.etree.ElementTree import Element

from openpyxl.formula.translate import Translator
from openpyxl.utils import column_index_from_string, get_column_letter, range_boundaries
from openpyxl.utils.datetime import from_ISO8601

from callboard.toolkit.reading.formats import drawing
from callboard.toolkit.reading.formats.cell_formats import BUILT_IN, moment, shown
from callboard.toolkit.reading.formats.drawing import YES
from callboard.toolkit.reading.formats.html import lines_of
from callboard.toolkit.reading.formats.package import NOTHING, Package, is_on, link_id, value
from callboard.toolkit.reading.formats.sheets import Area, Grid, Row, Sheet, render
from callboard.toolkit.reading.formats.word_styles import SCRIPTS
from callboard.toolkit.reading.notation import PLAIN, Look, box, join, link
from callboard.toolkit.reading.source import Piece, ReadSource

MARGIN_CODES = r'(?:&"[^"]*"|&K[0-9A-Fa-f+-]{6}|&\d+|&[A-Z])+'
RichText = str | list[tuple[str, Look | None]]
"""A run without a look of its own has that of its cell."""


def read(source: ReadSource, package: Package) -> Iterator[Piece]:
    source.document = package.metadata()
    book, links = Book(package), package.links(package.main)
    found = []
    for sheet in book.root.iterfind("sheets/sheet"):
        _, name = links.get(link_id(sheet), ("", ""))
        hidden = sheet.get("state", "visible") != "visible"
        found.append(Sheet(sheet.get("name", ""), hidden, partial(book.grid, name)))
    yield from render(source, found)


class Book:
    def __init__(self, package: Package) -> None:
        self.package, self.root = package, package.xml(package.main)
        styles = package.first(package.main, "styles")
        codes = BUILT_IN | {
            int(f.get("numFmtId", 0)): f.get("formatCode", "") for f in styles.iterfind("numFmts/numFmt")
        }
        fonts = dict(enumerate(map(_look, styles.iterfind("fonts/font"))))
        filled = {index for index, fill in enumerate(styles.iterfind("fills/fill/*")) if _is_filled(fill)}
        self.styles: dict[str, tuple[str, Look]] = {}
        for index, xf in enumerate(styles.iterfind("cellXfs/xf")):
            code, font, fill = (int(xf.get(name, 0)) for name in ("numFmtId", "fontId", "fillId"))
            self.styles[str(index)] = codes.get(code, ""), fonts.get(font, PLAIN)._replace(filled=fill in filled)
        self.from_1904 = any(about.get("date1904") in YES for about in self.root.iter("workbookPr"))
        # Programs that cannot calculate store a placeholder for each result, and ask Excel to work them all out.
        self.uncalculated = any(about.get("fullCalcOnLoad") in YES for about in self.root.iter("calcPr"))
        self._strings: list[RichText] = []
        parts = package.linked(package.main, "sharedStrings")
        self._unread = (_rich_text(item) for name in parts for item in package.stream(name, "si"))

    def string(self, index: int) -> RichText:
        """A shared string. They are read only as far as the rows so far need them."""
        while index >= len(self._strings) and (text := next(self._unread, None)) is not None:
            self._strings.append(text)
        return self._strings[index]

    def grid(self, name: str) -> Grid:
        package = self.package
        outline, links = package.xml_without(name, "sheetData"), package.links(name)
        grid = Grid(Cells(self).rows(name), extras=self._extras(name, outline))
        for columns in outline.iterfind("cols/col"):
            if columns.get("hidden") in YES or float(columns.get("width", 1)) == 0:
                grid.hide_columns(int(columns.get("min", 0)), int(columns.get("max", 0)))
        for merge in outline.iterfind("mergeCells/mergeCell"):
            grid.merge(_area(merge))
        for each in outline.iterfind("hyperlinks/hyperlink"):
            place = each.get("location", "")
            grid.link(_area(each), links.get(link_id(each), ("", ""))[1] + f"#{place}" * bool(place))
        for comment in package.first(name, "comments").iter("comment"):
            area = _area(comment)
            grid.comments[area.top][area.left] = "".join(text.text or "" for text in comment.iter("t"))
        return grid

    def _extras(self, name: str, outline: Element) -> Iterator[str]:
        package, links = self.package, self.package.links(name)
        yield from drawing.on_sheet(package, name)
        for part in package.linked(name, "vmlDrawing"):
            yield from _tick_boxes(package, part)
        for element in outline.iter("oleObject"):
            yield from drawing.described(package, links, element)
        margins = (re.sub(MARGIN_CODES, " ", part.text or "").strip() for part in outline.iterfind("headerFooter/*"))
        yield from (f"[Page header or footer: {text}]" for text in dict.fromkeys(margins) if text)


class Cells:
    """Reads the rows of one sheet."""

    def __init__(self, book: Book) -> None:
        self._book = book
        self._shared: dict[str | None, tuple[str, str]] = {}
        self._arrays: list[Area] = []

    def rows(self, name: str) -> Iterator[Row]:
        number = 0
        for row in self._book.package.stream(name, "row"):
            number = int(float(row.get("r") or number + 1))
            self._arrays = [area for area in self._arrays if area.bottom >= number]
            for formula in row.iter("f"):
                if formula.get("ref") and formula.get("t") == "shared":
                    self._shared[formula.get("si")] = f"={formula.text}", formula.get("ref", "").partition(":")[0]
                elif formula.get("ref") and self._book.uncalculated:
                    self._arrays.append(_area(formula))
            yield Row(number, row.get("hidden") in YES or row.get("ht") == "0", partial(self._texts, row, number))

    def _texts(self, row: Element, number: int) -> dict[int, str]:
        texts, column = {}, 0
        for cell in row:
            place = cell.get("r")
            column = column_index_from_string(place.rstrip("0123456789")) if place else column + 1
            if len(cell):
                texts[column] = self._text(cell, number, column)
        return texts

    def _text(self, cell: Element, row: int, column: int) -> str:
        kind, stored, formula = cell.get("t", "n"), cell.findtext("v"), cell.find("f")
        code, look = self._book.styles.get(cell.get("s", "0"), ("", PLAIN))
        content = self._value(cell, kind, stored or "", code)
        runs: list[tuple[str, Look | None]] = [(content, None)] if isinstance(content, str) else content
        text = join([(piece, own._replace(filled=look.filled) if own else look) for piece, own in runs])
        if formula is None:
            in_array = any(area.left <= column <= area.right for area in self._arrays)
            return "[part of an array formula, not calculated]" if in_array and stored == "0" else text
        # An empty string is a result too; a formula that was never worked out has none.
        if stored is None or (not stored and kind != "str") or (self._book.uncalculated and stored in ("", "0")):
            return self._formula(formula, row, column)
        if self._book.uncalculated:
            return f"{self._formula(formula, row, column)} [last stored result: {text}]"
        target = re.match(r'HYPERLINK\("([^"]*)"[,)]', formula.text or "")
        return link(text, target[1]) if target else text

    def _value(self, cell: Element, kind: str, stored: str, code: str) -> RichText:
        if kind == "inlineStr" or (kind == "s" and stored):
            text = self._book.string(int(stored)) if kind == "s" else _rich_text(next(cell.iter("is"), NOTHING))
            return shown(text, code) if isinstance(text, str) else text
        if not stored or kind in ("e", "str"):
            return _unescaped(stored)
        if kind == "b":
            return str(stored in YES).upper()
        if kind == "d":
            return moment(from_ISO8601(stored))
        return shown(int(stored) if stored.isdigit() else float(stored), code, self._book.from_1904)

    def _formula(self, formula: Element, row: int, column: int) -> str:
        if formula.text or formula.get("si") not in self._shared:
            return f"={formula.text or ''}"
        text, origin = self._shared[formula.get("si")]
        return str(Translator(text, origin).translate_formula(f"{get_column_letter(column)}{row}"))


def _rich_text(item: Element) -> RichText:
    if not (runs := item.findall("r")):
        return _unescaped(item.findtext("t", ""))
    looks = (next(map(_look, run.iterfind("rPr")), None) for run in runs)
    return [(_unescaped(run.findtext("t", "")), look) for run, look in zip(runs, looks, strict=True)]


def _unescaped(text: str) -> str:
    return re.sub("_x(00[0-9A-F]{2})_", lambda found: chr(int(found[1], 16)), text) if "_x" in text else text


def _look(font: Element) -> Look:
    name, white = value(font, "name") or value(font, "rFont"), any(map(_is_white, font.iterfind("color")))
    return Look(SCRIPTS.get(value(font, "vertAlign"), ""), is_on(font.find("strike")), font=name, white=white)


def _is_filled(fill: Element) -> bool:
    plain = fill.get("patternType", "none") == "none" or any(map(_is_white, fill.iterfind("fgColor")))
    return fill.tag == "gradientFill" or not plain


def _is_white(colour: Element) -> bool:
    """By its red, green and blue, or as the theme's background, or as white in the palette."""
    named = colour.get("theme") == "0" or colour.get("indexed") in ("1", "9")
    return (named or colour.get("rgb", "")[-6:].upper() == "FFFFFF") and float(colour.get("tint", 0)) >= 0


def _area(element: Element) -> Area:
    left, top, right, bottom = range_boundaries(element.get("ref", ""))
    return Area(top or 1, left or 1, bottom or 1, right or 1)


def _tick_boxes(package: Package, part: str) -> Iterator[str]:
    """Excel writes this part as loose HTML, which an XML parser may refuse."""
    with package.open(part) as file:
        shapes = file.read().decode(errors="replace").split("</v:shape>")
    for shape in shapes:
        if re.search('ObjectType="(Checkbox|Radio)"', shape):
            label = re.search("<v:textbox.*</v:textbox>", shape, re.S)
            anchor = re.search(r"Anchor>\s*\d+,\s*\d+,\s*(\d+)", shape)
            words = " ".join(lines_of(label[0])) if label else ""
            yield f"{box('Checked>1<' in shape)} {words}" + (f" [in row {int(anchor[1]) + 1}]" if anchor else "")
