"""Which encoding a text file has. `read`, `grep` and `edit` all ask here, so they see the same text."""

import codecs
import re
from typing import NamedTuple

SAMPLE_BYTES = 4 * 1024 * 1024
MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
CONTROLS = bytes(set(range(32)) - set(b"\a\b\t\n\v\f\r\x1a\x1b\x1c\x1d\x1e\x1f"))
CODE_PAGES = (
    "cp1250 cp1251 cp1252 cp1253 cp1254 cp1255 cp1256 cp1257 cp874 cp932 cp949 gb18030 big5hkscs "
    "euc_jis_2004 koi8-r cp866 iso8859-2 cp850 mac-roman"
)
PRIORS = {"cp1252": 0.03, "cp932": 0.015, "cp850": -0.02, "mac-roman": -0.02, "iso8859-2": -0.005}
"""A few accents fit many code pages about equally well, and then the commonest is the best bet."""


class Encoding(NamedTuple):
    name: str
    mark: bytes = b""
    guessed: bool = False

    @property
    def errors(self) -> str:
        """The error handler that lets every byte of a damaged file through and back."""
        return "surrogatepass" if self.name.startswith(("utf-16", "utf-32")) else "surrogateescape"


def encoding_of(data: bytes) -> Encoding | None:
    """The encoding of a file that starts with `data`, or None if it is not text."""
    for mark, name in MARKS.items():
        if data.startswith(mark):
            return Encoding(name, mark)
    data, head = data[:SAMPLE_BYTES], data[:8192]
    if b"\0" in head and (wide := next((name for name in ("utf-16-le", "utf-16-be") if _reads_as(head, name)), None)):
        return Encoding(wide, guessed=True)
    if (len(head) - len(head.translate(None, CONTROLS))) * 50 > len(head) + 50 * (b"\0" not in head):
        half = len(head) // 2
        for name, high, low in (("utf-16-le", head[1::2], head[::2]), ("utf-16-be", head[::2], head[1::2])):
            if high.count(0) * 2 > half and min(low, default=0) >= 9:
                return Encoding(name, guessed=True)
        return None
    text = data.decode(errors="replace")
    damaged = text.count("\ufffd", 0, -1 if len(data) == SAMPLE_BYTES else None)
    if not damaged or len(text) - len(text.encode("ascii", "ignore")) > 3 * damaged:
        return Encoding("utf-8")
    return None if b"\0" in head else _guess(data)


def text_of(data: bytes) -> str:
    """A whole file as text to look at, not to save again. Empty if it is not text."""
    found = encoding_of(data)
    return data[len(found.mark) :].decode(found.name, "replace") if found else ""


def _reads_as(head: bytes, name: str) -> bool:
    """Outside Latin scripts UTF-16 has few zero bytes, but its line ends still have them."""
    text = head.decode(name, "replace")[:-1]
    legible = "".join(text.split()).isprintable() and "\ufffd" not in text
    return legible and 2 * text.count("\n") >= max(head.count(b"\n"), 2)


def _guess(data: bytes) -> Encoding:
    import chardet

    sample = b"\n".join([line for line in re.split(rb"[\r\n]+", data) if not line.isascii()][:300])
    found = chardet.detect_all(sample, ignore_threshold=True, compat_names=False, include_encodings=CODE_PAGES.split())
    best = max(found, key=lambda each: each["confidence"] + PRIORS.get(each["encoding"] or "", 0))
    return Encoding(codecs.lookup(best["encoding"] or "cp1252").name, guessed=True)
