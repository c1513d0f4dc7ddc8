"""OpenDocument spreadsheets, streamed. A cell stores both its value and the text that was shown for it."""

import html
import re
from collections.abc import Iterator
from decimal import Decimal
from functools import partial
from itertools import groupby
from xml.etree.ElementTree import Element

from callboard.toolkit.reading.formats.cell_formats import plain
from callboard.toolkit.reading.formats.opendocument import Text
from callboard.toolkit.reading.formats.package import Package, attribute
from callboard.toolkit.reading.formats.sheets import LAST_COLUMN, Area, Grid, Row, Sheet, render
from callboard.toolkit.reading.notation import FILLED, PLAIN, Look, hidden, join
from callboard.toolkit.reading.source import Piece, ReadSource

PARTS = ("font-face-decls", "automatic-styles", "table-column", "table-row", "shapes")
NUMBER = re.compile(r"\d(?:[\d.,'’\u00a0\u202f]*\d)?(?:E[+-]?\d+)?")


def read(source: ReadSource, package: Package) -> Iterator[Piece]:
    book = Book(package)
    found = []
    # All sheets are in one part. Their names are picked from its bytes, so that the first page need not parse it all.
    for chunk in package.chunks("content.xml"):
        for tag in re.findall(rb"<(?:\w+:)?table\s[^>]*>", chunk):
            settings = {
                key: html.unescape(text) for key, _, text in re.findall(r"""([\w-]+)=(["'])(.*?)\2""", tag.decode())
            }
            if name := settings.get("name"):
                shown = book.text.styles.setting(settings.get("style-name", ""), "table-properties", "display")
                found.append(Sheet(name, shown == "false", partial(book.grid, name)))
    yield from render(source, found)


class Book:
    def __init__(self, package: Package) -> None:
        self.text = Text(package)
        for element in package.stream("content.xml", *PARTS):
            if element.tag not in PARTS[:2]:
                break
            self.text.styles.add(element)
        parts = package.stream_within("content.xml", "table", *PARTS[2:])
        self._tables = groupby(parts, lambda found: attribute(found[0], "name"))

    def grid(self, name: str) -> Grid:
        parts = next((parts for table, parts in self._tables if table == name), iter(()))
        grid, extras = Grid(), list[str]()
        grid.rows, grid.extras = self._rows((element for _, element in parts), grid, extras), extras
        return grid

    def _rows(self, parts: Iterator[Element], grid: Grid, extras: list[str]) -> Iterator[Row]:
        number, styles = 1, list[str]()
        for part in parts:
            unseen = attribute(part, "visibility") in ("collapse", "filter")
            if part.tag == "shapes":
                extras += self.text.blocks(part, FILLED)
            elif part.tag == "table-column":
                times = min(int(attribute(part, "number-columns-repeated") or 1), LAST_COLUMN - len(styles))
                grid.hide_columns(len(styles) + 1, len(styles) + times * unseen)
                styles += [attribute(part, "default-cell-style-name")] * times
            else:
                times, cells = int(attribute(part, "number-rows-repeated") or 1), list(_filled(part))
                for row in range(number, number + min(times, 2**20) * bool(cells)):
                    for column, cell, settings in cells:
                        self._note(grid, Area(row, column, row, column), cell, settings, extras)
                    yield Row(row, unseen, partial(self._texts, cells, styles))
                number += times

    def _note(self, grid: Grid, at: Area, cell: Element, settings: dict[str, str], extras: list[str]) -> None:
        """Take note of a cell's merge, its comment, and what is drawn over it."""
        rows, columns = (int(settings.get(f"number-{kind}-spanned", 1)) for kind in ("rows", "columns"))
        if rows * columns > 1:
            grid.merge(at._replace(bottom=at.top + rows - 1, right=at.left + columns - 1))
        for part in cell:
            if part.tag == "annotation":
                grid.comments[at.top][at.left] = " ".join(self.text.blocks(part))
            elif part.tag != "p":
                extras += self.text.blocks([part], FILLED)

    def _texts(self, cells: list[tuple[int, Element, dict[str, str]]], styles: list[str]) -> dict[int, str]:
        texts = {}
        for column, cell, settings in cells:
            style = settings.get("style-name") or "".join(styles[column - 1 : column])
            texts[column] = self._text(cell, settings, self.text.styles.look(style, PLAIN))
        return texts

    def _text(self, cell: Element, settings: dict[str, str], look: Look) -> str:
        kind = settings.get("value-type", "string")
        if kind in ("string", "error"):
            text = " ".join(self.text.blocks(cell.iterfind("p"), look)) or settings.get("string-value", "")
            return text if text or "value-type" in settings else settings.get("formula", "").removeprefix("of:")
        if kind == "date":
            text = settings["date-value"].removesuffix("T00:00:00").replace("T", " ")
        elif kind == "time":
            text = re.sub(r"PT(\d+)H(\d+)M([\d.]+)S", r"\1:\2:\3", settings["time-value"])
        elif kind == "boolean":
            text = settings["boolean-value"].upper()
        else:
            paragraph = cell.find("p")
            text = _number(float(settings["value"]), kind, None if paragraph is None else "".join(paragraph.itertext()))
        return join([(text, look)])


def _filled(row: Element) -> Iterator[tuple[int, Element, dict[str, str]]]:
    """The cells that hold anything, each with its column and its attributes."""
    column = 1
    for cell in row:
        settings = {key.rpartition("}")[2]: text for key, text in cell.items()}
        times = int(settings.get("number-columns-repeated", 1))
        if len(cell) or "value-type" in settings or "formula" in settings:
            yield from ((at, cell, settings) for at in range(column, min(column + times, LAST_COLUMN + 1)))
        column += times


def _number(value: float, kind: str, shown: str | None) -> str:
    """The full value, in the place of the rounded one in the text that was shown."""
    digits = plain(abs(value))
    if kind == "percentage":
        return f"{Decimal(plain(value)).scaleb(2).normalize():f}%"
    if not shown:
        return plain(value) if shown is None else hidden(plain(value))
    if re.sub(r"\D", "", shown).lstrip("0") == digits and not re.search("[.,]", shown):
        return shown  # Nothing was rounded, and so leading zeros and dashes are kept.
    before, *after = NUMBER.split(shown)
    spelt = re.sub(r"\D", "", shown).lstrip("0")
    if len(after) != 1 or (len(spelt) < len(digits.partition(".")[0].lstrip("0")) and "E" not in shown):
        return plain(value) if shown.strip() == "-" else f"{plain(value)} [shown as {shown.strip()}]"
    text = (before + digits + after[0]).strip()
    return "-" + re.sub("^[-−(]|(?<=[^a-z])[-−(]|[-)]$", "", text) if value < 0 else text
