"""The one place where bytes become text, so that `read`, `grep`, `edit` and archives all see the same text."""

import codecs
import re
from collections.abc import Sequence
from typing import NamedTuple

SAMPLE_BYTES = 4 * 1024 * 1024
"""How much of a file's start to hand over where the file is streamed."""
MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
# These codecs would write a byte order mark of their own before every piece of text.
UNMARKED = {"utf-8-sig": "utf-8", "utf-16": "utf-16-le", "utf-32": "utf-32-le"}
# What is labelled with the one is mostly written in the other, which only adds characters. Browsers read it so too.
SUPERSETS = {
    "iso8859-1": "cp1252",
    "iso8859-9": "cp1254",
    "tis-620": "cp874",
    "shift_jis": "cp932",
    "euc_kr": "cp949",
    "gb2312": "gb18030",
}


class Encoding(NamedTuple):
    name: str
    mark: bytes = b""
    """The byte order mark that the file starts with."""
    guessed: bool = False
    """False if the file is valid UTF-8, or its encoding was marked, declared or given. Never write on a guess."""

    @property
    def errors(self) -> str:
        """The error handler that lets every byte of a damaged file through and back."""
        return "surrogatepass" if self.name.startswith(("utf-16", "utf-32")) else "surrogateescape"

    def decode(self, data: bytes) -> str:
        """A file's bytes as text to look at, without the mark. Bytes that do not decode become U+FFFD."""
        return data.removeprefix(self.mark).decode(self.name, "replace")


def encoding_of(data: bytes, given: str | None = None, among: Sequence[str] | None = None) -> Encoding | None:
    """The encoding of a whole file or of its first `SAMPLE_BYTES`. None if it is not text.

    `among` has the only encodings that the bytes can be in if they are not UTF-8.
    """
    for mark, name in MARKS.items():
        if data.startswith(mark):
            return Encoding(name, mark)
    if given:
        name = codecs.lookup(given).name
        return Encoding(UNMARKED.get(name, name))
    valid = _is_utf8(data)
    if data.count(0) == 1:
        data = data.replace(b"\0", b"")  # chardet takes a short text with one NUL for UTF-16, or for no text.
    if valid and b"\0" not in data:
        return Encoding("utf-8")
    import chardet

    era = chardet.EncodingEra
    found = chardet.detect(
        data,
        encoding_era=era.ALL if among else era.MODERN_WEB | era.LEGACY_ISO,
        include_encodings=among,
        exclude_encodings=["shift_jis_2004"],  # It would win over Windows's cp932, and read a backslash as a yen sign.
        max_bytes=SAMPLE_BYTES,
        compat_names=False,
    )
    guess = labelled(found["encoding"])
    # NUL is valid UTF-8. Stray ones leave a file text; in UTF-16 and in binary files they are a large share.
    wide = (guess or "").startswith(("utf-16", "utf-32")) and data.isascii()
    if valid and not wide and 3 * data.count(0) < len(data):
        return Encoding("utf-8")
    # chardet names a type other than plain text only if it went by a declaration, in XML, HTML or Python.
    return Encoding(guess, guessed=found["mime_type"] == "text/plain") if guess else None


def labelled(charset: str | None) -> str | None:
    """The encoding that a header's charset stands for. None if it is unknown, or is ASCII and so says nothing."""
    try:
        b"a".decode(charset or "", "replace")
        name = codecs.lookup(charset or "").name
    except (LookupError, ValueError):
        return None
    return None if name == "ascii" else SUPERSETS.get(name, name)


def text_of(data: bytes, given: str | None = None) -> str:
    """A whole file as text to look at, not to save again. Empty if it is not text."""
    found = encoding_of(data, given)
    return found.decode(data) if found else ""


def guess_notice(data: bytes, guess: Encoding) -> str:
    """Says that an encoding is a guess, and shows a word that the two commonest encodings spell differently."""
    notice = f"The file is not clean UTF-8, so its encoding was guessed: {guess.name}. If wrong, give `encoding`."
    words = re.findall(rb"[A-Za-z]{0,9}[\x80-\xff][A-Za-z\x80-\xff]{0,9}", data[:65536])[:200]
    for other, errors in (("utf-8", "ignore"), ("cp1252", "replace")):
        for word in () if guess.name.startswith("utf") else words:
            if (spelt := word.decode(other, errors)) != guess.decode(word) and spelt.encode(other, errors) == word:
                return f"{notice} In {other}, '{guess.decode(word)}' reads '{spelt}'."
    return notice


def _is_utf8(data: bytes) -> bool:
    try:
        codecs.utf_8_decode(data, "strict", len(data) != SAMPLE_BYTES)  # A sample may end within a character.
    except UnicodeDecodeError:
        return False
    return True
