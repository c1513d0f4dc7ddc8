"""Text that the author did not see, and structure that the words alone do not give."""

import struct
import zipfile

import docx
import pytest
import xlsxwriter
from docx.shared import RGBColor

from callboard.toolkit.reading.formats import drawing
from callboard.toolkit.reading.formats.html import lines_of
from callboard.toolkit.reading.formats.package import Package
from tests.toolkit.reading import samples
from tests.toolkit.reading.test_sheets import binary_prices


@pytest.mark.parametrize(
    ("page", "text"),
    [
        ("<style>.a{display:none}</style><p class=a>x", "[hidden: x]"),
        ("<style>#a{visibility: hidden}</style><p id=a>x", "[hidden: x]"),
        ("<style>.a{display:none}@media(min-width:9px){.a{display:block}}</style><p class=a>x", "x"),
        ("<style>.a{display:none}.a.on{display: flex}</style><p class='a on'>x", "x"),
        (r"<style>.a{display:none}.md\:flex{display:flex}</style><p class='a md:flex'>x", "x"),
        ("<style>@media print{.a{display:none}}</style><p class=a>x", "x"),
        ("<p style='color: #FFF'>x", "[white text: x]"),
        ("<div style='background:navy'><font color=white>x", "x"),
    ],
)
def test_page_marks_what_its_styles_hide(page, text):
    assert lines_of(page) == [text]


def pale(format):
    build = {"docx": samples.pale_document, "xlsx": samples.pale_workbook, "pptx": samples.pale_show}
    return build.get(format, (samples.SAVED / f"pale.{format}").read_bytes)()


@pytest.mark.parametrize("format", ["docx", "doc", "odt"])
async def test_white_text_in_a_document_is_marked_unless_it_is_on_a_fill(workspace, put, format):
    put("a", pale(format))
    assert (await workspace.read("a")).text.splitlines() == [
        "Pay [white text: twice] or marked",
        "shaded",
        "| navy | [white text: bare] | [white text: paper] |",
    ]


@pytest.mark.parametrize(
    ("format", "place", "tinted"),
    [
        ("docx", b"<w:body>", b'<w:background w:color="000080"/><w:body>'),
        ("odt", b"<style:page-layout-properties ", b'<style:page-layout-properties fo:background-color="#000080" '),
    ],
)
async def test_white_text_shows_on_a_coloured_page(workspace, put, format, place, tinted):
    put("a", samples.rezipped(pale(format), lambda _, xml: xml.replace(place, tinted)))
    assert (await workspace.read("a")).text.splitlines()[0] == "Pay twice or marked"


@pytest.mark.parametrize(("style", "text"), [("Table Grid", "[white text: Sum]"), ("Dark List", "Sum")])
async def test_table_style_can_be_the_fill(workspace, root, style, text):
    document = docx.Document()
    document.add_table(1, 1, style).cell(0, 0).paragraphs[0].add_run("Sum").font.color.rgb = RGBColor(255, 255, 255)
    document.save(root / "a.docx")
    assert (await workspace.read("a.docx")).text == f"| {text} |"


@pytest.mark.parametrize("format", ["xlsx", "xls", "ods"])
async def test_white_text_in_a_cell_is_marked_unless_the_cell_is_filled(workspace, put, format):
    put("a", pale(format))
    row = "| navy | [white text: 7] | [white text: paper] | Pay [white text: twice] | on navy |"
    assert (await workspace.read("a")).text.splitlines()[1] == row


@pytest.mark.parametrize("white", [b"\5\0\0\0\xff\xff\xff\xff", b"\6" + bytes(7), b"\2\x09" + bytes(6)])
async def test_white_text_in_a_binary_workbook_is_marked_unless_the_cell_is_filled(workspace, put, white):
    def record(kind, body):
        return bytes([kind, len(body)]) + body

    fills = [record(45, struct.pack("<I8s", *fill)) for fill in ((0, b""), (1, b"\5\0\0\0\0\0\x80\xff"), (1, white))]
    styles = [record(47, struct.pack("<4H8x", 0, 0, 0, fill)) for fill in range(3)]
    cells = [record(5, struct.pack("<2Id", column, column, column)) for column in range(3)]
    parts = {
        "xl/styles.bin": record(43, bytes(12) + white + bytes(5)) + b"".join(fills + styles),
        "xl/sheet.bin": record(0, bytes(17)) + b"".join(cells),
    }
    put("a", samples.rezipped(binary_prices(), lambda name, data: b"" if "comments" in name else parts.get(name, data)))
    assert (await workspace.read("a")).text.splitlines()[1] == "| [white text: 0] | 1 | [white text: 2] |"


@pytest.mark.parametrize("format", ["pptx", "odp"])
async def test_white_text_on_a_slide_is_marked_unless_something_lies_behind_it(workspace, put, format):
    put("a", pale(format))
    assert (await workspace.read("a")).text.splitlines() == [
        *("## Slide 1 of 2", "[white text: title]", "in a shape", "over it", "[white text: beside it]", "| heading |"),
        *("## Slide 2 of 2", "on navy"),
    ]


async def test_white_text_shows_on_a_dark_theme(workspace, put):
    def darken(_, xml):
        return xml.replace(b'bg1="lt1"', b'bg1="dk1"').replace(
            b'"bg1"/></a:solidFill></a:rPr>', b'"lt1"/></a:solidFill></a:rPr>'
        )

    put("a", samples.rezipped(pale("pptx"), darken))
    assert (await workspace.read("a")).text.splitlines()[1] == "title"


async def test_text_without_ink_on_a_slide_is_hidden(workspace, put):
    def fill(shapes):
        (box := shapes.add_textbox(0, 0, 9, 9)).text = "Draft"
        box.text_frame.paragraphs[0].runs[0].font.fill.background()

    put("a", samples.deck(fill))
    assert (await workspace.read("a")).text.splitlines()[1] == "[hidden: Draft]"


def test_diagram_keeps_who_is_under_whom(root):
    points = "".join(f'<pt modelId="{n}"><t><p><r><t>{n}</t></r></p></t></pt>' for n in ("Cy", "Bo", "Di", "Al"))
    edges = [("top", "Al", 0), ("Al", "Bo", 1), ("Al", "Di", 0), ("Di", "Cy", 0)]
    joined = "".join(f'<cxn srcId="{a}" destId="{b}" srcOrd="{n}"/>' for a, b, n in edges)
    with zipfile.ZipFile(root / "a.zip", "w") as archive:
        archive.writestr(
            "data.xml", f'<m><pt modelId="top"/>{points}{joined}<cxn type="presOf" srcId="Bo" destId="Cy"/></m>'
        )
        archive.writestr("slide.xml", '<s><relIds dm="1"/></s>')
        package = Package(archive)
        lines = list(drawing.lines(package, {"1": ("diagramData", "data.xml")}, package.xml("slide.xml")))
    assert lines == ["[Diagram]", "- Al", "  - Di", "    - Cy", "  - Bo"]


async def test_open_document_marks_white_text_and_a_missing_point(workspace, root):
    body = '<p style-name="w">pale</p>'
    body += '<table><table-row><table-cell value="NaN"><p>NaN</p></table-cell></table-row></table>'
    style = '<style name="w"><text-properties color="#ffffff"/></style>'
    with zipfile.ZipFile(root / "a.odt", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.text")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr("content.xml", f"<d>{style}<body><text>{body}</text></body></d>")
    assert (await workspace.read("a.odt")).text == "[white text: pale]\n| (none) |"


async def test_binary_workbook_shows_its_chart(workspace, root):
    with xlsxwriter.Workbook(root / "a.xlsx") as book:
        sheet, chart = book.add_worksheet(), book.add_chart({"type": "line"})
        sheet.write_column("A1", [4, 9])
        chart.add_series({"name": "Ore", "values": "=Sheet1!$A$1:$A$2"})
        sheet.insert_chart("C1", chart)
    # The two formats store drawings alike, so only the workbook and the sheet are replaced by records.
    record = bytes(8) + b"".join(struct.pack("<I", len(text)) + text.encode("utf-16-le") for text in ("rId1", "S"))
    records = {"xl/workbook.xml": bytes([156, 1, len(record)]) + record, "xl/worksheets/sheet1.xml": b""}
    with zipfile.ZipFile(root / "a.xlsx") as old, zipfile.ZipFile(root / "a.xlsb", "w") as new:
        for name in set(old.namelist()) - {"xl/styles.xml"}:
            data = records.get(name, old.read(name)).replace(b"workbook.xml", b"workbook.bin")
            new.writestr(name.replace("workbook.xml", "workbook.bin"), data)
    assert "[Chart (line)]\n[Series Ore" in (await workspace.read("a.xlsb")).text
