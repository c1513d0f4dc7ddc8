"""The one place where bytes become text, so that `read`, `grep`, `edit` and archives all see the same text."""

import codecs
import re
from collections.abc import Sequence
from typing import NamedTuple

SAMPLE_BYTES = 4 * 1024 * 1024
"""How much of a file's start to hand over where the file is streamed."""
DECLARING = ("text/xml", "text/html", "text/x-python")
"""The media types that chardet gives when it went by a declaration."""
CONTROLS = bytes([*range(7), *range(14, 27), *range(28, 32)])
"""The control characters that neither text nor a terminal's coloured output has."""
SHIFTING = ("iso2022_jp_2", "iso2022_jp_2004", "iso2022_jp_ext", "iso2022_kr")
"""These are never guessed: an edit between two of their escapes would garble the rest."""
# These codecs would write a byte order mark of their own before every piece of text. Each has forms that write none.
UNMARKED = {"utf-8-sig": ["utf-8"], "utf-16": ["utf-16-le", "utf-16-be"], "utf-32": ["utf-32-le", "utf-32-be"]}
# What is labelled with the one is mostly written in the other, which only adds characters. Browsers read it so too.
SUPERSETS = {
    "iso8859-1": "cp1252",
    "iso8859-9": "cp1254",
    "tis-620": "cp874",
    "shift_jis": "cp932",
    "shift_jis_2004": "cp932",
    "euc_kr": "cp949",
    "gb2312": "gb18030",
}


class Encoding(NamedTuple):
    name: str
    mark: bytes = b""
    """The byte order mark that the file starts with."""
    guessed: bool = False
    """False if chardet found UTF-8, or the encoding was marked, declared or given. Never write on a guess."""

    @property
    def errors(self) -> str:
        """The error handler that lets every byte of a damaged file through and back."""
        return "surrogatepass" if self.name.startswith(("utf-16", "utf-32")) else "surrogateescape"

    def decode(self, data: bytes) -> str:
        """A file's bytes as text to look at, without the mark. Bytes that do not decode become U+FFFD."""
        return data.removeprefix(self.mark).decode(self.name, "replace")


def encoding_of(data: bytes, given: str | None = None, among: Sequence[str] | None = None) -> Encoding | None:
    """The encoding of a whole file or of its start, as chardet names it. None if it is not text.

    `among` has the only encodings that the bytes can be in.
    """
    name, kind = _detect(data, among)
    if given and name not in UNMARKED:  # Only a mark outweighs an encoding that is given.
        return _in_form(codecs.lookup(given).name, data)
    if name in (*UNMARKED, "ascii", "utf-8"):
        return _in_form("utf-8" if name == "ascii" else name, data)
    if not name and _has_controls(data):
        return None
    # ASCII cannot bear out a declaration, which may be one that a program only quotes.
    return Encoding(SUPERSETS.get(name, name) or "utf-8", guessed=kind not in DECLARING or data.isascii())


def _has_controls(data: bytes) -> bool:
    """Whether it has NULs or their like, as binary files and UTF-16 do. A single one is a stray."""
    return len(data) - len(data.translate(None, CONTROLS)) > 1


def declared_in(name: str, start: bytes) -> str | None:
    """The encoding that an XML, HTML or source file with this start names for itself."""
    start = start[:2048].decode("ascii", "ignore").encode()
    found, kind = _detect(start, None, any_era=True)
    # A program or a manual may quote the declaration of another file.
    own = {"text/xml": start.startswith(b"<?xml"), "text/html": re.search(r"(?i)\.x?html?$", name)}
    if not own.get(kind, kind == "text/x-python"):
        return None
    return "cp932" if found == "shift_jis_2004" else found  # That one would write a backslash as another sign.


def _detect(data: bytes, among: Sequence[str] | None, any_era: bool = False) -> tuple[str, str]:
    """The codec, or "" if chardet names none, and the media type."""
    import chardet

    era = chardet.EncodingEra
    found = chardet.detect(
        data,
        encoding_era=era.ALL if among or any_era else era.MODERN_WEB | era.LEGACY_ISO,
        include_encodings=among,
        exclude_encodings=SHIFTING if _has_controls(data) else (*SHIFTING, "utf-16-le", "utf-16-be"),
        max_bytes=SAMPLE_BYTES,
        compat_names=False,
    )
    return codecs.lookup(found["encoding"]).name if found["encoding"] else "", found["mime_type"] or ""


def _in_form(name: str, data: bytes) -> Encoding:
    """The form of a known encoding that gives the file back with its own mark and byte order."""
    forms = UNMARKED.get(name, [name])
    marked = (Encoding(form, "\ufeff".encode(form)) for form in forms if form.startswith("utf"))
    return next((each for each in marked if data.startswith(each.mark)), Encoding(forms[0]))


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
    """Says that an encoding is a guess, and shows a word that the two commonest encodings spell differently.

    Empty for a whole file that reads the same in UTF-8.
    """
    if len(data) < SAMPLE_BYTES and guess.decode(data).encode() == data:
        return ""
    notice = f"The file's encoding was guessed: {guess.name}. If wrong, give `encoding`."
    words = re.findall(rb"[A-Za-z]{0,9}[\x80-\xff][A-Za-z\x80-\xff]{0,9}", data[:65536])[:200]
    for other, errors in (("utf-8", "ignore"), ("cp1252", "replace")):
        for word in () if guess.name.startswith(("utf-16", "utf-32")) else words:
            if (spelt := word.decode(other, errors)) != guess.decode(word) and spelt.encode(other, errors) == word:
                return f"{notice} In {other}, '{guess.decode(word)}' reads '{spelt}'."
    return notice
