import struct
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from callboard.toolkit.reading.formats.cell_formats import shown
from tests.toolkit.reading.samples import SAVED, codes, prices, workbook, zipped

PRICES = [
    "## Sheet: Prices",
    "| what [comment: By size] | [hidden: cost] | price |",
    "| Bolt |  | 4.125% |",
    "| [merged: Bolt] |  | -1200.456 € |",
    "|  |  | 00213-4001 | [hidden row]",
    "| Nut <https://example.com/nut> |  | 2025-12-09 |",
    "| 5 μm² |  | #DIV/0! |",
    "| ~~sold out~~ | [merged left] | [merged left] |",
]


def binary_prices():
    """The same workbook as .xlsb, which no free program writes."""

    def record(kind, body=b""):
        return bytes([kind] if kind < 128 else [kind & 127 | 128, kind >> 7]) + bytes([len(body)]) + body

    def within(kind, *records, body=b""):
        return record(kind, body) + b"".join(records) + record(kind + 1)

    def text(value):
        return struct.pack("<I", len(value)) + value.encode("utf-16-le")

    def links(*targets):
        kinds = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
        each = (
            f'<Relationship Id="{kind}" Type="{kinds}/{kind}" Target="{to}"{EXTERNAL * (":" in to)}/>'
            for kind, to in targets
        )
        return f'<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships">{"".join(each)}</Relationships>'

    def font(name, flags=0, script=0):
        return record(43, struct.pack("<4H13x", 220, flags, 400, script) + text(name))

    def style(code, font=0):
        return record(47, struct.pack("<3H8xH", 0, code, font, 3))

    def row(number, *cells, hidden=False):
        head = record(0, struct.pack("<2IH3BI", number, 0, 300, 0, 0x10 * hidden, 0, 0))
        return head + b"".join(
            record(kind, struct.pack("<2I", column, xf) + value) for kind, column, xf, value in cells
        )

    def area(*edges):
        return struct.pack("<4I", *edges)

    formats = [
        record(44, struct.pack("<H", 164 + n) + text(c))
        for n, c in enumerate(["0.0%", "0.00 [$€-407]", "00000\\-0000"])
    ]
    fonts = font("Arial"), font("Symbol"), font("Arial", script=1), font("Arial", flags=8)
    styles = style(0), style(164), style(165), style(166), style(14), style(0, 3)
    rows = [
        row(0, *((6, column, 0, text(word)) for column, word in enumerate(["what", "cost", "price"]))),
        row(1, (6, 0, 0, text("Bolt")), (5, 2, 1, struct.pack("<d", 0.04125))),
        row(2, (5, 2, 2, struct.pack("<d", -1200.456))),
        row(3, (2, 2, 3, struct.pack("<i", 2134001 << 2 | 2)), hidden=True),
        row(4, (6, 0, 0, text("Nut")), (2, 2, 4, struct.pack("<d", 46000)[4:])),
        row(5, (7, 0, 0, bytes(4)), (3, 2, 0, b"\7")),
        row(6, (6, 0, 5, text("sold out"))),
    ]
    sheet = (
        within(390, record(60, struct.pack("<4IH", 1, 1, 2000, 0, 1))),
        within(145, *rows),
        within(177, record(176, area(1, 2, 0, 0)), record(176, area(6, 6, 0, 2))),
        record(494, area(4, 4, 0, 0) + text("hyperlink") + text("") * 3),
    )
    comment = within(635, record(637, b"\0" + text("By size")), body=bytes(4) + area(0, 0, 0, 0) + bytes(16))
    others = ("worksheet", "sheet.bin"), ("styles", "styles.bin"), ("sharedStrings", "strings.bin")
    return zipped(
        {
            "[Content_Types].xml": '<Types xmlns="http://schemas.openxmlformats.org/package/2006/content-types">'
            '<Default Extension="bin" ContentType="application/vnd.ms-excel.sheet.binary.macroEnabled.main"/></Types>',
            "_rels/.rels": links(("officeDocument", "xl/workbook.bin")),
            "xl/_rels/workbook.bin.rels": links(*others),
            "xl/_rels/sheet.bin.rels": links(("hyperlink", "https://example.com/nut"), ("comments", "comments.bin")),
            "xl/workbook.bin": within(131, within(143, record(156, bytes(8) + text("worksheet") + text("Prices")))),
            "xl/styles.bin": within(
                278, within(615, *formats), within(611, *fonts), within(626, style(0)), within(617, *styles)
            ),
            "xl/strings.bin": within(159, record(19, b"\1" + text("5 mm2") + struct.pack("<I6H", 3, 2, 1, 3, 0, 4, 2))),
            "xl/sheet.bin": within(129, *sheet),
            "xl/comments.bin": within(628, within(633, comment)),
        }
    )


EXTERNAL = ' TargetMode="External"'


@pytest.mark.parametrize("format", ["xlsx", "xlsb", "xls", "ods"])
async def test_workbook_reads_the_same_in_every_format(workspace, put, format):
    build = {"xlsx": prices, "xlsb": binary_prices}.get(format, (SAVED / f"prices.{format}").read_bytes)
    put("a", build())
    page = await workspace.read("a")
    assert (page.text.splitlines(), codes(page)) == (PRICES, ["legacy_office"] * (format == "xls"))
    assert (await workspace.read("a", start=3, limit=1)).text == PRICES[3]


ACCOUNTING = '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)'


@pytest.mark.parametrize(
    ("value", "code", "text"),
    [
        (0.07, "0%", "7%"),
        (12, "0%", "1200%"),
        (1234.5678, "#,##0.00", "1234.5678"),
        (9007199254740993, "0", "9007199254740993"),
        *((value, ACCOUNTING, text) for value, text in ((5.5, "$5.5"), (-5.5, "-$5.5"), (0, "$0"), ("n/a", "n/a"))),
        (-4, '0.00 "CR";[Red]0.00 "DR"', "-4 [shown as 4 DR]"),
        (-0.02, "▲0%;▼0%", "-0.02 [shown as ▼2%]"),
        (-5, '0 "t-km"', "-5 t-km"),
        (-5, '0 "(net)";-0 "(net)"', "-5 (net)"),
        (1.25, "hh:mm", "30:00:00"),
        (3.25, 'General" m"', "3.25 m"),
        (3, '0 "days"', "3 days"),
        (3, "0\\ \\h", "3 h"),
        (42, '"INV-"0000', "INV-0042"),
        (2125550123, "[<=9999999]###-####;(###) ###-####", "(212) 555-0123"),
        (5550123, "[<=9999999]###-####;(###) ###-####", "555-0123"),
        (2500000, '0.0,,"M"', "2500000 [shown as 2.5M]"),
        (1250001, '0.0,,"M"', "1250001 [shown as 1.3M]"),
        (0, '"Yes";;"No"', "0 [shown as No]"),
        (7, ";;;", "[hidden: 7]"),
        (1.5, '# ?/4 "in"', "1.5 in"),
        (12345.678, "0.00E+00", "12345.678"),
        (2, "# ?/?", "2"),
        ("12", '@" pcs"', "12 pcs"),
        (1.5, "[h]:mm", "36:00:00"),
        (46000.25, "[$-409]m/d/yy h:mm AM/PM;@", "2025-12-09 06:00:00"),
    ],
)
def test_format_adds_to_the_value_and_rounds_nothing(value, code, text):
    assert shown(value, code) == text


@given(st.floats(-1e12, 1e12), st.text('0#?,.%;"\\_*[]$-/E+<=1 @x', max_size=12))
def test_no_format_fails_or_loses_a_digit(value, code):
    digits = iter(shown(value, code))
    assert all(digit in digits for digit in map(str, Decimal(f"{value:.15g}").normalize().as_tuple().digits) if value)


async def test_placeholder_is_not_passed_off_as_a_result(workspace, put):
    def fill(sheet, format):
        sheet.write_row(0, 0, [4, "=A1*2"])
        sheet.write_formula("C1", "=A1+1", None, 3)
        sheet.write_array_formula("A2:B2", "{=A1:B1}")

    put("a.xlsx", workbook(fill, calculated=False))
    assert (await workspace.read("a.xlsx")).text.splitlines()[1:] == [
        "| 4 | =A1*2 | =A1+1 [last stored result: 3] |",
        "| =A1:B1 | [part of an array formula, not calculated] |",
    ]
