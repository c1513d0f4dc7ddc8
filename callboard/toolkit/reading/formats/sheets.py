"""Spreadsheets as text, whichever format their cells were read from."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from openpyxl.utils import get_column_letter

from callboard.errors import Refusal, describe
from callboard.text import nearest
from callboard.toolkit.lookalikes import folded
from callboard.toolkit.reading import notation
from callboard.toolkit.reading.page import WorkspaceDocumentMetadata
from callboard.toolkit.reading.source import Piece, ReadSource

LAST_COLUMN = 16384


class Row(NamedTuple):
    number: int
    hidden: bool
    cells: Callable[[], dict[int, str]]
    """The texts by column, from 1. It is called before the next row is read, and not for a skipped row."""


class Area(NamedTuple):
    top: int
    left: int
    bottom: int
    right: int


@dataclass
class Grid:
    """One sheet. What is said of a row must be here by the time that `rows` yields it."""

    rows: Iterable[Row] = ()
    hidden_columns: set[int] = field(default_factory=set)
    merges: dict[int, list[Area]] = field(default_factory=lambda: defaultdict(list))
    """By their top row."""
    links: dict[int, dict[int, str]] = field(default_factory=lambda: defaultdict(dict))
    comments: dict[int, dict[int, str]] = field(default_factory=lambda: defaultdict(dict))
    """Like the links, by row and column."""
    extras: Iterable[str] = ()
    """The text that is in no cell. It is asked for after the rows."""

    def hide_columns(self, first: int, last: int) -> None:
        self.hidden_columns.update(range(first, min(last, LAST_COLUMN) + 1))

    def merge(self, area: Area) -> None:
        self.merges[area.top].append(area)

    def link(self, area: Area, address: str) -> None:
        for row in range(area.top, min(area.bottom, area.top + 255) + 1):
            self.links[row].update(dict.fromkeys(range(area.left, min(area.right, area.left + 15) + 1), address))


class Sheet(NamedTuple):
    name: str
    hidden: bool
    load: Callable[[], Grid]


def render(source: ReadSource, sheets: list[Sheet]) -> Iterator[Piece]:
    names = tuple(sheet.name for sheet in sheets)
    source.document = replace(source.document or WorkspaceDocumentMetadata(), sheets=names)
    if source.member:
        sheets = [sheet for sheet in sheets if folded(sheet.name).casefold() == folded(source.member).casefold()]
        if not sheets:
            raise Refusal(f"There is no sheet '{source.member}'. The sheets: {nearest(source.member, names, 20)}.")
    index = f"Sheets (`member` reads one alone): {', '.join(names)}\n" * (len(sheets) > 1)
    # Pieces are numbered by row, on from sheet to sheet, so `start` is a row of the first sheet shown.
    passed = 0
    for sheet in sheets:
        heading = f"{index}## Sheet: {sheet.name}{' (hidden)' * sheet.hidden}"
        index, last, grid = "", 0, Grid()
        with _forgiven(source, sheet):
            grid = sheet.load()
            for number, line in _lines(grid, source, passed):
                if not last and number > 1:
                    yield passed + 1, heading
                if line is not None:
                    line = f"{heading}\n" * (number == 1) + f"(row {number})\n" * (number != last + 1) + line
                last = number
                yield passed + number, line
        if not last:
            yield passed + 1, f"{heading}\n(no cells)"
        passed += last or 1
        with _forgiven(source, sheet):
            if text := "\n".join([*_comments_left(grid), *grid.extras]):
                passed += 1
                yield passed, text


def _lines(grid: Grid, source: ReadSource, passed: int) -> Iterator[tuple[int, str | None]]:
    """The rows that hold anything. Those before the request's start come without their text."""
    reaching: list[tuple[Area, str]] = []
    number = 0
    for row in grid.rows:
        number = max(row.number, number + 1)
        skipped = passed + number < source.request.start
        comments, links, merges = grid.comments.pop(number, {}), grid.links.pop(number, {}), grid.merges.pop(number, [])
        cells = row.cells() if merges or not skipped else {}
        reaching = [
            *(each for each in reaching if each[0].bottom >= number),
            *((a, cells.get(a.left, "")) for a in merges),
        ]
        if skipped:
            yield number, None
            continue
        for column, address in links.items():
            cells[column] = notation.link(cells.get(column, ""), address)
        for column, comment in comments.items():
            cells[column] = f"{cells.get(column, '')} [comment: {comment}]".lstrip()
        if not any(cells.values()):
            continue
        for column in grid.hidden_columns & cells.keys():
            cells[column] = notation.hidden(cells[column])
        for area, text in reaching:
            if text:
                _mark_merged(cells, area, notation.merged(text) if area.top < number else cells[area.left])
        width = max(column for column, text in cells.items() if text)
        line = notation.table_row([cells.get(column, "") for column in range(1, min(width, LAST_COLUMN) + 1)])
        yield number, line + " [hidden row]" * row.hidden


def _mark_merged(cells: dict[int, str], area: Area, first: str) -> None:
    """A value that a merge covers up stays in the file, and counts in sums."""
    for column in range(area.left, min(area.right + 1, area.left + notation.WIDEST_SPAN)):
        mark, covered = first if column == area.left else notation.MERGED_LEFT, cells.get(column, "")
        cells[column] = mark if covered in ("", mark) else f"{mark} {notation.hidden(covered)}"


def _comments_left(grid: Grid) -> Iterator[str]:
    for row, comments in grid.comments.items():
        yield from (f"[Comment on {get_column_letter(column)}{row}: {text}]" for column, text in comments.items())


@contextmanager
def _forgiven(source: ReadSource, sheet: Sheet) -> Iterator[None]:
    """Damage in one sheet does not cost the others."""
    try:
        yield
    except (LookupError, ValueError, SyntaxError) as error:
        source.warn("corrupt", f"The sheet {sheet.name} is damaged ({describe(error)[:80]}), so a part is missing.")
