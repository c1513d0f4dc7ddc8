import io
import zipfile

import docx
import pytest
from PIL import Image

from tests.toolkit.reading import samples
from tests.toolkit.reading.samples import SAVED, codes, li, numbering, p, r, word, zipped

CONTRACT = [
    "Up to 10⁻³ of CO₂ in 5 μl",
    "Dogs are ~~never~~ welcome [hidden: too]",
    *("7. Rent", "  7(a) Monthly", "  7(b) In advance", "8. Notice"),
    "☒ Agreed ☐ Refused, for a year",
    "See the terms <https://example.com/terms>",
    "| Site | Item | Due | Paid |",
    "| Quay | Crane | 70.00 |  |",
    "| [merged: Quay] | Berth |  | 45.00 |",
    "| Sum | [merged left] | 70.00 | 45.00 |",
]


@pytest.fixture
def lines(workspace, put):
    async def lines(data):
        put("a", data)
        return [line.strip() for line in (await workspace.read("a")).text.splitlines()]

    return lines


@pytest.mark.parametrize("format", ["docx", "doc", "odt"])
async def test_document_reads_the_same_in_every_format(workspace, put, format):
    put("a", samples.contract() if format == "docx" else (SAVED / f"contract.{format}").read_bytes())
    assert (await workspace.read("a")).text.splitlines() == CONTRACT


START_AT_4 = '<w:lvlOverride w:ilvl="0"><w:startOverride w:val="4"/></w:lvlOverride>'
AS_LETTERS = (
    '<w:lvlOverride w:ilvl="0"><w:lvl w:ilvl="0"><w:start w:val="27"/><w:numFmt w:val="upperLetter"/>'
    '<w:lvlText w:val="%1)"/></w:lvl></w:lvlOverride>'
)
ONE, TWO = ("%1.", "decimal", 1), ("%1.%2", "decimal", 1)


@pytest.mark.parametrize(
    ("rules", "items", "labels"),
    [
        (numbering(ONE, override=START_AT_4), [li("x"), li("x", use=2), li("x", use=2)], "1. 4. 5."),
        (numbering(ONE), [li("x"), li("x", use=2), li("x", use=0), li("x")], "1. 2. x 3."),
        (numbering(ONE, override=AS_LETTERS), [li("x", use=2)], "AA)"),
        (numbering(("%1.", "decimal", 3), TWO), [li("x", 1), li("x", 1), li("x"), li("x", 1)], "3.1 3.2 4. 4.1"),
        (numbering(("%1", "decimal", 0)), [li("x"), li("x")], "0 1"),
        (
            numbering(("%1", "upperRoman", 49), ("%1.%2", "decimalZero", 1, "<w:isLgl/>")),
            [li("x"), li("x", 1)],
            "XLIX 49.01",
        ),
        (numbering(ONE, (*TWO, '<w:lvlRestart w:val="0"/>')), [li("x"), li("x", 1)] * 2, "1. 1.1 2. 2.2"),
        (numbering(ONE), [li(""), li("", more='<w:rPr><w:del w:author="A"/></w:rPr>'), li("x")], "1. 2."),
        (numbering(("%1", "ordinal", 11), ("%2", "ordinalText", 2)), [li("x"), li("x", 1)], "11th Second"),
        (numbering(("第%1条", "chineseCounting", 19)), [li("x"), li("x")], "第十九条 第二十条"),
    ],
    ids=range(10),
)
async def test_list_numbers_are_those_that_word_prints(lines, rules, items, labels):
    assert [line.split()[0] for line in await lines(word("".join(items), rules))] == labels.split()


async def test_styles_hand_down_their_look_and_their_list(lines):
    styles = (
        '<w:style w:styleId="Base"><w:pPr><w:numPr><w:numId w:val="1"/></w:numPr></w:pPr><w:rPr><w:strike/></w:rPr>'
        '</w:style><w:style w:styleId="Void"><w:basedOn w:val="Base"/></w:style>'
        '<w:style w:styleId="Power"><w:rPr><w:vertAlign w:val="superscript"/></w:rPr></w:style>'
    )
    runs = r("old"), r(" x", '<w:strike w:val="0"/>'), r("n", '<w:rStyle w:val="Power"/><w:strike w:val="false"/>')
    body = p(*runs, properties='<w:pStyle w:val="Void"/>')
    assert await lines(word(body, numbering(ONE), styles)) == ["1. ~~old~~ x^{n}"]


def m(tag, **parts):
    inner = (f"<m:{name}>{x if '<' in x else f'<m:r><m:t>{x}</m:t></m:r>'}</m:{name}>" for name, x in parts.items())
    return f"<m:{tag}>{''.join(inner)}</m:{tag}>"


@pytest.mark.parametrize(
    ("equation", "latex"),
    [
        (m("f", num="3", den=m("rad", deg="", e="2")), r"\frac{3}{\sqrt{2}}"),
        (m("sSup", e=m("d", e="a+b"), sup="2"), "{(a+b)}^{2}"),
        (m("nary", naryPr='<m:chr m:val="∑"/>', sub="i", sup="", e=m("sSub", e="x", sub="i")), "∑_{i}{x_{i}}"),
        (m("sPre", sub="6", sup="14", e="C"), "{}_{6}^{14}C"),
        (m("m", mr=m("e", box="1") + m("e", box="2")), r"\begin{matrix}1 & 2\end{matrix}"),
    ],
)
async def test_equation_keeps_its_structure(lines, equation, latex):
    assert await lines(word(p(f"<m:oMath>{equation}</m:oMath>"))) == [f"${latex}$"]


async def test_ticks_and_empty_fields_are_told_from_text(lines):
    tick = '<w:r><w:sym w:font="Wingdings" w:char="F0FE"/></w:r>'
    prompt = f"<w:sdt><w:sdtPr><w:showingPlcHdr/></w:sdtPr><w:sdtContent>{r('Your name')}</w:sdtContent></w:sdt>"
    assert await lines(word(p(tick, r("o", '<w:rFonts w:ascii="Wingdings"/>'), prompt))) == [
        "☒☐[not filled in: Your name]"
    ]


async def test_field_without_a_stored_result_is_not_dropped(lines):
    micro, half = samples.field('SYMBOL 109 \\f "Symbol" \\s 12'), samples.field(r"EQ \f(1,2)")
    assert await lines(word(p(r("5 "), micro, r("g, "), half, samples.field('XE "index"')))) == [
        r"5 μg, [field: EQ \f(1,2)]"
    ]


async def test_picture_is_named_and_can_be_seen(workspace, put):
    document = docx.Document()
    document.add_picture(io.BytesIO(samples.saved(Image.new("RGB", (30, 20)).save, "PNG")))
    put("a.docx", samples.saved(document.save))
    assert (await workspace.read("a.docx")).text == '[Picture: see it with member="image1.png"]'
    assert Image.open(io.BytesIO((await workspace.read("a.docx", member="image1.png")).picture)).size == (30, 20)


async def test_embedded_file_is_named_and_can_be_read(workspace, put):
    with zipfile.ZipFile(io.BytesIO(word(p('<w:r><w:object><w:OLEObject r:id="x"/></w:object></w:r>')))) as file:
        parts = {name: file.read(name) for name in file.namelist()}
    links, link = "word/_rels/document.xml.rels", b'<Relationship Id="x" Type="/package" Target="embeddings/b.xlsx"/>'
    parts[links] = parts[links].replace(b"</Relationships>", link + b"</Relationships>")
    put("a.docx", zipped(parts | {"word/embeddings/b.xlsx": samples.prices()}))
    assert (await workspace.read("a.docx")).text.startswith("[Attachment: b.xlsx (")
    assert "4.125%" in (await workspace.read("a.docx", member="b.xlsx")).text


async def test_old_document_is_read_rather_than_its_sidecar(workspace, put):
    put("a.doc", (SAVED / "contract.doc").read_bytes())
    put("a.doc.txt", "typed up long ago")
    page = await workspace.read("a.doc")
    assert (page.text.splitlines(), codes(page)) == (CONTRACT, ["legacy_office"])


async def test_indent_nests_an_item_and_an_empty_line_parts_two_tables(workspace, put):
    table = f"<w:tbl><w:tr><w:tc>{p(r('cell'))}</w:tc></w:tr></w:tbl>"
    body = li("Fruit") + li("Pear", more='<w:ind w:left="1440"/>') + table + p() + table
    put("a.docx", word(body, numbering(("•", "bullet", 1))))
    assert (await workspace.read("a.docx")).text.splitlines() == ["- Fruit", "  - Pear", "| cell |", "", "| cell |"]
