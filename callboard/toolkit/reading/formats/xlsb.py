"""Excel's binary workbooks: the parts of an .xlsx file as records. The layouts are those of Microsoft's [MS-XLSB]."""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from struct import pack, unpack, unpack_from

from callboard.toolkit.reading.formats import drawing
from callboard.toolkit.reading.formats.cell_formats import BUILT_IN, shown
from callboard.toolkit.reading.formats.package import Package
from callboard.toolkit.reading.formats.sheets import Area, Grid, Row, Sheet, render
from callboard.toolkit.reading.formats.xls import SCRIPTS
from callboard.toolkit.reading.notation import PLAIN, Look, join
from callboard.toolkit.reading.source import Piece, ReadSource

ROW, SHORT_NUMBER, SHARED_STRING, STRING, COLUMNS, RICH_CELL = 0, 2, 7, 19, 60, 62
FONT, FORMAT, FILL, STYLE = 43, 44, 45, 47
BOOK, SHEET, MERGE, LINK, CELL_STYLES, COMMENT, COMMENT_TEXT = 153, 156, 176, 494, 617, 635, 637
# A cell of each kind has one record for a constant and one for a formula's result.
ERRORS, BOOLEANS, NUMBERS, TEXTS = (3, 11), (4, 10), (5, 9), (6, 8)
ERROR_NAMES = {0: "#NULL!", 7: "#DIV/0!", 15: "#VALUE!", 23: "#REF!", 29: "#NAME?", 36: "#NUM!", 42: "#N/A"}


def read(source: ReadSource, package: Package) -> Iterator[Piece]:
    source.document = package.metadata()
    book, links = Book(package), package.links(package.main)
    found = []
    for kind, body in book.records(package.main):
        if kind == BOOK:
            book.from_1904 = bool(body[0] & 1)
        elif kind == SHEET:
            link, end = _string(body, 8)
            _, part = links.get(link, ("", ""))
            found.append(Sheet(_string(body, end)[0], bool(body[0]), partial(book.grid, part)))
    yield from render(source, found)


class Book:
    def __init__(self, package: Package) -> None:
        self.package, self.from_1904 = package, False
        self._strings = [body for kind, body in self._linked(package.main, "sharedStrings") if kind == STRING]
        self._fonts: dict[int, Look] = {}
        self._styles: dict[int, tuple[str, Look]] = {}
        codes, fills = dict(BUILT_IN), list[bool]()
        for kind, body in self._linked(package.main, "styles"):
            if kind == FONT:
                flags, _, script = unpack_from("<3H", body, 2)
                self._fonts[len(self._fonts)] = Look(
                    SCRIPTS.get(script, ""), bool(flags & 8), font=_string(body, 21)[0], white=_is_white(body[12:20])
                )
            elif kind == FILL:
                fills.append(bool(body[0]) and not _is_white(body[4:12]))
            elif kind == FORMAT:
                codes[unpack_from("<H", body)[0]] = _string(body, 2)[0]
            elif kind == CELL_STYLES:
                self._styles.clear()  # Those before it were named styles, to which no cell refers.
            elif kind == STYLE:
                code, font, fill = unpack_from("<3H", body, 2)
                look = self._fonts.get(font, PLAIN)._replace(filled=any(fills[fill : fill + 1]))
                self._styles[len(self._styles)] = codes.get(code, ""), look

    def records(self, name: str) -> Iterator[tuple[int, bytes]]:
        with self.package.open(name) as part:
            data, at = part.read(), 0
        while at < len(data):
            kind, at = _variable_number(data, at)
            size, at = _variable_number(data, at)
            yield kind, data[at : (at := at + size)]

    def _linked(self, name: str, role: str) -> Iterator[tuple[int, bytes]]:
        return (record for part in self.package.linked(name, role) for record in self.records(part))

    def grid(self, name: str) -> Grid:
        grid = Grid(self._rows(name), extras=drawing.on_sheet(self.package, name))
        links, area = self.package.links(name), Area(1, 1, 1, 1)
        for kind, body in chain(self.records(name), self._linked(name, "comments")):
            if kind == COLUMNS and body[16] & 1:
                grid.hide_columns(*(column + 1 for column in unpack_from("<2I", body)))
            elif kind == MERGE:
                grid.merge(_area(body))
            elif kind == LINK:
                link, end = _string(body, 16)
                place = _string(body, end)[0]
                grid.link(_area(body), links.get(link, ("", ""))[1] + f"#{place}" * bool(place))
            elif kind == COMMENT:
                area = _area(body[4:])
            elif kind == COMMENT_TEXT:
                grid.comments[area.top][area.left] = _string(body, 1)[0]
        return grid

    def _rows(self, name: str) -> Iterator[Row]:
        row, cells = None, list[tuple[int, bytes]]()
        for kind, body in self.records(name):
            if kind == ROW:
                yield from filter(None, [row])
                cells = []
                row = Row(unpack_from("<I", body)[0] + 1, bool(body[11] & 0x10), partial(self._texts, cells))
            elif SHORT_NUMBER <= kind <= max(ERRORS) or kind == RICH_CELL:
                cells.append((kind, body))
        yield from filter(None, [row])

    def _texts(self, cells: list[tuple[int, bytes]]) -> dict[int, str]:
        return {unpack_from("<I", body)[0] + 1: self._text(kind, body) for kind, body in cells}

    def _text(self, kind: int, body: bytes) -> str:
        code, look = self._styles.get(int.from_bytes(body[4:7], "little"), ("", PLAIN))
        if kind in ERRORS:
            return join([(ERROR_NAMES.get(body[8], "#ERROR"), look)])
        if kind in BOOLEANS:
            return join([(str(bool(body[8])).upper(), look)])
        if kind in (SHARED_STRING, RICH_CELL):
            return self._rich(body[8:] if kind == RICH_CELL else self._strings[unpack_from("<I", body, 8)[0]], look)
        if kind in TEXTS:
            return join([(shown(_string(body, 8)[0], code), look)])
        number = unpack_from("<d", body, 8)[0] if kind in NUMBERS else _short_number(body[8:12])
        return join([(shown(number, code, self.from_1904), look)])

    def _rich(self, body: bytes, look: Look) -> str:
        text, end = _string(body, 1)
        count = unpack_from("<I", body, end)[0] if body[0] & 1 else 0
        changes = [unpack_from("<2H", body, end + 4 + 4 * n) for n in range(count)]
        starts, ends = [(0, -1), *changes], [*(at for at, _ in changes), None]
        looks = (self._fonts.get(font, look)._replace(filled=look.filled) for _, font in starts)
        return join((text[at:to], own) for (at, _), to, own in zip(starts, ends, looks, strict=True))


def _is_white(colour: bytes) -> bool:
    """By its red, green and blue, or as the theme's background, or as white in the palette (BrtColor)."""
    kind, index, tint, rgb = unpack("<2Bh3sx", colour)
    return bool(tint >= 0) and {1: index in (1, 9), 2: rgb == b"\xff\xff\xff", 3: index == 0}.get(kind >> 1, False)


def _variable_number(data: bytes, at: int) -> tuple[int, int]:
    number = shift = 0
    while data[at] & 0x80 and shift < 21:
        number, shift, at = number | (data[at] & 0x7F) << shift, shift + 7, at + 1
    return number | data[at] << shift, at + 1


def _short_number(data: bytes) -> float:
    """An RK number: 30 bits of an integer or of a float, which may be meant in hundredths."""
    (bits,) = unpack("<i", data)
    number: float = bits >> 2 if bits & 2 else unpack("<d", pack("<ii", 0, bits & ~3))[0]
    return number / 100 if bits & 1 else number


def _string(body: bytes, at: int) -> tuple[str, int]:
    """The text, and where it ends. The length of a text that is absent is -1."""
    end = at + 4 + 2 * max(unpack_from("<i", body, at)[0], 0)
    return body[at + 4 : end].decode("utf-16-le", "replace"), end


def _area(body: bytes) -> Area:
    top, bottom, left, right = (number + 1 for number in unpack_from("<4I", body))
    return Area(top, left, bottom, right)
