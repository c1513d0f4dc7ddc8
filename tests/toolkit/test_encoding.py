import pytest

from callboard import Refusal
from callboard.toolkit.encoding import SAMPLE_BYTES, Encoding, declared_in, encoding_of, text_of
from callboard.toolkit.saving import TextFile


@pytest.mark.parametrize(
    ("data", "given", "found"),
    [
        (b"", None, Encoding("utf-8")),
        (b"BM is no picture, and \x1b[31mcolour\x1b[0m is text", None, Encoding("utf-8", guessed=True)),
        (b"one\0two\n", None, Encoding("utf-8", guessed=True)),
        ("id,name\n1,Müller\0\n".encode(), None, Encoding("utf-8")),
        ("1,Müller\0\n2,Peña\0\n".encode() + b"3,Smith\n" * 20, None, Encoding("utf-8")),
        (b"Caf\xe9 au lait, cr\xe8me br\xfbl\xe9e\n" * 9 + b"\0", None, Encoding("cp1252", guessed=True)),
        (("a" + "é" * SAMPLE_BYTES).encode()[:SAMPLE_BYTES], None, Encoding("utf-8")),
        (b"\xfe\xff\0a", "cp850", Encoding("utf-16-be", b"\xfe\xff")),
        (b"Caf\x82", "IBM850", Encoding("cp850")),
        (b"a\0", "utf-16", Encoding("utf-16-le")),
        (b"Caf\xe9", None, Encoding("cp1252", guessed=True)),
        ("plain words\r\n".encode("utf-16-le"), None, Encoding("utf-16-le", guessed=True)),
        (bytes(range(256)), None, None),
        (bytes(100), None, None),
    ],
    ids=range(14),
)
def test_only_a_mark_plain_utf8_or_a_given_name_is_certain(data, given, found):
    assert encoding_of(data, given) == found


@pytest.mark.parametrize(
    ("label", "text"), [("windows-1254", "Işık"), ("ISO-8859-1", "Größe"), ("ISO-8859-2", "Kašmír"), ("cp1250", "ň")]
)
def test_declared_encoding_is_no_guess(label, text):
    xml = f'<?xml version="1.0" encoding="{label}"?><a>{text}</a>'
    assert not encoding_of(xml.encode(label)).guessed
    assert text_of(xml.encode(label)) == xml


def test_declaration_that_the_bytes_contradict_leaves_a_guess():
    assert encoding_of(b'<html><meta charset="utf-8"><p>Caf\xe9 au lait</p></html>').guessed


@pytest.mark.parametrize(
    ("name", "start", "found"),
    [
        ("a.xml", '<?xml version="1.0" encoding="Shift_JIS"?>', "cp932"),
        ("a.py", "# coding: cp850\n", "cp850"),
        ("a.py", """TOP = '<?xml version="1.0" encoding="ISO-8859-1"?>'""", None),
        ("a.md", 'Write <meta charset="iso-8859-1">.', None),
    ],
)
def test_only_a_files_own_declaration_counts(name, start, found):
    assert declared_in(name, start.encode()) == found


async def test_text_that_passes_for_binary_is_read_when_its_encoding_is_given(workspace, put):
    put("cars", "VW\1Köln\1\n".encode("cp1252"))
    assert "give `encoding`" in (await workspace.read("cars")).text
    assert (await workspace.read("cars", encoding="cp1252")).text == "VW\1Köln\1\n"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"up\n" + bytes(900) + b"again\n", "NUL"),
        ("up 日本語".encode("iso2022_jp"), "ISO-2022-JP"),
        ("BMW;Köln\n".encode("cp1252"), "'Köln'"),
    ],
)
async def test_text_that_the_decoder_cannot_settle_is_shown_with_the_cause(data, cause, workspace, put):
    put("a.log", data)
    page = await workspace.read("a.log")
    assert page.text.encode()[:2] == data[:2] and cause in page.warnings[0].message


@pytest.mark.parametrize("text", ["BMW;Köln\n", "\x1b[31mred\x1b[0m\n", "one\x0ctwo\n", "<meta charset='latin-1'>\n"])
async def test_guess_that_changes_nothing_gives_no_warning(text, workspace, put):
    put("a", text)
    page = await workspace.read("a")
    assert (page.text, list(page.warnings)) == (text, [])


def test_declaration_that_a_program_quotes_does_not_decide_how_it_is_saved():
    program = b"""TOP = '<?xml version="1.0" encoding="ISO-8859-1"?>'\n"""
    with pytest.raises(Refusal, match="give `encoding`"):
        TextFile("a.py", program).new_bytes("é")
    assert TextFile("a.py", program, "utf-8").new_bytes("é") == "é".encode()


def test_a_damaged_file_keeps_its_mark():
    assert encoding_of("\ufeffMüller\nPeña\n".encode() + b"\0\0" + b"Smith\n" * 50).mark == b"\xef\xbb\xbf"


async def test_utf8_is_text_wherever_its_start_is_cut_for_detection(workspace, put):
    put("a.csv", text := "BMI,\n" + "é" * 5000)
    assert (await workspace.read("a.csv")).text == text


@pytest.mark.parametrize("name", ["iso2022_jp", "hz", "utf-7"])
def test_a_file_whose_encoding_shifts_is_not_changed_in_place(name):
    with pytest.raises(Refusal, match="garble"):
        TextFile("a.txt", "日本".encode(name), name)
