"""Hashline anchors: `12:a3f` names line 12 and stops naming it once its text changes."""

import re
import zlib

from callboard.errors import Refusal

LINE_CHARS = 8000
"""A longer line is cut where it is shown, and its anchor covers this much of it."""
PREFIX = re.compile(r"^(\d{1,9}):[0-9a-f]{3}\|", re.M)


def anchor(number: int, line: str) -> str:
    text = line.rstrip("\r\n")[:LINE_CHARS]
    return f"{number}:{zlib.crc32(printable(text).encode()) & 0xFFF:03x}"


def refuse_copied_anchor(typed: str, original: str) -> None:
    """An anchor is no part of a file. Its hash tells one that was copied from text that only looks like one."""
    if (found := PREFIX.search(typed)) and not PREFIX.search(original):
        lines, number = split_lines(original, line_end(original)), int(found[1])
        if 0 < number <= len(lines) and found[0] == f"{anchor(number, lines[number - 1])}|":
            raise Refusal(f"'{found[0]}' is an anchor, which is not part of the file. Give the text without anchors.")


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
