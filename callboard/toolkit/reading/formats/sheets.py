"""Spreadsheets as text, whichever library read their cells; and calamine, for those that openpyxl cannot."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from functools import partial
from typing import NamedTuple

from callboard.core.hints import nearest
from callboard.errors import Refusal
from callboard.toolkit.reading.page import WorkspaceDocumentMetadata
from callboard.toolkit.reading.source import ReadSource, Unreadable, optional, table_row

Rows = Iterable[tuple[int, list[str]]]


class Sheet(NamedTuple):
    name: str
    hidden: bool
    rows: Callable[[], Rows] | None
    """None for a sheet that is a chart."""


def render(source: ReadSource, sheets: list[Sheet]) -> Iterator[str]:
    names = tuple(sheet.name for sheet in sheets)
    source.document = replace(source.document or WorkspaceDocumentMetadata(), sheets=names)
    if source.member:
        sheets = [sheet for sheet in sheets if sheet.name.casefold() == source.member.casefold()]
        if not sheets:
            raise Refusal(f"There is no sheet '{source.member}'. The sheets: {nearest(source.member, names, 20)}.")
    elif len(sheets) > 1:
        yield f"Sheets (`member` reads one alone): {', '.join(names)}"
    for sheet in sheets:
        yield f"## Sheet: {sheet.name}{' (hidden)' * sheet.hidden}"
        last = 0
        for number, cells in sheet.rows() if sheet.rows else ():
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                if number != last + 1:
                    yield f"(row {number})"
                last = number
                yield table_row(cells)
        if not last:
            yield "(empty)" if sheet.rows else "(a chart, with no cells)"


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


def read(source: ReadSource, package: object = None) -> Iterator[str]:
    calamine = optional("python_calamine", "Reading .xls, .xlsb, .ods and Strict .xlsx files")
    source.step("calamine")
    source.file.seek(0)
    try:
        book = calamine.CalamineWorkbook.from_filelike(source.file)
    except calamine.PasswordError:
        raise Unreadable("encrypted", "The workbook needs a password. Ask for a copy without one.") from None

    def rows(name: str) -> Rows:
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
