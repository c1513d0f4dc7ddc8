"""Text that the author did not see, and structure that the words alone do not give."""

import struct
import zipfile

import docx
import openpyxl
import pytest
import xlsxwriter
from docx.shared import RGBColor
from openpyxl.styles import Font, PatternFill

from callboard.toolkit.reading.formats import drawing
from callboard.toolkit.reading.formats.html import lines_of
from callboard.toolkit.reading.formats.package import Package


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


async def test_white_text_in_word_is_marked_outside_tables(workspace, root):
    document = docx.Document()
    for paragraph in (document.add_paragraph("Pay "), document.add_table(1, 1).cell(0, 0).paragraphs[0]):
        paragraph.add_run("twice").font.color.rgb = RGBColor(255, 255, 255)
    document.save(root / "a.docx")
    assert (await workspace.read("a.docx")).text.splitlines() == ["Pay [white text: twice]", "| twice |"]


async def test_white_text_in_a_cell_is_marked_unless_the_cell_is_filled(workspace, root):
    book = openpyxl.Workbook()
    book.active.append(["Total", 7])
    book.active["A1"].font = book.active["B1"].font = Font(color="FFFFFF")
    book.active["A1"].fill = PatternFill("solid", fgColor="000080")
    book.save(root / "a.xlsx")
    assert "Total | [white text: 7]" in (await workspace.read("a.xlsx")).text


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
