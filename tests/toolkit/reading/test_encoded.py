"""E-mail, notebooks and web pages: text in which the content is encoded."""

import json
from email.message import EmailMessage

import pytest
from hypothesis import given
from hypothesis import strategies as st

from callboard.toolkit.reading.formats.html import lines_of
from tests.toolkit.reading.samples import SAVED, codes, prices


def letter(subject="Prüfung", **body):
    message = EmailMessage()
    message["From"], message["Subject"] = "Zoë <zoe@example.com>", subject
    message.set_content("Grüße aus Łódź\n", **body)
    return message


@pytest.mark.parametrize("name", ["a.eml", "download"])
@pytest.mark.parametrize(
    "body", [{"cte": "base64"}, {"cte": "quoted-printable", "charset": "iso-8859-2"}, {"cte": "8bit"}]
)
async def test_mail_is_decoded(workspace, put, name, body):
    put(name, letter(**body).as_bytes())
    page = await workspace.read(name)
    assert (page.kind, page.text) == ("email", "From: Zoë <zoe@example.com>\nSubject: Prüfung\n\nGrüße aus Łódź")


async def test_mail_shows_its_html_and_its_attachments_can_be_read(workspace, put):
    message = letter()
    message.add_alternative("<p>Now <s>9</s> 7 m<sup>2</sup>", subtype="html")
    message.add_attachment(prices(), "application", "octet-stream", filename="März.xlsx")
    message.add_attachment("second", filename="März.xlsx")
    message.add_attachment(letter("Inner"))
    put("a.eml", message.as_bytes())
    body, *files = (await workspace.read("a.eml")).text.splitlines()[3:]
    assert (body, [line.split()[1] for line in files]) == (
        "Now ~~9~~ 7 m²",
        ["März.xlsx", "2/März.xlsx", "attachment.eml"],
    )
    for member, text in (
        ("Ma\u0308rz.xlsx", "4.125%"),
        ("2/März.xlsx", "second"),
        ("attachment.eml", "Subject: Inner"),
    ):
        assert text in (await workspace.read("a.eml", member=member)).text


@pytest.mark.parametrize(
    ("label", "encoding", "text"),
    [("iso-8859-1", "cp1252", "“5 €”"), ("gb2312", "gbk", "朱镕基"), ("x-odd", "utf-8", "Zoë")],
)
async def test_mail_is_read_in_the_encoding_that_its_label_stands_for(workspace, put, label, encoding, text):
    put("a.eml", f"Content-Type: text/plain; charset={label}\n\n{text}".encode(encoding))
    assert (await workspace.read("a.eml")).text.strip() == text


async def test_mailbox_shows_every_message(workspace, put):
    put("a.mbox", b"\n".join(b"From zoe Mon Jan  5 09:00:00 2026\n" + letter(name).as_bytes() for name in "AB"))
    lines = (await workspace.read("a.mbox")).text.splitlines()
    assert [line for line in lines if line[:2] in ("##", "Su")] == [
        "## Message 1 of 2",
        "Subject: A",
        "## Message 2 of 2",
        "Subject: B",
    ]


async def test_notebook_shows_cells_and_outputs_and_can_be_read_as_stored(workspace, put):
    outputs = [
        {"data": {"image/png": "QUJD" * 50_000, "text/plain": ["<Figure>"]}},
        {"data": {"text/html": "<table><tr><th>n<td>1</table>", "text/plain": "n 1"}},
        {"ename": "KeyError", "traceback": ["\x1b[31mKeyError\x1b[0m: 'x'"]},
    ]
    cells = [{"cell_type": "code", "execution_count": 3, "source": ["a = 1\n", "plot(a)"], "outputs": outputs}]
    put("a.ipynb", json.dumps({"cells": cells}, indent=1))
    assert (await workspace.read("a.ipynb")).text.splitlines()[1:] == [
        *("## Cell 1: code, run as [3]", "a = 1", "plot(a)", "[Output]", "[Picture: image/png]", "<Figure>"),
        *("[Output]", "| n | 1 |", "[Output]", "KeyError: 'x'"),
    ]
    assert (await workspace.read("a.ipynb", encoding="utf-8")).text.startswith('{\n "cells"')


async def test_notebook_with_a_merge_conflict_is_shown_as_stored(workspace, put):
    put("a.ipynb", "{\n<<<<<<< ours\n")
    page = await workspace.read("a.ipynb")
    assert (page.text, codes(page)) == ("{\n<<<<<<< ours", ["corrupt"])


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("10<sup>6</sup> H<sub>2</sub>O, 2<sup>nd</sup>", "10⁶ H₂O, 2nd"),
        ('<del>9</del> <b style="text-decoration: line-through">8</b> <i hidden>7</i>', "~~9~~ ~~8~~ [hidden: 7]"),
        ('5 <font face="Symbol">m</font>g', "5 μg"),
        ("<ol type=a start=3><li>x<li value=7><p>y</ol><ol reversed><li>x<li>y</ol>", "c. x\ng. y\n2. x\n1. y"),
        (
            "<table><tr><td rowspan=2>N<td colspan=2>a<tr><td>b<td>c</table>",
            "| N | a | [merged left] |\n| [merged: N] | b | c |",
        ),
        ("<input type=radio checked>Yes <input type=radio>No", "☒ Yes ☐ No"),
        ("<math><mfrac><mn>1</mn><msup><mi>x</mi><mn>2</mn></msup></mfrac></math>", r"$\frac{1}{x^{2}}$"),
        ('<base href="/docs/"><a href="a">A</a>', "A <https://example.com/docs/a>"),
        ("<pre>if x:\n\n  y</pre>", "if x:\n\n  y"),
        ("<font>" * 5000 + "deep", "deep"),
        (
            "<style>/* { */ .was, i.up {text-decoration: line-through} @media print {.now {vertical-align: sub}}"
            '.up {vertical-align:super}</style><b class="big was">9</b> <b class=now>7</b> m<b class=up>2</b>',
            "~~9~~ 7 m²",
        ),
    ],
    ids=range(11),
)
def test_page_keeps_its_meaning(html, text):
    assert "\n".join(lines_of(html, "https://example.com/")) == text


TAGS = ["table", "tr", "td", "li", "ol", "p", "a", "pre", "sup", "div", "caption", "tbody", "h2"]


@given(st.lists(st.sampled_from([f"<{slash}{tag}>" for tag in TAGS for slash in ("", "/")] + ["Q"] * 8), max_size=30))
def test_no_text_is_lost_however_tags_are_nested(parts):
    assert "".join(lines_of("".join(parts))).count("Q") == parts.count("Q")


async def test_outlook_message_reads_like_any_other(workspace, put):
    put("a.msg", (SAVED / "letter.msg").read_bytes())
    page = await workspace.read("a.msg")
    assert (page.kind, page.warnings) == ("email", ())
    assert page.text.splitlines() == [
        *("From: Zoë <zoe@example.com>", "To: Ode <ode@example.com>", "Cc: ana@example.com <ana@example.com>"),
        *("Date: 2026-03-02 09:30:00+00:00", "Subject: Prüfung", "", "Grüße aus Łódź"),
        "[Attachment: Größe.csv (6 bytes). Read it with `member`.]",
    ]
    assert (await workspace.read("a.msg", member="Größe.csv")).text == "nut,3"
