"""Spreadsheets as text, whichever library read their cells; and calamine, for those that openpyxl cannot."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from functools import partial
from typing import NamedTuple

from callboard.core.values import nearest
from callboard.errors import Refusal, describe
from callboard.toolkit.reading.formats.package import Package
from callboard.toolkit.reading.page import WorkspaceDocumentMetadata
from callboard.toolkit.reading.source import Piece, ReadSource, Unreadable, optional, table_row

Rows = Iterable[tuple[int, list[str] | None]]
"""Row numbers and their cells. A row before the one asked for may come unparsed, as None."""


class Sheet(NamedTuple):
    name: str
    hidden: bool
    rows: Callable[[int], Rows] | None
    """None for a sheet that is a chart."""
    extras: Callable[[], Iterable[str]] = tuple
    """The text that is in no cell. It is asked for after the rows."""


def render(source: ReadSource, sheets: list[Sheet]) -> Iterator[Piece]:
    names = tuple(sheet.name for sheet in sheets)
    source.document = replace(source.document or WorkspaceDocumentMetadata(), sheets=names)
    if source.member:
        sheets = [sheet for sheet in sheets if sheet.name.casefold() == source.member.casefold()]
        if not sheets:
            raise Refusal(f"There is no sheet '{source.member}'. The sheets: {nearest(source.member, names, 20)}.")
    index = f"Sheets (`member` reads one alone): {', '.join(names)}\n" * (len(sheets) > 1)
    # Pieces are numbered by row, on from sheet to sheet, so `start` is a row of the first sheet shown.
    passed = 0
    for sheet in sheets:
        heading = f"{index}## Sheet: {sheet.name}{' (hidden)' * sheet.hidden}"
        index, last, end = "", 0, 1
        for number, cells in _rows(source, sheet, source.request.start - passed):
            end = number = max(number, end + bool(last))
            while cells and not cells[-1]:
                cells.pop()
            if cells == []:
                continue
            text = f"(row {number})\n" * (number != last + 1) + table_row(cells) if cells else ""
            if not last and number > 1:
                yield passed + 1, heading
            last = number
            yield passed + number, f"{heading}\n{text}" if number == 1 else text
        if not last:
            yield passed + 1, f"{heading}\n{'(empty)' if sheet.rows else '(a chart, with no cells)'}"
        passed += end
        with _forgiven(source, sheet):
            if text := "\n".join(sheet.extras()):
                passed += 1
                yield passed, text


def _rows(source: ReadSource, sheet: Sheet, first: int) -> Rows:
    with _forgiven(source, sheet):
        yield from sheet.rows(first) if sheet.rows else ()


@contextmanager
def _forgiven(source: ReadSource, sheet: Sheet) -> Iterator[None]:
    """Damage in one sheet does not cost the others."""
    try:
        yield
    except (LookupError, ValueError, SyntaxError) as error:
        source.warn("corrupt", f"The sheet {sheet.name} is damaged ({describe(error)[:80]}), so a part is missing.")


def shown(value: object) -> str:
    """A cell's value in the one spelling that does not depend on a locale."""
    match value:
        case None:
            return ""
        case bool():
            return str(value).upper()
        case float():
            return f"{value:.15g}"
        case datetime():
            return value.date().isoformat() if value.time() == time() else value.isoformat(" ")
        case date() | time():
            return value.isoformat()
        case timedelta():
            minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
            return f"{'-' * (value.days < 0)}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return str(value)


def read(source: ReadSource, package: Package | None = None) -> Iterator[Piece]:
    calamine = optional("python_calamine", "Reading .xls, .xlsb and .ods files")
    source.step("calamine")
    if package:
        for name in package.parts:
            package.open(name).close()  # calamine has no guard against bombs.
    source.file.seek(0)
    try:
        book = calamine.CalamineWorkbook.from_filelike(source.file)
    except calamine.PasswordError:
        raise Unreadable("encrypted", "The workbook needs a password. Ask for a copy without one.") from None

    def rows(name: str, first: int) -> Rows:
        sheet = book.get_sheet_by_name(name)
        # Its rows start at the first row of the sheet, but at the first column that is in use.
        for number, cells in enumerate(sheet.iter_rows() if sheet.start else (), 1):
            yield number, [""] * sheet.start[1] + [shown(cell) for cell in cells]

    sheets = [
        Sheet(
            about.name,
            about.visible != calamine.SheetVisibleEnum.Visible,
            None if about.typ == calamine.SheetTypeEnum.ChartSheet else partial(rows, about.name),
        )
        for about in book.sheets_metadata
    ]
    yield from render(source, sheets)
