import pytest

from callboard.toolkit.encoding import SAMPLE_BYTES, Encoding, encoding_of, text_of


@pytest.mark.parametrize(
    ("data", "given", "found"),
    [
        (b"", None, Encoding("utf-8")),
        (b"BM is no picture, and \x1b[31mcolour\x1b[0m is text", None, Encoding("utf-8")),
        (b"one\0two\n", None, Encoding("utf-8")),
        ("id,name\n1,Müller\0\n".encode(), None, Encoding("utf-8")),
        ("1,Müller\0\n2,Peña\0\n".encode(), None, Encoding("utf-8")),
        (b"Caf\xe9\0", None, Encoding("cp1252", guessed=True)),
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
def test_only_a_mark_valid_utf8_or_a_given_name_is_certain(data, given, found):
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
