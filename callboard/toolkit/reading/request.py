"""What a caller asks of `read`."""

import codecs
import re
from dataclasses import dataclass, field

from callboard.errors import Refusal


@dataclass
class Request:
    """What to read. Every path in it has passed the workspace's bounds."""

    name: str
    root: str = ""
    path: str = ""
    start: int = 1
    offset: int = 0
    """Characters to skip in the line, page or slide `start`."""
    count: int | None = None
    member: str | None = None
    encoding: str | None = None
    reader: str | None = None
    """`module:function`, to use instead of detection."""
    kind: str = "binary"
    sidecars: dict[str, str] = field(default_factory=dict)
    ocr: bool = False
    recognized: dict[str, str] = field(default_factory=dict)
    """What the OCR engine made of the `scans` of an earlier pass."""


def request_for(start: int | str | None, count: int | None, member: str | None, encoding: str | None) -> Request:
    found = re.fullmatch(r"(\d{1,15})(?:\+(\d{1,15}))?", str(start or 1).strip())
    if not found or (count is not None and count < 1):
        raise Refusal(
            f"Cannot read from start={start!r} with limit={count!r}. Give a line or page number from 1, "
            "or the last page's `next`. To choose a sheet, table or file inside, use `member`."
        )
    try:
        if encoding:
            b"a".decode(encoding, "replace")
            encoding = codecs.lookup(encoding).name
    except LookupError:
        raise Refusal(f"'{encoding}' is no text encoding. Try utf-8, cp1252 or cp932.") from None
    first, offset = max(int(found[1]), 1), int(found[2] or 0)
    return Request("", start=first, offset=offset, count=count, member=member or None, encoding=encoding)
