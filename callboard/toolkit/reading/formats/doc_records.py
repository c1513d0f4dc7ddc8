"""The structures in a Word 97 file. Their layouts, and the names in the comments, are those of Microsoft's [MS-DOC]."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import pairwise
from struct import unpack_from
from typing import Any, NamedTuple

Properties = dict[int, bytes]
"""What is set for a run or a paragraph, by the code of the setting (sprm)."""
# Places in the header's list of tables (FibRgFcLcb97).
STYLES, HEADERS, RUN_PAGES, PARAGRAPH_PAGES, FONTS = 1, 11, 12, 13, 15
PIECES, AUTHORS, LISTS, LIST_USES = 33, 51, 73, 74
STORIES = ("body", "footnote", "header", "unused", "comment", "endnote", "text box", "header text box")
PARAGRAPH_STYLE, MORE_IN_DATA, TABLE_ROW = 0x4600, 0x6646, 0xD608


class Stretch(NamedTuple):
    """Text that has the same properties throughout."""

    text: str
    position: int
    run: Properties
    paragraph: Properties


class WordFile:
    def __init__(self, container: Any) -> None:
        self._main: bytes = container.openstream("WordDocument").read()
        self._tables: bytes = container.openstream("1Table" if self._main[11] & 2 else "0Table").read()
        self.data: bytes = container.openstream("Data").read() if container.exists("Data") else b""
        self.stories, start = dict[str, range](), 0
        for name, length in zip(STORIES, unpack_from("<8I", self._main, 0x4C), strict=True):
            self.stories[name] = range(start, start := start + length)
        pieces = self.table(PIECES)
        while pieces[0] == 1:  # Prc
            pieces = pieces[3 + number(pieces[1:3]) :]
        self._piece_starts, self._pieces = positions(pieces[5:], 8)
        self._runs, self._paragraphs = self._formatting(RUN_PAGES), self._formatting(PARAGRAPH_PAGES)

    def table(self, place: int, *, and_rest: bool = False) -> bytes:
        start, size = unpack_from("<2I", self._main, 0x9A + 8 * place)
        return self._tables[start : None if and_rest and size else start + size]

    def stretches(self, first: int, end: int) -> Iterator[Stretch]:
        while first < min(end, self._piece_starts[-1]):
            piece = bisect_right(self._piece_starts, first) - 1
            stored = number(self._pieces[piece][2:6])
            width, base = (1, (stored & 0x3FFFFFFF) // 2) if stored & 0x40000000 else (2, stored)
            at = base + (first - self._piece_starts[piece]) * width
            stop = at + (min(end, self._piece_starts[piece + 1]) - first) * width
            found = []
            for ends, properties in (self._runs, self._paragraphs):
                index = bisect_right(ends, at)
                stop = min([stop, *ends[index : index + 1]])
                found.append(properties[index] if index < len(ends) else {})
            yield Stretch(self._main[at:stop].decode("cp1252" if width == 1 else "utf-16-le", "replace"), first, *found)
            first += max((stop - at) // width, 1)

    def _formatting(self, place: int) -> tuple[list[int], list[Properties]]:
        """Where each run or paragraph ends in the file, and its properties (ChpxFkp, PapxFkp)."""
        ends: list[int] = []
        found: list[Properties] = []
        for entry in positions(self.table(place), 4)[1]:
            page = self._main[(start := (number(entry) & 0x3FFFFF) * 512) : start + 512]
            count = page[511]
            ends += unpack_from(f"<{count}I", page, 4)
            for index in range(count):
                at = 2 * page[4 * (count + 1) + index * (1 if place == RUN_PAGES else 13)]
                if not at or place == RUN_PAGES:
                    found.append(settings(page[at + 1 : at + 1 + page[at]]) if at else {})
                    continue
                body = page[at + 1 : at + 2 * page[at]] if page[at] else page[at + 2 : at + 2 + 2 * page[at + 1]]
                own = {PARAGRAPH_STYLE: body[:2], **settings(body[2:])}
                if MORE_IN_DATA in own:
                    at = number(own[MORE_IN_DATA])
                    own |= settings(self.data[at + 2 : at + 2 + number(self.data[at : at + 2])])
                found.append(own)
        return ends, found

    def fonts(self) -> Iterator[str]:
        table, at = self.table(FONTS), 4
        while at < len(table):
            yield table[at + 40 : (at := at + 1 + table[at])].decode("utf-16-le", "replace").partition("\0")[0]


def number(data: bytes) -> int:
    return int.from_bytes(data, "little")


def positions(table: bytes, size: int) -> tuple[list[int], list[bytes]]:
    """A table of places in the text, and a record of `size` bytes for each but the last (Plc)."""
    if not table:
        return [], []
    count = (len(table) - 4) // (4 + size)
    edges = [4 * (count + 1) + size * index for index in range(count + 1)]
    return list(unpack_from(f"<{count + 1}I", table)), [table[start:end] for start, end in pairwise(edges)]


def settings(data: bytes) -> Properties:
    found, at = {}, 0
    while at + 2 < len(data):
        code, at = number(data[at : at + 2]), at + 2
        size = (1, 1, 2, 4, 2, 2, 0, 3)[code >> 13]
        if not size:
            size, at = (number(data[at : at + 2]) - 1, at + 2) if code == TABLE_ROW else (data[at], at + 1)
        found[code], at = data[at : at + size], at + size
    return found


def string(data: bytes, at: int) -> tuple[str, int]:
    """A text that is stored with its length (Xst), and where it ends."""
    end = at + 2 + 2 * number(data[at : at + 2])
    return data[at + 2 : end].decode("utf-16-le", "replace"), end


def strings(data: bytes, at: int = 0) -> Iterator[str]:
    """A table of such texts (Sttb)."""
    count, extra, at = number(data[at + 2 : at + 4]), number(data[at + 4 : at + 6]), at + 6
    for _ in range(count):
        text, at = string(data, at)
        at += extra
        yield text
