"""A web page as text with its headings, lists, tables and links. Files on disk are read as written."""

import re
from collections.abc import Iterator
from html.parser import HTMLParser
from urllib.parse import urljoin

from callboard.toolkit.encoding import Encoding, encoding_of
from callboard.toolkit.reading.page import WorkspaceFileKind
from callboard.toolkit.reading.source import ReadSource

UNSEEN = {"script", "style", "template", "svg"}
BLOCKS = re.compile(r"p|div|br|hr|li|tr|h\d|title|pre|d[dt]|table|[ou]l|section|article|blockquote|header|footer")


def read(source: ReadSource) -> Iterator[str]:
    source.kind, source.format = WorkspaceFileKind.TEXT, "html"
    data = source.head(-1)
    declared = re.search(rb"<meta[^>]{1,200}charset=[\"']?([\w-]+)", data[:4096], re.I)
    found = encoding_of(data) or Encoding("utf-8")
    name = None if found.mark else source.request.encoding or (declared[1].decode() if declared else None)
    try:
        text = data[len(found.mark) :].decode(name or found.name, "replace")
    except LookupError:
        text = data.decode(found.name, "replace")
    page = Page(source.name)
    page.feed(text)
    page.close()
    yield from (line.rstrip() for line in "".join(page.parts).split("\n") if line.strip(" -#|"))


class Page(HTMLParser):
    def __init__(self, url: str) -> None:
        super().__init__()
        self.parts = ["\n"]
        self._url, self._link = url, ""
        self._unseen = self._verbatim = 0

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._unseen += tag in UNSEEN
        self._verbatim += tag == "pre"
        if BLOCKS.fullmatch(tag):
            self.parts.append("\n- " if tag == "li" else "\n" + "#" * int(tag[1]) + " " if tag[1:].isdigit() else "\n")
        elif tag in ("td", "th"):
            self.parts.append("| ")
        elif tag == "a" and (target := dict(attrs).get("href")) and not target.startswith(("#", "javascript:")):
            try:
                self._link = urljoin(self._url, target)[:500]
            except ValueError:
                self._link = ""

    def handle_endtag(self, tag: str) -> None:
        self._unseen = max(0, self._unseen - (tag in UNSEEN))
        self._verbatim = max(0, self._verbatim - (tag == "pre"))
        if BLOCKS.fullmatch(tag):
            self.parts.append("|\n" if tag == "tr" else "\n")
        elif tag in ("td", "th"):
            self.parts.append(" ")
        elif tag == "a" and self._link:
            self.parts.append(f" <{self._link}>")
            self._link = ""

    def handle_data(self, data: str) -> None:
        if not self._verbatim:
            data = re.sub(r"\s+", " ", data)
            data = data.lstrip() if self.parts[-1][-1].isspace() else data
        if data and not self._unseen:
            self.parts.append(data)
