"""Text as written, streamed: memory stays small whatever the size of the file or of a line."""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from callboard.toolkit.anchors import LINE_CHARS, clip, line_end, printable
from callboard.toolkit.encoding import SAMPLE_BYTES, Encoding, encoding_of, guess_notice
from callboard.toolkit.reading.page import ReadPage, cut_mark
from callboard.toolkit.reading.paging import TEXT_BYTES
from callboard.toolkit.reading.source import MIB, Piece, ReadSource, past_the_end

PACKED_LINE_CHARS = 64 * MIB
CHUNK_BYTES = 256 * 1024


class Bookmark(NamedTuple):
    """A place from which a file can be decoded on."""

    line: int
    column: int
    byte: int
    decoder_state: tuple[bytes, int]


@dataclass
class Index:
    """What earlier pages have found out about a file, so that the next one costs the same anywhere."""

    encoding: Encoding | None = None
    notice: str = ""
    end: str = "\n"
    bookmarks: set[Bookmark] = field(default_factory=set)


@lru_cache(maxsize=32)
def _index_of(version: object, encoding: str | None) -> Index:
    return Index()


class Lines:
    """A cursor over a text file. `number` is the line that it stands in, and `column` the characters before it."""

    def __init__(self, source: ReadSource) -> None:
        version = source.version() if (source.size or 0) > CHUNK_BYTES else ()
        index = self._index = _index_of(version, source.request.encoding) if version else Index()
        if (found := index.encoding) is None:
            sample = source.head(SAMPLE_BYTES)
            found = encoding_of(sample, source.request.encoding) or Encoding("utf-8")
            index.end, index.notice = line_end(found.decode(sample)), guess_notice(sample, found) * found.guessed
            index.encoding = found
        source.encoding = found.name
        source.step("text", found.name + ", guessed" * found.guessed + ", with a BOM" * bool(found.mark))
        if index.notice:
            source.warn("encoding_guessed", index.notice)
        self.end, self._file = index.end, source.file
        self._decoder = codecs.getincrementaldecoder(found.name)("replace")
        self._text, self._at = "", 0
        wanted = source.request.start, source.request.offset
        start = Bookmark(1, 0, len(found.mark), self._decoder.getstate())
        self.number, self.column, byte, state = max([start, *(b for b in list(index.bookmarks) if b[:2] <= wanted)])
        self._file.seek(byte)
        self._decoder.setstate(state)

    def more(self) -> bool:
        while self._at == len(self._text):
            self._index.bookmarks.add(Bookmark(self.number, self.column, self._file.tell(), self._decoder.getstate()))
            data = self._file.read(CHUNK_BYTES)
            self._text, self._at = self._decoder.decode(data, not data), 0
            if not data:
                break
        return self._at < len(self._text)

    def take(self, most: int) -> str:
        """Up to `most` characters of this line, with its ending if that is among them."""
        parts = []
        while most and self.more():
            found = self._text.find(self.end, self._at, self._at + most)
            parts.append(self._text[self._at : self._at + most if found < 0 else found + 1])
            self._at += len(parts[-1])
            most -= len(parts[-1])
            self.column += len(parts[-1])
            if found >= 0:
                self.number, self.column = self.number + 1, 0
                break
        return "".join(parts)

    def seek(self, number: int) -> int:
        """Move to the start of a line. Returns the number of the last line passed."""
        last = self.number - (not self.column)
        while self.number < number and self.more():
            if self.number + (ends := self._text.count(self.end, self._at)) < number:
                rest = len(self._text) - (self._text.rfind(self.end) + 1 if ends else self._at)
                self.number, self.column = self.number + ends, rest if ends else self.column + rest
                self._at = len(self._text)
                last = self.number - (not self.column)
            while self.number < number and self._at < len(self._text):
                last = self.number
                self.take(MIB)
        return last


def page(source: ReadSource) -> ReadPage:
    """A page of a file's own lines, with their endings."""
    request, lines = source.request, Lines(source)
    last = lines.seek(request.start)
    if request.start > 1 and not lines.more() and request.start > last + 1:
        raise past_the_end(source, last)
    if request.offset:
        return _rest_of_line(source, lines)
    shown: list[str] = []
    room = TEXT_BYTES
    following = None
    while lines.more():
        number, line = lines.number, lines.take(LINE_CHARS + 2)
        cut = len(line.rstrip("\r\n")) > LINE_CHARS
        text = printable(line[:LINE_CHARS] + cut_mark(number) + lines.end if cut else line)
        room -= len(text.encode()) + len(str(number)) + 6
        if room < 0 or len(shown) == request.count:
            following = number
            break
        shown.append(text)
        if cut:
            source.warn("long_line", f"Lines over {LINE_CHARS:,} characters are cut. Each says how to read on.")
            # The end of an enormous line is not worth the wait until someone asks for what follows it.
            if lines.number == number and len(lines.take(16 * MIB)) == 16 * MIB and lines.number == number:
                following = number + 1
                break
    text = "".join(shown)
    if "\ufffd" in text:
        source.warn("invalid_bytes", f"Bytes that are not valid {source.encoding} are shown as \ufffd.")
    if "\0" in text:
        source.warn("invalid_bytes", "The text holds NUL characters. If they follow every letter, that part is UTF-16.")
    if "\x1b$B" in text:
        source.warn("invalid_bytes", 'The text has the escapes of ISO-2022-JP. Give encoding="iso2022_jp" to read it.')
    return source.page(text, following, request.start)


def _rest_of_line(source: ReadSource, lines: Lines) -> ReadPage:
    number, offset = source.request.start, source.request.offset
    while lines.number == number and lines.column < offset and lines.more():
        lines.take(min(offset - lines.column, MIB))
    rest = lines.take(TEXT_BYTES + 1) if lines.number == number else ""
    text = clip(rest, TEXT_BYTES)
    if len(text) < len(rest):
        return source.page(text, f"{number}+{offset + len(text)}")
    return source.page(text, lines.number if lines.more() else None)


def read(source: ReadSource) -> Iterator[Piece]:
    """The lines of text inside a container. They cannot be edited, so they have no anchors."""
    lines = Lines(source)
    while lines.more():
        number = lines.number
        if number < source.request.start:
            yield lines.seek(min(source.request.start, number + 100_000)), None
            continue
        yield number, lines.take(PACKED_LINE_CHARS).rstrip("\r\n")
        if lines.number == number and lines.more():
            source.warn("too_large", f"Line {number} is cut at {PACKED_LINE_CHARS:,} characters. Unpack the file.")
            lines.seek(number + 1)
