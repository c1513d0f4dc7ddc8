"""Excel 97 workbooks, through xlrd."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from callboard.toolkit.reading.extras import optional
from callboard.toolkit.reading.formats.cell_formats import BUILT_IN, shown
from callboard.toolkit.reading.formats.sheets import Area, Grid, Row, Sheet, render
from callboard.toolkit.reading.notation import Look, Script, join
from callboard.toolkit.reading.source import Piece, ReadSource, Unreadable

SCRIPTS: dict[int, Script] = {1: "^", 2: "_"}


def read(source: ReadSource, stream: bytes) -> Iterator[Piece]:
    xlrd = optional("xlrd", "Reading .xls files")
    source.step("xlrd")
    try:
        book = xlrd.open_workbook(file_contents=stream, formatting_info=True, ragged_rows=True)
    except xlrd.XLRDError as error:
        if "encrypted" in str(error):
            raise Unreadable("encrypted", "The workbook needs a password. Ask for a copy without one.") from None
        raise
    whites = {index for index, colour in book.colour_map.items() if colour == (255, 255, 255)}
    fonts = [
        Look(SCRIPTS.get(font.escapement, ""), bool(font.struck_out), font=font.name, white=font.colour_index in whites)
        for font in book.font_list
    ]
    on_fill = [look._replace(filled=True) for look in fonts]

    def text(sheet: Any, row: int, column: int) -> str:
        cell = sheet.cell(row, column)
        style = book.xf_list[cell.xf_index]
        fill = style.background
        looks = on_fill if fill.fill_pattern and fill.pattern_colour_index not in whites else fonts
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return join([(xlrd.error_text_from_code.get(cell.value, "#ERROR"), looks[style.font_index])])
        if cell.ctype == xlrd.XL_CELL_BOOLEAN:
            return join([(str(bool(cell.value)).upper(), looks[style.font_index])])
        if changes := sheet.rich_text_runlist_map.get((row, column)):
            starts, ends = [(0, style.font_index), *changes], [*(at for at, _ in changes), None]
            return join((cell.value[at:end], looks[font]) for (at, font), end in zip(starts, ends, strict=True))
        own = book.format_map.get(style.format_key)
        code = (own and own.format_str) or BUILT_IN.get(style.format_key, "")
        return join([(shown(cell.value, code, bool(book.datemode)), looks[style.font_index])])

    def cells(sheet: Any, row: int) -> dict[int, str]:
        return {column + 1: text(sheet, row, column) for column, v in enumerate(sheet.row_values(row)) if v != ""}

    def grid(sheet: Any) -> Grid:
        hidden = {row for row, about in sheet.rowinfo_map.items() if about.hidden}
        found = Grid(Row(row + 1, row in hidden, partial(cells, sheet, row)) for row in range(sheet.nrows))
        found.hidden_columns = {column + 1 for column, about in sheet.colinfo_map.items() if about.hidden}
        for top, bottom, left, right in sheet.merged_cells:
            found.merge(Area(top + 1, left + 1, bottom, right))
        for link in sheet.hyperlink_list:
            address = link.url_or_path or ""
            address = address.decode(book.encoding, "replace") if isinstance(address, bytes) else address
            area = Area(link.frowx + 1, link.fcolx + 1, link.lrowx + 1, link.lcolx + 1)
            found.link(area, address + f"#{link.textmark}" * bool(link.textmark))
        for (row, column), note in sheet.cell_note_map.items():
            found.comments[row + 1][column + 1] = note.text
        return found

    yield from render(source, [Sheet(s.name, bool(s.visibility), partial(grid, s)) for s in book.sheets()])
