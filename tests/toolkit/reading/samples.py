"""Small documents, built in code.

The files in `saved/` are some of them as LibreOffice 7.4 saved them in other formats. To make them again:

    python -m tests.toolkit.reading.samples

`saved/letter.msg` was written with msgforge 1.0, and `saved/red.heic`, a plain red picture, with pillow-heif.
"""

import io
import subprocess
import tempfile
import zipfile
from pathlib import Path

import docx
import pptx
import xlsxwriter
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from pptx.chart.data import CategoryChartData

SAVED = Path(__file__).with_name("saved")


def codes(page):
    return [warning.code for warning in page.warnings]


def saved(save, *arguments):
    save(data := io.BytesIO(), *arguments)
    return data.getvalue()


def zipped(parts):
    with zipfile.ZipFile(out := io.BytesIO(), "w") as archive:
        for name, data in parts.items():
            archive.writestr(name, data)
    return out.getvalue()


def rezipped(data, change):
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(out := io.BytesIO(), "w", 8) as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    return out.getvalue()


def word(body, numbering="", styles=""):
    """A Word file with this XML as its body and as its lists, and with more styles."""
    document = docx.Document()

    def elements(xml):
        return list(parse_xml(f"<w:all {nsdecls('w', 'm', 'r')}>{xml}</w:all>"))

    document.element.body[:0] = elements(body)
    document.part.numbering_part.element[:] = elements(numbering)
    document.styles.element.extend(elements(styles))
    return saved(document.save)


def r(text, look=""):
    return f'<w:r><w:rPr>{look}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def p(*runs, properties=""):
    return f"<w:p><w:pPr>{properties}</w:pPr>{''.join(runs)}</w:p>"


def li(text, depth=0, use=1, more=""):
    return p(r(text), properties=f'<w:numPr><w:ilvl w:val="{depth}"/><w:numId w:val="{use}"/></w:numPr>{more}')


def numbering(*levels, override=""):
    """Each level is its label, its style, its start and more XML. List 2 is list 1 with `override`."""
    rules = "".join(
        f'<w:lvl w:ilvl="{depth}"><w:start w:val="{start}"/><w:numFmt w:val="{style}"/>{"".join(more)}'
        f'<w:lvlText w:val="{label}"/></w:lvl>'
        for depth, (label, style, start, *more) in enumerate(levels)
    )
    use = '<w:num w:numId="{}"><w:abstractNumId w:val="5"/>{}</w:num>'
    return f'<w:abstractNum w:abstractNumId="5">{rules}</w:abstractNum>{use.format(1, "")}{use.format(2, override)}'


def field(code, form="", result=""):
    def mark(kind, inner=""):
        return f'<w:r><w:fldChar w:fldCharType="{kind}">{inner}</w:fldChar></w:r>'

    begin = mark("begin", form and f"<w:ffData>{form}</w:ffData>")
    return f"{begin}<w:r><w:instrText>{code}</w:instrText></w:r>{result and mark('separate') + r(result)}{mark('end')}"


def contract():
    def cell(text, merge="", align="left"):
        text = p(r(text), properties=f'<w:jc w:val="{align}"/>')
        return f'<w:tc><w:tcPr><w:tcW w:w="2000" w:type="dxa"/>{merge}</w:tcPr>{text}</w:tc>'

    rows = [
        cell("Site") + cell("Item") + cell("Due") + cell("Paid"),
        cell("Quay", '<w:vMerge w:val="restart"/>') + cell("Crane") + cell("70.00", align="right") + cell(""),
        cell("", "<w:vMerge/>") + cell("Berth") + cell("") + cell("45.00", align="right"),
        cell("Sum", '<w:gridSpan w:val="2"/>') + cell("70.00", align="right") + cell("45.00", align="right"),
    ]
    grid = '<w:gridCol w:w="2000"/>' * 4
    up, down = (f'<w:vertAlign w:val="{way}script"/>' for way in ("super", "sub"))
    body = [
        p(r("Up to 10"), r("-", up), r("3", up), r(" of CO"), r("2", down), r(" in 5 "), r("m", SYMBOL), r("l")),
        p(r("Dogs are "), r("ne", "<w:strike/>"), r("ver ", "<w:strike/>"), r("welcome"), r(" too", "<w:vanish/>")),
        *(li("Rent"), li("Monthly", 1), li("In advance", 1), li("Notice")),
        p(
            field("FORMCHECKBOX", '<w:checkBox><w:default w:val="0"/><w:checked/></w:checkBox>') + r(" Agreed "),
            field("FORMCHECKBOX", '<w:checkBox><w:default w:val="0"/></w:checkBox>') + r(" Refused, for a "),
            field("FORMDROPDOWN", f'<w:ddList><w:result w:val="1"/>{CHOICES}</w:ddList>'),
        ),
        p(r("See "), field('HYPERLINK "https://example.com/terms"', result="the terms")),
        p(),
        p(),
        f"<w:tbl><w:tblPr/><w:tblGrid>{grid}</w:tblGrid>{''.join(f'<w:tr>{row}</w:tr>' for row in rows)}</w:tbl>",
    ]
    return word("".join(body), numbering(("%1.", "decimal", 7), ("%1(%2)", "lowerLetter", 1)))


def pale_document():
    def cell(text, fill):
        return f'<w:tc><w:tcPr><w:tcW w:w="2000" w:type="dxa"/>{fill}</w:tcPr>{p(r(text, white))}</w:tc>'

    white, navy = '<w:color w:val="FFFFFF"/>', '<w:shd w:val="clear" w:color="auto" w:fill="000080"/>'
    row = cell("navy", navy) + cell("bare", "") + cell("paper", navy.replace("000080", "FFFFFF"))
    grid = '<w:gridCol w:w="2000"/>' * 3
    body = [
        p(r("Pay "), r("twice", white), r(" or "), r("marked", white + '<w:highlight w:val="black"/>')),
        p(r("shaded", white), properties=navy),
        f"<w:tbl><w:tblPr/><w:tblGrid>{grid}</w:tblGrid><w:tr>{row}</w:tr></w:tbl>",
    ]
    return word("".join(body))


SYMBOL = '<w:rFonts w:ascii="Symbol" w:hAnsi="Symbol"/>'
CHOICES = '<w:listEntry w:val="month"/><w:listEntry w:val="year"/>'


def workbook(fill, calculated=True):
    """`fill` gets a sheet, and a function that makes a format."""
    with xlsxwriter.Workbook(out := io.BytesIO()) as book:
        fill(book.add_worksheet("Prices"), lambda code="General", **font: book.add_format({"num_format": code, **font}))
    return rezipped(out.getvalue(), lambda _, xml: xml.replace(b'fullCalcOnLoad="1"', b"") if calculated else xml)


def prices():
    def fill(sheet, format):
        sheet.write_row(0, 0, ["what", "cost", "price"])
        sheet.set_column(1, 1, None, None, {"hidden": True})
        values = [("0.0%", 0.04125), ("#,##0.00\\ [$€-407]", -1200.456), ("00000\\-0000", 2134001), ("d mmm", 46000)]
        for row, (code, value) in enumerate(values, 1):
            sheet.write(row, 2, value, format(code))
        sheet.merge_range("A2:A3", "Bolt")
        sheet.set_row(3, None, None, {"hidden": True})
        sheet.write_url("A5", "https://example.com/nut", string="Nut")
        sheet.write_rich_string("A6", "5 ", format(font_name="Symbol"), "m", "m", format(font_script=1), "2")
        sheet.write_formula("C6", "=1/0", None, "#DIV/0!")
        sheet.merge_range("A7:C7", "sold out", format(font_strikeout=True))
        sheet.write_comment("A1", "By size")

    return workbook(fill)


def pale_workbook():
    def fill(sheet, format):
        sheet.write("A1", "navy", format(font_color="white", bg_color="navy"))
        sheet.write("B1", 7, format(font_color="white"))
        sheet.write("C1", "paper", format(font_color="white", bg_color="white"))
        sheet.write_rich_string("D1", "Pay ", format(font_color="white"), "twice")
        sheet.write_rich_string("E1", "on ", format(font_color="white"), "navy", format(bg_color="navy"))

    return workbook(fill)


def pale_show():
    def write(shape, text):
        (run := shape.text_frame.paragraphs[0].add_run()).text = text
        run.font.color.theme_color = pptx.enum.dml.MSO_THEME_COLOR.BACKGROUND_1

    show, inch = pptx.Presentation(), 914_400
    light, dark = (show.slides.add_slide(show.slide_layouts[layout]) for layout in (5, 6))
    write(light.shapes.title, "title")
    write(light.shapes.add_shape(1, 0, 3 * inch, 4 * inch, 2 * inch), "in a shape")
    write(light.shapes.add_textbox(inch, 3 * inch, 2 * inch, inch // 2), "over it")
    write(light.shapes.add_textbox(6 * inch, 3 * inch, 2 * inch, inch // 2), "beside it")
    write(light.shapes.add_table(1, 1, 0, 6 * inch, 2 * inch, inch // 2).table.cell(0, 0), "heading")
    dark.background.fill.solid()
    dark.background.fill.fore_color.rgb = pptx.dml.color.RGBColor(0, 0, 128)
    write(dark.shapes.add_textbox(0, 0, 2 * inch, inch), "on navy")
    return saved(show.save)


def deck(fill):
    show = pptx.Presentation()
    fill(show.slides.add_slide(show.slide_layouts[6]).shapes)
    return saved(show.save)


def show():
    def fill(shapes):
        frame = shapes.add_textbox(0, 0, 6_000_000, 1_000_000).text_frame
        runs = [frame.paragraphs[0].add_run() for _ in range(6)]
        for run, text in zip(runs, ["10", "9", " at 2 ", "W", " ", "more"], strict=True):
            run.text = text
        runs[1].font._element.set("baseline", "30000")
        runs[3].font.name, runs[5].hyperlink.address = "Symbol", "https://example.com/more"
        for text in ("Plan", "Build"):
            (paragraph := frame.add_paragraph()).text = text
            paragraph._p.get_or_add_pPr().append(
                pptx.oxml.parse_xml(f'<a:buAutoNum {nsdecls("a")} type="alphaLcParenR" startAt="3"/>')
            )
        paragraph.runs[0].font._element.set("strike", "sngStrike")
        table = shapes.add_table(2, 2, 0, 2_000_000, 4_000_000, 900_000).table
        table.cell(0, 0).merge(table.cell(1, 0))
        table.cell(0, 0).text, table.cell(0, 1).text, table.cell(1, 1).text = "East", "1", "2"

    return deck(fill)


def chart(categories, values, code="General"):
    data = CategoryChartData(number_format=code)
    if isinstance(categories, dict):
        for year, quarters in categories.items():
            group = data.add_category(year)
            for quarter in quarters:
                group.add_sub_category(quarter)
    else:
        data.categories = categories
    data.add_series("Share", values)
    return deck(lambda shapes: shapes.add_chart(pptx.enum.chart.XL_CHART_TYPE.LINE, 0, 0, 9, 9, data))


if __name__ == "__main__":
    for name, build, formats in (
        ("contract.docx", contract, ("doc", "odt", "pdf")),
        ("prices.xlsx", prices, ("xls", "ods")),
        ("show.pptx", show, ("odp",)),
        ("pale.docx", pale_document, ("doc", "odt")),
        ("pale.xlsx", pale_workbook, ("xls", "ods")),
        ("pale.pptx", pale_show, ("odp",)),
    ):
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, name)).write_bytes(build())
            for format in formats:
                subprocess.run(["soffice", "--headless", "--convert-to", format, "--outdir", SAVED, path], check=True)
