"""Hashline anchors: `12:a3f` names line 12 and stops naming it once its text changes."""

import re
import zlib

from callboard.errors import Refusal
from callboard.toolkit.encoding import text_of

LINE_CHARS = 8000
"""A longer line is cut where it is shown, and its anchor covers this much of it."""
PREFIX = re.compile(r"^\d+:[0-9a-f]{3}\|", re.M)


def anchor(number: int, line: str) -> str:
    text = line.rstrip("\r\n")[:LINE_CHARS]
    return f"{number}:{zlib.crc32(printable(text).encode()) & 0xFFF:03x}"


def without_anchors(typed: str, original: str) -> str:
    """Models copy the anchors along with the lines that they were shown. They stay only if the file has such text."""
    return typed if PREFIX.search(original) else PREFIX.sub("", typed)


def as_meant(typed: str, before: bytes) -> str:
    """What a model means to put in place of `before`. Only a line copied whole shows that anchors are not text."""
    if not PREFIX.search(typed):
        return typed
    original = text_of(before)
    if PREFIX.search(original):
        return typed
    lines = enumerate(split_lines(original, line_end(original)), 1)
    shown = {f"{anchor(number, line)}|": line.rstrip() for number, line in lines}
    given = typed.splitlines()
    anchored = [(found[0], line[found.end() :].rstrip()) for line in given if (found := PREFIX.match(line))]
    if any(shown.get(prefix) == text for prefix, text in anchored):
        return PREFIX.sub("", typed)
    if len(anchored) == len(given) or any(prefix in shown for prefix, _ in anchored):
        raise Refusal("Lines start with the anchor that read shows, which is not text. Leave those out.")
    return typed


def line_end(text: str) -> str:
    """What ends a line. A lone CR does so only in a file without LF, as classic Mac programs save it."""
    return "\r" if "\r" in text and "\n" not in text else "\n"


def split_lines(text: str, end: str = "\n") -> list[str]:
    """Lines with their endings. Unlike `str.splitlines`, this counts them as git and ripgrep do."""
    *whole, last = text.split(end)
    return [line + end for line in whole] + ([last] if last else [])


def printable(text: str) -> str:
    """Text that UTF-8 can hold: bytes that did not decode become U+FFFD."""
    return text if text.isascii() else re.sub("[\ud800-\udfff]", "\ufffd", text)


def clip(text: str, size: int) -> str:
    """At most `size` bytes of UTF-8, cut between characters."""
    return printable(text[:size]).encode()[:size].decode(errors="ignore")
