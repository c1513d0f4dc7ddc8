import pytest

from callboard.toolkit.encoding import SAMPLE_BYTES, Encoding, encoding_of, text_of


@pytest.mark.parametrize(
    ("data", "given", "found"),
    [
        (b"", None, Encoding("utf-8")),
        (b"BM is no picture, and \x1b[31mcolour\x1b[0m is text", None, Encoding("utf-8")),
        (b"one\0two\n", None, Encoding("utf-8")),
        (("a" + "é" * SAMPLE_BYTES).encode()[:SAMPLE_BYTES], None, Encoding("utf-8")),
        (b"\xfe\xff\0a", "cp850", Encoding("utf-16-be", b"\xfe\xff")),
        (b"Caf\x82", "IBM850", Encoding("cp850")),
        (b"a\0", "utf-16", Encoding("utf-16-le")),
        (b"Caf\xe9", None, Encoding("cp1252", guessed=True)),
        ("plain words\r\n".encode("utf-16-le"), None, Encoding("utf-16-le", guessed=True)),
        (bytes(range(256)), None, None),
        (bytes(100), None, None),
    ],
    ids=range(11),
)
def test_only_a_mark_valid_utf8_or_a_given_name_is_certain(data, given, found):
    assert encoding_of(data, given) == found


def test_declared_encoding_comes_before_statistics():
    xml = '<?xml version="1.0" encoding="windows-1254"?><a>Işık</a>'
    assert text_of(xml.encode("cp1254")) == xml
