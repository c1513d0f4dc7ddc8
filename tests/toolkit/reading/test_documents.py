import io
import re
import zipfile
from datetime import date, datetime

import docx
import openpyxl
import pptx
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from openpyxl.comments import Comment
from openpyxl.utils.datetime import CALENDAR_MAC_1904
from PIL import Image, ImageDraw
from pypdf import PdfWriter
from pypdf.generic import ContentStream, DictionaryObject, NameObject

from callboard.errors import Refusal
from callboard.toolkit import BoundedWorkspace, TesseractOcr
from tests.parts import need
from tests.toolkit.reading.samples import codes, rezipped, saved, zipped


def named(**items):
    return DictionaryObject({NameObject(f"/{k}"): NameObject(v) if isinstance(v, str) else v for k, v in items.items()})


def pdf(*texts, password=None):
    writer = PdfWriter()
    for text in texts:
        page, content = writer.add_blank_page(600, 800), ContentStream(None, writer)
        font = named(Type="/Font", Subtype="/Type1", BaseFont="/Helvetica")
        page[NameObject("/Resources")] = named(Font=named(F=font))
        content.set_data(f"BT /F 12 Tf 50 700 Td ({text}) Tj ET".encode())
        page.replace_contents(content)
    if password is not None:
        writer.encrypt(password, "owner", algorithm="AES-128")
    return saved(writer.write)


def scan(format):
    picture = Image.new("RGB", (900, 300), "white")
    ImageDraw.Draw(picture).text((50, 100), "Invoice total", "black", font_size=70)
    return saved(picture.save, format)


def workbook(rows, epoch=None):
    book = openpyxl.Workbook()
    book.epoch = epoch or book.epoch
    for row in rows:
        book.active.append(row)
    book.create_sheet("Second").append(["last"])
    return saved(book.save)


async def test_pdf_is_read_by_page(workspace, put):
    put("a.pdf", pdf("one", "two", "three"))
    page = await workspace.read("a.pdf", start=2, limit=1)
    assert (page.text, page.next, page.document.pages) == ("## Page 2 of 3\ntwo", 3, 3)
    with pytest.raises(Refusal, match="ends at page 3"):
        await workspace.read("a.pdf", start=4)


async def test_pdf_page_longer_than_a_read_loses_nothing(workspace, put):
    put("a.pdf", pdf("x" * 100_000, "tail"))
    first = await workspace.read("a.pdf")
    second = await workspace.read("a.pdf", start=first.next)
    assert ((first.text + second.text).count("x"), second.text[-4:], second.next) == (100_000, "tail", None)


async def test_only_a_real_password_locks_a_pdf(workspace, put):
    put("open.pdf", pdf("hello", password=""))
    put("locked.pdf", pdf("hello", password="secret"))
    assert "hello" in (await workspace.read("open.pdf")).text
    assert codes(await workspace.read("locked.pdf")) == ["encrypted"]


@pytest.mark.parametrize("format", ["pdf", "png"])
async def test_scan_uses_its_sidecar_if_that_is_in_bounds(workspace, root, put, format):
    put(name := f"scan.{format}", scan(format))
    (sidecar := root / f"{name}.ocr.txt").symlink_to(put("../outside.txt", "private"))
    page = await workspace.read(name)
    assert (codes(page), "private" in page.text) == (["ocr_needed"], False)
    sidecar.unlink()
    sidecar.write_text("typed up")
    page = await workspace.read(name)
    assert (codes(page), "typed up" in page.text) == ([], True)


@pytest.mark.parametrize("format", ["pdf", "png"])
async def test_tesseract_reads_scans_when_asked(root, put, format):
    need("tesseract", "apt-get install tesseract-ocr")
    put("scan", scan(format))
    page = await BoundedWorkspace(root, ocr=TesseractOcr()).read("scan")
    assert (codes(page), "Invoice total" in page.text) == ([], True)


@pytest.mark.parametrize("epoch", [None, CALENDAR_MAC_1904])
async def test_cells_keep_their_meaning(workspace, put, epoch):
    rows = [["Title"], [], ["NA", "007", date(2024, 2, 1), "=SUM(1,2)"], [None, 0.1 + 0.2, True, "a|b\nc"]]
    put("a.xlsx", workbook([*rows, [datetime(2024, 2, 1, 9, 30)]], epoch))
    page = await workspace.read("a.xlsx")
    assert page.document.sheets == ("Sheet", "Second")
    assert page.text.splitlines()[2:] == [
        *("| Title |", "(row 3)", "| NA | 007 | 2024-02-01 | =SUM(1,2) |", "|  | 0.3 | TRUE | a\\|b c |"),
        *("| 2024-02-01 09:30:00 |", "## Sheet: Second", "| last |"),
    ]


async def test_cached_value_is_shown_and_a_wrong_dimension_ignored(workspace, put):
    def as_excel(name, data):
        data = data.replace(b'fullCalcOnLoad="1"', b"")
        return data.replace(b"<v></v>", b"<v>3</v>").replace(b"<v />", b"<v>3</v>").replace(b"A1:B2", b"A1")

    put("a.xlsx", rezipped(workbook([["a", "b"], ["c", "=1+2"]]), as_excel))
    assert "| c | 3 |" in (await workspace.read("a.xlsx")).text


async def test_strict_workbook_reads_the_same(workspace, put):
    def strict(name, data):
        old, new = b"http://schemas.openxmlformats.org/", b"http://purl.oclc.org/ooxml/"
        for part in (b"spreadsheetml/2006/main", b"officeDocument/2006/relationships"):
            data = data.replace(old + part, new + part.replace(b"/2006", b""))
        return data

    put("a.xlsx", data := workbook([[], [None, "NA", 7, date(2024, 2, 1), "=1+2"]]))
    put("strict.xlsx", rezipped(data, strict))
    page = await workspace.read("strict.xlsx")
    assert page.text == (await workspace.read("a.xlsx")).text
    assert "| NA | 7 | 2024-02-01 | =1+2 |" in page.text


async def test_long_sheet_pages_on_and_any_sheet_can_be_chosen(workspace, put):
    put("a.xlsx", workbook([n, "x" * 100] for n in range(1500)))
    pages = [await workspace.read("a.xlsx")]
    while pages[-1].next:
        pages.append(await workspace.read("a.xlsx", start=pages[-1].next))
    lines = "\n".join(page.text for page in pages).splitlines()
    assert [int(line.split()[1]) for line in lines[2:-2]] == list(range(1500))
    assert (await workspace.read("a.xlsx", member="second")).text == "## Sheet: Second\n| last |"
    assert (await workspace.read("a.xlsx", start=pages[0].next)).text == pages[1].text
    assert (await workspace.read("a.xlsx", start=1400, limit=1)).text.startswith("| 1399 |")


async def test_word_document_shows_all_its_parts(workspace, put):
    document = docx.Document()
    document.add_heading("Terms", 2)
    paragraph = document.add_paragraph("Pay in ", "List Number")
    document.add_comment(paragraph.runs, "Too soon", author="Reviewer")
    for xml in (
        '<w:del {} w:author="A"><w:r><w:delText>30</w:delText></w:r></w:del>',
        '<w:ins {} w:author="A"><w:r><w:t>60</w:t></w:r></w:ins>',
        "<w:r {}><w:pict><w:txbxContent><w:p><w:r><w:t>Boxed</w:t></w:r></w:p></w:txbxContent></w:pict></w:r>",
    ):
        paragraph._p.append(parse_xml(xml.format(nsdecls("w"))))
    cells = document.add_table(1, 3).rows[0].cells
    cells[0].merge(cells[1]).text, cells[2].text = "wide", "end"
    document.sections[0].header.paragraphs[0].text = "Draft"
    put("a.bin", saved(document.save))
    assert (await workspace.read("a.bin")).text.splitlines() == [
        *("## Terms", "1. Pay in [comment 0]60", "Boxed", "| wide | [merged left] | end |", "## Page header", "Draft"),
        "[comment 0 by Reviewer] Too soon",
        "## Tracked changes (the text above reads as if all were accepted)",
        *("[deleted by A: 30]", "[inserted by A: 60]"),
    ]


async def test_slides_come_in_the_order_of_the_show(workspace, put):
    show = pptx.Presentation()
    last, first = (show.slides.add_slide(show.slide_layouts[6]) for _ in range(2))
    show.slides._sldIdLst.append(show.slides._sldIdLst[0])
    first.shapes.add_group_shape().shapes.add_textbox(0, 0, 9, 9).text = "Grouped"
    first.notes_slide.notes_text_frame.text = "Smile"
    last.shapes.add_table(1, 1, 0, 0, 9, 9).table.cell(0, 0).text = "Cell"
    put("a.pptx", saved(show.save))
    assert (await workspace.read("a.pptx")).text == "## Slide 1 of 2\nGrouped\nNotes: Smile\n## Slide 2 of 2\n| Cell |"


async def test_old_office_file_uses_its_sidecar(workspace, put):
    put("a.doc", bytes.fromhex("d0cf11e0a1b11ae1") + bytes(600))
    assert codes(await workspace.read("a.doc")) == ["legacy_office", "corrupt"]
    put("a.doc.txt", "Dear all")
    page = await workspace.read("a.doc")
    assert (page.kind, page.text, codes(page)) == ("legacy_office", "Dear all", ["legacy_office"])


@pytest.mark.parametrize("kind", ["pdf", "xlsx", "docx", "image"])
async def test_cut_off_file_is_corrupt(workspace, put, kind):
    data = {"pdf": pdf("a"), "xlsx": workbook([[1]]), "docx": saved(docx.Document().save), "image": scan("png")}[kind]
    put(name := f"a.{kind}", data[: len(data) // 2])
    page = await workspace.read(name)
    assert (page.kind, codes(page), bool(page.text)) == (kind, ["corrupt"], True)


@pytest.mark.parametrize("code", ["corrupt", "too_large"])
async def test_xml_bombs_are_refused(workspace, put, code):
    body = b'<!DOCTYPE d [<!ENTITY a "aa">]><d>&a;</d>' if code == "corrupt" else b" " * 70 * 2**20
    put("a.docx", rezipped(saved(docx.Document().save), lambda n, data: body if n == "word/document.xml" else data))
    assert codes(await workspace.read("a.docx")) == [code]


@pytest.mark.parametrize(("kind", "tag"), [("docx", b"<w:body>"), ("xlsx", b"<sheetData>")])
async def test_small_bomb_of_empty_tags_is_refused(workspace, put, kind, tag):
    data = saved(docx.Document().save) if kind == "docx" else workbook([[1]])
    put("a", rezipped(data, lambda name, part: part.replace(tag, tag + b"<row/>" * 1_100_000)))
    assert codes(await workspace.read("a")) == ["too_large"]


async def test_sheet_shows_the_text_that_is_in_no_cell(workspace, put):
    book = openpyxl.Workbook()
    sheet = book.active
    sheet["A1"], sheet["A1"].number_format = 10**9, "yyyy-mm-dd"
    sheet["A1"].comment, sheet["C1"].comment = Comment("Odd", "A"), Comment("Missing", "A")
    sheet.oddHeader.center.text = "Draft"
    with zipfile.ZipFile(io.BytesIO(saved(book.save))) as old:
        parts = {name: old.read(name) for name in old.namelist()}
    # Excel stores no cell for a comment alone.
    parts = {name: re.sub(rb'<c r="C1"[^>]*(/>|></c>)', b"", data) for name, data in parts.items()}
    links, link = "xl/worksheets/_rels/sheet1.xml.rels", b'<Relationship Id="d" Type="/drawing" Target="../d.xml"/>'
    parts[links] = parts[links].replace(b"</Relationships>", link + b"</Relationships>")
    put("a.xlsx", zipped(parts | {"xl/d.xml": "<wsDr><sp><txBody><p><r><t>Boxed</t></r></p></txBody></sp></wsDr>"}))
    assert (await workspace.read("a.xlsx")).text.splitlines()[1:] == [
        "| 1000000000 [comment: Odd] |  | [comment: Missing] |",
        *("[Text box: Boxed]", "[Page header or footer: Draft]"),
    ]


def opendocument(kind, body, styles=""):
    names = " ".join(f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in ("office", "table", "text"))
    content = f"<office:body><office:{kind}>{body}</office:{kind}></office:body>"
    return zipped(
        {
            "mimetype": f"application/vnd.oasis.opendocument.{kind}",
            "META-INF/manifest.xml": "<manifest/>",
            "content.xml": f"<office:document-content {names}>{content}</office:document-content>",
            "styles.xml": f"<styles><master-styles><master-page>{styles}</master-page></master-styles></styles>",
        }
    )


@pytest.mark.parametrize(
    ("kind", "body", "lines"),
    [
        (
            "text",
            '<h outline-level="2">Terms</h><p><annotation><creator>A</creator><date>2024</date><p>Why?</p></annotation>'
            'Pay<s c="2"/>now<note note-class="footnote"><note-citation>1</note-citation><note-body><p>Or later</p>'
            "</note-body></note><frame><text-box><p>Boxed</p></text-box></frame></p>",
            "## Terms/Pay  now[footnote 1]/[comment by A] Why?/[footnote 1] Or later/Boxed/## Page header/Draft",
        ),
        (
            "presentation",
            "<page><p>Hello</p><notes><p>Smile</p><p><page-number>x</page-number></p></notes></page><page/>",
            "## Slide 1 of 2/Hello/Notes: Smile/## Slide 2 of 2",
        ),
        (
            "spreadsheet",
            '<table:table table:name="S"><table:table-row><table:table-cell office:value-type="string">'
            '<text:p>007</text:p></table:table-cell><table:table-cell office:value-type="date" '
            'office:date-value="2024-02-01"/></table:table-row></table:table>',
            "## Sheet: S/| 007 | 2024-02-01 |",
        ),
    ],
)
async def test_opendocument_files_are_read(workspace, put, kind, body, lines):
    put("a", opendocument(kind, body, "<header><p>Draft</p></header>"))
    assert (await workspace.read("a")).text.splitlines() == lines.split("/")


async def test_symbols_and_indented_rows_keep_their_meaning(workspace, put):
    dose = b'<w:p><w:r><w:t>5</w:t><w:sym w:font="Symbol" w:char="F06D"/><w:t>g</w:t></w:r></w:p>'
    table = b'<w:tbl><w:tr><w:trPr><w:gridBefore w:val="1"/></w:trPr><w:tc>%s</w:tc></w:tr></w:tbl>' % dose
    put("a", rezipped(saved(docx.Document().save), lambda _, data: data.replace(b"<w:body>", b"<w:body>" + table)))
    assert (await workspace.read("a")).text == "|  | 5\u03bcg |"


@pytest.mark.parametrize(
    ("part", "warnings"), [("slide1.xml", ["corrupt"]), ("sheet1.xml", ["corrupt"]), ("core.xml", [])]
)
async def test_one_damaged_part_does_not_cost_the_rest(workspace, put, part, warnings):
    show = pptx.Presentation()
    for text in ("first", "last"):
        show.slides.add_slide(show.slide_layouts[0]).shapes.title.text = text
    data = saved(show.save) if "slide" in part else workbook([["first"]])
    put("a", rezipped(data, lambda name, xml: xml[:50] if name.endswith(part) else xml))
    page = await workspace.read("a")
    assert ("last" in page.text, codes(page)) == (True, warnings)
