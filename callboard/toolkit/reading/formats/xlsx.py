"""Excel workbooks, streamed with openpyxl's sheet parser.

`load_workbook` would read every shared string first, trust the size that a sheet claims, and show either
formulas or values but not both. Its parser, used directly, has none of these faults.
"""

import re
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any
from xml.etree.ElementTree import Element, iterparse

from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format, is_timedelta_format
from openpyxl.utils.datetime import CALENDAR_MAC_1904, CALENDAR_WINDOWS_1900
from openpyxl.worksheet._reader import FORMULA_TAG, ROW_TAG, WorkSheetParser
from openpyxl.xml.constants import SHEET_MAIN_NS

from callboard.toolkit.reading.formats import sheets
from callboard.toolkit.reading.formats.package import Package, link_id
from callboard.toolkit.reading.source import Piece, ReadSource

NS = f"{{{SHEET_MAIN_NS}}}"
STRICT_NS = "{http://purl.oclc.org/ooxml/spreadsheetml/main}"
MARGINS_TAG = f"{NS}headerFooter"
MARGIN_CODES = r'(?:&"[^"]*"|&K[0-9A-Fa-f+-]{6}|&\d+|&[A-Z])+'
EAST_ASIAN_DATES = dict.fromkeys((*range(27, 37), *range(50, 59)), "yyyy-mm-dd")


def read(source: ReadSource, package: Package) -> Iterator[Piece]:
    source.document = package.metadata()
    if package.main.endswith(".bin"):
        source.format = "xlsb"
        yield from sheets.read(source, package)
        return
    source.step("openpyxl")
    book, links = Book(package), package.links(package.main)
    found = []
    for sheet in book.root.iterfind("sheets/sheet"):
        kind, name = links.get(link_id(sheet), ("", ""))
        rows = partial(book.rows, name) if kind == "worksheet" else None
        hidden = sheet.get("state", "visible") != "visible"
        found.append(sheets.Sheet(sheet.get("name", ""), hidden, rows, partial(book.extras, name)))
    yield from sheets.render(source, found)


class Book:
    def __init__(self, package: Package) -> None:
        self.package, self.root = package, package.xml(package.main)
        styles = next(map(package.xml, package.linked(package.main, "styles")), Element(""))
        own = {int(f.get("numFmtId", 0)): f.get("formatCode", "") for f in styles.iterfind("numFmts/numFmt")}
        known = BUILTIN_FORMATS | EAST_ASIAN_DATES | own
        self.formats = [known.get(int(xf.get("numFmtId", 0)), "") for xf in styles.iterfind("cellXfs/xf")]
        self._notes: dict[str | None, str] = {}
        self._margins: list[str] = []
        self._strings: list[str] = []
        self._unread = self._shared_strings()

    def __getitem__(self, index: int) -> str:
        """A shared string. They are read only as far as the rows so far need them."""
        while index >= len(self._strings):
            self._strings.append(next(self._unread))
        return self._strings[index]

    def rows(self, name: str, first: int) -> sheets.Rows:
        mac = any(about.get("date1904") in ("1", "true") for about in self.root.iter("workbookPr"))
        parser: Any = WorkSheetParser(
            None,  # type: ignore[arg-type]
            self,
            data_only=True,
            epoch=CALENDAR_MAC_1904 if mac else CALENDAR_WINDOWS_1900,
            date_formats={index for index, code in enumerate(self.formats) if is_date_format(code)},
            timedelta_formats={index for index, code in enumerate(self.formats) if is_timedelta_format(code)},
        )
        self._notes = {
            note.get("ref"): "".join(text.text or "" for text in note.iter("t"))
            for part in self.package.linked(name, "comments")
            for note in self.package.xml(part).iter("comment")
        }
        for row in self._elements(name, ROW_TAG, MARGINS_TAG):
            if row.tag == MARGINS_TAG:
                self._margins = [re.sub(MARGIN_CODES, " ", part.text or "").strip() for part in row]
                continue
            if (label := row.get("r", "")).isdigit() and int(label) < first:
                if any(formula.get("ref") for formula in row.iter(FORMULA_TAG)):
                    parser.parse_row(row)  # Later rows share this formula.
                for element in row if self._notes else ():
                    self._notes.pop(element.get("r"), None)
                parser.row_counter = int(label)
                yield int(label), None
                continue
            number, cells = parser.parse_row(row)
            parser.row_dimensions.clear()
            texts: list[str] = []
            for element, cell in zip(row, cells, strict=True):
                if text := self._text(parser, element, cell, self._notes.pop(element.get("r"), None)):
                    texts += [""] * (cell["column"] - 1 - len(texts)) + [text]
            yield number, texts

    def extras(self, name: str) -> Iterator[str]:
        package, notes, margins = self.package, self._notes, self._margins
        self._notes, self._margins = {}, []
        yield from (f"[Comment on {cell}: {note}]" for cell, note in notes.items())
        for drawing in package.linked(name, "drawing"):
            for element in package.xml(drawing).iter():
                if element.tag in ("chart", "relIds"):
                    yield from islice(package.drawn(element, package.links(drawing)), 1)  # Its data is in cells.
                elif element.tag == "txBody":
                    lines = ("".join(run.text or "" for run in line.iter("t")) for line in element.iter("p"))
                    if text := " ".join(lines).strip():
                        yield f"[Text box: {text}]"
        yield from (f"[Page header or footer: {text}]" for text in dict.fromkeys(margins) if text)

    def _text(self, parser: Any, element: Element, cell: dict[str, Any], note: str | None) -> str:
        value = cell["value"]
        if element.find(FORMULA_TAG) is not None:
            formula = parser.parse_formula(element)
            # An empty string is a cached value too; a formula that was never worked out has none.
            if value is None and (element.get("t") != "str" or element.find(f"{NS}v") is None):
                value = getattr(formula, "text", formula)
        if value == "#VALUE!" and element.get("t", "n") == "n":
            value = element.findtext(f"{NS}v")  # A number too large for its date format.
        style = cell["style_id"] or 0
        code = self.formats[style] if style < len(self.formats) else ""
        if type(value) is int and re.fullmatch("0{2,30}", code):
            value = str(value).zfill(len(code))
        return sheets.shown(value) + (f" [comment: {note}]" if note else "")

    def _shared_strings(self) -> Iterator[str]:
        for name in self.package.linked(self.package.main, "sharedStrings"):
            for item in self._elements(name, f"{NS}si"):
                runs = [*item.iterfind(f"{NS}t"), *item.iterfind(f"{NS}r/{NS}t")]
                text = "".join(run.text or "" for run in runs)
                yield re.sub("_x(00[0-9A-F]{2})_", lambda found: chr(int(found[1], 16)), text)

    def _elements(self, name: str, *tags: str) -> Iterator[Element]:
        with self.package.open(name) as part:
            for _, element in iterparse(part):
                if not element.tag.startswith(NS):  # A Strict file has the same tags in another namespace.
                    element.tag = element.tag.replace(STRICT_NS, NS)
                if element.tag in tags:
                    yield element
                    element.clear()
