import asyncio
import json
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from callboard.errors import Refusal
from callboard.toolkit import BoundedWorkspace, Reader
from tests.commands import callboard
from tests.toolkit.reading.samples import codes

WESTERN = "Name;Stadt;Betrag\r\nMüller;Zürich;1.234,50 €\r\nWeiß;Köln;007\r\n"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((WESTERN, name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252")),
        ("Товар;Цена\r\nХлеб;45\r\nМолоко;80\r\n", "cp1251"),
        ("imię;miasto\r\nŁukasz;Łódź\r\nMałgorzata;Gdańsk\r\n", "cp1250"),
        ("item,cost\r\ncafé,£5\r\n", "cp1252"),
        ("名前,都市\r\n田中,東京\r\n", "cp932"),
        ("名前,都市\r\n田中,東京\r\n", "utf-16-le"),
        ("Товар;Цена\nХлеб;сорок\n", "utf-16-be"),
        ("a,b\r1,2\r", "utf-8"),
    ],
)
async def test_table_reads_the_same_however_it_was_saved(workspace, put, text, encoding):
    put("t.csv", text.encode(encoding))
    page = await workspace.read("t.csv")
    assert (page.kind, page.text, len(page.anchors)) == ("text", text, len(text.splitlines()))
    assert codes(page) == ["encoding_guessed"] * (encoding not in ("utf-8", "utf-8-sig", "utf-16", "utf-32"))


@pytest.mark.parametrize(
    ("data", "hint"),
    [
        ("José,Peña\n".encode("cp1252"), "In cp1252, 'Peńa' reads 'Peña'."),
        ("schön\n".encode() * 30 + b"\xff\n", "reads 'schön'."),
    ],
)
async def test_doubtful_guess_shows_the_other_spelling(workspace, put, data, hint):
    put("t", data)
    assert (await workspace.read("t")).warnings[0].message.endswith(hint)


async def test_encoding_can_be_given(workspace, put):
    put("t", "Größe".encode("cp850"))
    assert (await workspace.read("t", encoding="cp850")).text == "Größe"


@given(st.text("ab\r\né😀\x0c\u2028"), st.integers(1, 5))
def test_pages_join_up_to_the_file(text, limit):
    async def pages(workspace):
        found = [await workspace.read("t", limit=limit)]
        while found[-1].truncated:
            found.append(await workspace.read("t", start=found[-1].next, limit=limit))
        return "".join(page.text for page in found)

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "t").write_bytes(text.encode())
        assert asyncio.run(pages(BoundedWorkspace(folder))) == text


async def test_page_is_bounded_with_its_anchors(workspace, call, put):
    put("t", "".join(f"{n} é\n" for n in range(1, 900_001)))
    assert 55_000 < len((await call("read", path="t")).encode()) <= 65536
    assert (await workspace.read("t", start=899_999)).text == "899999 é\n900000 é\n"
    with pytest.raises(Refusal, match="ends at line 900000"):
        await workspace.read("t", start=10**7)


async def test_long_line_is_cut_marked_and_can_be_read_on(workspace, put):
    put("t", (line := "é" * 50_000 + "end\n") + "second\n")
    page = await workspace.read("t")
    assert page.text.endswith('start="1+8000"]\nsecond\n')
    assert [warning.code for warning in page.warnings] == ["long_line"]
    middle = await workspace.read("t", start="1+8000")
    end = await workspace.read("t", start=middle.next)
    assert (page.text[:8000] + middle.text + end.text, end.next) == (line, 2)


async def test_head_of_a_huge_file_is_read_without_the_rest(workspace, put):
    os.truncate(put("huge.log", "entry\n" * 20_000), 2 * 2**30)
    page = await workspace.read("huge.log")
    assert (page.truncated, page.detection.size) == (True, 2 * 2**30)


async def test_data_urls_are_read_and_other_uris_refused(workspace):
    assert (await workspace.read("data:text/plain;base64,aMOp")).text == "hé"
    assert (await workspace.read("data:;charset=cp1251,%E4%E0")).text == "да"
    for uri in ("data:;base64,!", "file:///a.txt", "https://example.invalid/a", "s3://bucket/key"):
        with pytest.raises(Refusal, match=r"UR[IL]"):
            await workspace.read(uri)


@pytest.mark.parametrize(
    ("name", "data", "kind", "codes"),
    [
        ("empty.txt", b"", "text", ["empty"]),
        ("empty.pdf", b"", "pdf", ["corrupt"]),
        ("page.pdf", b"<html>Not found</html>", "text", ["misnamed"]),
        ("cars.txt", b"BMW, GIF89a and %PDF-1.4 are words\n", "text", []),
        ("blob", bytes(range(256)) * 4, "binary", []),
    ],
)
async def test_content_decides_before_the_name(workspace, put, name, data, kind, codes):
    put(name, data)
    page = await workspace.read(name)
    assert (page.kind, [warning.code for warning in page.warnings]) == (kind, codes)
    assert "\0" not in page.text


async def test_one_reader_adds_a_format(workspace, put):
    put("a.rev", "olleh")
    workspace.register_reader(
        Reader("rev", lambda head, name: name.endswith(".rev"), lambda s: [s.file.read().decode()[::-1]])
    )
    assert (await workspace.read("a.rev")).text == "hello"


@pytest.mark.parametrize(
    ("body", "code"), [("while True: pass", "too_large"), ("os.abort()", "corrupt"), ("bytearray(2**34)", "too_large")]
)
async def test_parser_that_stalls_dies_or_swells_costs_only_its_file(root, put, monkeypatch, body, code):
    monkeypatch.syspath_prepend(
        put(f"../{root.parent.name}.py", f"import os\ndef read(source):\n {body}").resolve().parent
    )
    bad = Reader("bad", lambda head, name: name == "bad", f"{root.parent.name}:read")
    put("bad")
    put("blob", bytes(9))
    page = await BoundedWorkspace(root, readers=[bad], parse_timeout=1.5).read("bad")
    assert [warning.code for warning in page.warnings] == [code]
    assert "9 bytes" in (await BoundedWorkspace(root).read("blob")).text


def test_command_shows_escape_sequences_as_text(put):
    folder = put("t.txt", "\x1b[31mred\r\n").parent
    assert callboard(folder, "read", "t.txt").stdout == "\\x1b[31mred\n"
    assert json.loads(callboard(folder, "read", "t.txt", "--json").stdout)["detection"]["encoding"] == "utf-8"
    missing = callboard(folder, "read", "t.txtx")
    assert missing.returncode == 2 and "nearest paths: t.txt" in missing.stderr
