import io

import pytest
from pypdf import PdfWriter
from pypdf.annotations import Link
from pypdf.generic import ContentStream, DictionaryObject, NameObject

from callboard.errors import Refusal
from tests.toolkit.reading.samples import SAVED, saved


def parsed(source):
    return DictionaryObject.read_from_stream(io.BytesIO(f"<<{source}>>".encode()), None)


def page_with(content, *annotations):
    writer = PdfWriter()
    page, stream = writer.add_blank_page(600, 800), ContentStream(None, writer)
    page[NameObject("/Resources")] = parsed(
        "/Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>/S<</Type/Font/Subtype/Type1/BaseFont/Symbol>>"
        "/Z<</Type/Font/Subtype/Type1/BaseFont/ZapfDingbats>>>>"
    )
    stream.set_data(content.encode())
    page.replace_contents(stream)
    for annotation in annotations:
        writer.add_annotation(0, parsed(annotation) if isinstance(annotation, str) else annotation)
    return writer


def at(x, y, text):
    return f"BT /F 10 Tf {x} {y} Td ({text}) Tj ET "


@pytest.fixture
def lines(workspace, put):
    async def lines(*arguments):
        put("a.pdf", saved(page_with(*arguments).write))
        return (await workspace.read("a.pdf")).text.splitlines()[1:]

    return lines


async def test_printed_document_keeps_powers_strokes_and_columns(workspace, put):
    put("a.pdf", (SAVED / "contract.pdf").read_bytes())
    lines = (await workspace.read("a.pdf")).text.splitlines()
    assert lines[1:4] == ["Up to 10⁻³ of CO₂ in 5 μl", "Dogs are ~~never~~ welcome", "7. Rent"]
    assert lines[-4:] == [
        *("| Site | Item | Due | Paid |", "| Quay | Crane | 70.00 |  |", "|  | Berth |  | 45.00 |"),
        "| Sum |  | 70.00 | 45.00 |",
    ]


TABLE = [["Day", "Debit", "Credit"], ["Mon", "12.00", ""], ["Tue", "", "340.00"], ["Wed", "5.00", ""]]


@pytest.mark.parametrize("order", ["by row", "by column", "turned"])
async def test_amount_stays_in_its_column_however_the_table_is_drawn(lines, order):
    cells = [(50 + 90 * x, 700 - 14 * y, text) for y, row in enumerate(TABLE) for x, text in enumerate(row) if text]
    content = "".join(at(*cell) for cell in (sorted(cells, key=lambda c: c[0]) if order == "by column" else cells))
    assert await lines("0 1 -1 0 800 0 cm " * (order == "turned") + content) == [
        f"| {' | '.join(row)} |" for row in TABLE
    ]


async def test_columns_of_prose_are_not_a_table(lines):
    columns = [[f"line {n} of the {side} column runs on and on" for n in range(6)] for side in ("left", "right")]
    content = "".join(
        at(50 + 250 * x, 700 - 12 * y, line) for x, column in enumerate(columns) for y, line in enumerate(column)
    )
    assert await lines(content) == columns[0] + columns[1]


async def test_entries_that_are_printed_into_a_form_stay_with_their_labels(lines):
    labels = [at(50, 700 - 20 * n, f"The amount that was paid in month {n}") for n in range(6)]
    found = await lines("".join(labels) + at(400, 680, "11") + at(400, 640, "33"))
    assert [line for line in found if line[-3:] in ("1 |", "3 |")] == [
        f"| The amount that was paid in month {n} | {n}{n} |" for n in (1, 3)
    ]


async def test_rise_and_the_symbol_font_keep_their_meaning(lines):
    assert await lines("BT /F 10 Tf 50 700 Td (10) Tj 4 Ts (6) Tj 0 Ts ( ) Tj /S 10 Tf (m) Tj /F 10 Tf (g) Tj ET") == [
        "10⁶ μg"
    ]


async def test_fraction_is_no_power_and_a_sum_under_a_line_is_no_fraction(lines):
    half = at(72, 707, "1") + "71 703 m 79 703 l S " + at(72, 693, "2")
    total = at(50, 607, "30") + "49 603 m 63 603 l S " + at(50, 593, "45")
    content = at(50, 700, "Add") + half + at(82, 700, "cup") + total
    assert await lines(content) == [r"Add $\frac{1}{2}$ cup", "30", "45"]


async def test_fields_notes_and_links_say_what_they_belong_to(lines):
    def widget(y):
        return f"/Subtype/Widget/Rect[50 {y} 99 {y + 12}]"

    box = "/Parent<</T(pay)/FT/Btn/V/Card>>/AP<</N<</%s 1>>>>/AS/%s"
    assert await lines(
        at(50, 700, "wrong") + at(50, 600, "Our site"),
        f"{widget(500)}/T(zip)/TU(Postcode)/V(01234)/Parent<</T(sender)/FT/Tx>>",
        f"{widget(480)}/T(size)/FT/Ch/V(2)/Opt[[(1)(Small)][(2)(Large)]]",
        *(widget(460) + box % ("Card", "Card"), widget(440) + box % ("Cash", "Off")),
        "/Subtype/StrikeOut/Rect[50 698 78 709]/QuadPoints[50 709 78 709 50 698 78 698]/Contents(No)",
        Link(rect=(48, 598, 100, 610), url="https://example.com/"),
    ) == [
        *("~~wrong~~", "Our site", "[Field sender.zip (Postcode): 01234]", "[Field size: Large]"),
        *("[Field pay: ☒ Card]", "[Field pay: ☐ Cash]", "[Note on 'wrong': No]"),
        "[Link: Our site <https://example.com/>]",
    ]


async def test_attachment_is_named_and_can_be_read_unless_it_is_a_secret(workspace, put):
    writer = page_with(at(50, 700, "Invoice"))
    writer.add_attachment("items.csv", b"nut,3\n")
    writer.add_attachment(".env", b"KEY=1\n")
    put("a.pdf", saved(writer.write))
    assert "[Attachment: items.csv (6 bytes)" in (await workspace.read("a.pdf")).text
    assert (await workspace.read("a.pdf", member="items.csv")).text == "nut,3"
    for spelling in (".env", ".e\u200bnv"):
        with pytest.raises(Refusal, match="secret"):
            await workspace.read("a.pdf", member=spelling)


async def test_a_member_of_a_pdf_with_no_attachments_is_refused_with_the_way_out(workspace, put):
    put("a.pdf", saved(page_with(at(50, 700, "Invoice")).write))
    with pytest.raises(Refusal, match="without `member`"):
        await workspace.read("a.pdf", member="a.pdf")


async def test_field_stands_beside_the_words_that_label_it(lines):
    assert await lines(
        at(50, 700, "Sender") + at(50, 680, "Receiver") + at(50, 600, "Remarks") + at(50, 500, "End"),
        "/Subtype/Widget/FT/Tx/T(Text1)/V(Ode)/Rect[150 676 250 692]",
        "/Subtype/Widget/FT/Tx/T(Text2)/V(Ana)/Rect[150 696 250 712]",
        "/Subtype/Widget/FT/Tx/T(Text3)/V(Fragile)/Rect[50 540 250 595]",
    ) == [
        *("| Sender | [Field Text2: Ana] |", "| Receiver | [Field Text1: Ode] |"),
        *("Remarks", "[Field Text3: Fragile]", "End"),
    ]


async def test_dingbat_is_no_digit(lines):
    assert await lines("BT /Z 10 Tf 50 700 Td (4) Tj ET " + at(62, 700, "Paid")) == ["✔ Paid"]


async def test_white_text_and_text_without_ink_are_marked_unless_they_lie_on_something(lines):
    white = "0 0 1 rg 40 690 200 30 re f 1 g " + at(50, 700, "Banner") + at(50, 600, "white")
    assert await lines(white + "0 g " + at(50, 500, "black") + "3 Tr " + at(50, 400, "no ink")) == [
        *("Banner", "[white text: white]", "black", "[hidden: no ink]"),
    ]


def table(rows, left=50, top=700, width=90):
    return "".join(at(left + width * x, top - 14 * y, c) for y, row in enumerate(rows) for x, c in enumerate(row) if c)


async def test_table_that_runs_on_keeps_a_column_that_is_empty_on_the_next_page(workspace, put):
    writer = page_with(table(TABLE))
    writer.add_page(page_with(table([["Thu", "", "8.00"], ["Fri", "", "9.00"]])).pages[0])
    put("a.pdf", saved(writer.write))
    for start in (1, 2):
        assert (await workspace.read("a.pdf", start=start)).text.endswith("| Thu |  | 8.00 |\n| Fri |  | 9.00 |")


async def test_table_below_another_has_its_own_columns(lines):
    found = await lines(table(TABLE) + table([["a", "b", "c"], ["1", "", "3"]], 100, 615, 30))
    assert found[3:] == ["| Wed | 5.00 |  |", "", "| a | b | c |", "| 1 |  | 3 |"]


async def test_text_that_runs_across_columns_is_marked_as_merged(lines):
    rows = [["a", "b", "c"], ["1", "2", "3"], ["Closed today", "", "6"], ["7", "8", "9"]]
    assert "| Closed today | [merged left] | 6 |" in await lines(table(rows, 100, 615, 45))
