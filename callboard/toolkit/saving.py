"""From a model's text to a file's bytes, in the form that the file already has."""

import codecs
import re
from collections import defaultdict, deque
from functools import cached_property
from pathlib import PurePath

from callboard.errors import Refusal
from callboard.toolkit.anchors import line_end, printable, split_lines
from callboard.toolkit.encoding import Encoding, declared_in, encoding_of

NEVER_TEXT = re.compile(
    r"\.(?:pdf|do[ct][xm]?|xl[st][xmb]?|p(?:pt|ps|ot[xm])[xm]?|od[tspg]|pages|numbers|epub|png|jpe?g|gif|webp|bmp|ico"
    r"|tiff?|hei[cf]|avif|psd|zip|tar|t?gz|bz2|xz|7z|rar|jar|whl|sqlite3?|parquet|mp[34]|wav|mov|ttf|woff2?|exe"
    r"|np[yz]|pkl|pickle|h5|hdf5|feather|duckdb|accdb|vsdx|zst|m4a|ogg|flac|webm|mkv|avi|otf|wasm|dll)",
    re.I,
)
OPENINGS = {".ipynb": "{", ".rtf": "{\\rtf"}
"""Documents that are stored as text, and how that text must start."""


class TextFile:
    """A text file's content, decoded so that encoding it again gives back every byte."""

    def __init__(self, name: str, data: bytes, given: str | None = None) -> None:
        self.name, self.data = name, data
        found = encoding_of(data, _checked(given))
        if found is None or data.startswith((b"%PDF-", b"PK\3\4", b"SQLite format 3\0", b"\xd0\xcf\x11\xe0")):
            raise Refusal(
                f"'{name}' is not a text file, and text in its place would destroy it. "
                "Change it with a program, or write to a new file such as a .md or .csv."
                + " If it is text with NUL or control characters, give `encoding`."
                * (found is None)
            )
        declared = declared_in(name, data) if data.isascii() and not given else None
        self.encoding = Encoding(declared) if declared else found
        if self.encoding.name.startswith(("iso2022", "hz", "utf-7")):
            raise Refusal(
                f"In {self.encoding.name} a byte's meaning depends on those before it, so a change could garble "
                f"'{name}'. Write the text to a new file."
            )
        try:
            self.raw = data[len(found.mark) :].decode(self.encoding.name, self.encoding.errors)
            if len(found.mark) + len(self.old_bytes(self.raw)) != len(data):
                raise UnicodeError
        except UnicodeError:
            raise Refusal(f"'{name}' is not clean {self.encoding.name}, so a change could damage it.") from None

    @cached_property
    def usual_ending(self) -> str:
        return "\r\n" if 2 * self.raw.count("\r\n") > self.raw.count("\n") else line_end(self.raw)

    def old_bytes(self, text: str) -> bytes:
        """The bytes of a part of `raw`."""
        return text.encode(self.encoding.name, self.encoding.errors)

    def new_bytes(self, text: str) -> bytes:
        """The bytes for new text. On a guess, only ASCII is written, which is the same in every likely encoding."""
        if self.encoding.guessed and text and not (text.isascii() and self.old_bytes(text) == text.encode()):
            raise Refusal(
                f"The encoding of '{self.name}' is only a guess ({self.encoding.name}), so this text could be saved "
                "as other characters. Keep to ASCII, or give `encoding` if you know it."
            )
        return _encoded(self.name, text, self.encoding.name)

    def replaced(self, text: str) -> bytes:
        """All new content with the old mark. A line that stays keeps its bytes, and a new one gets the usual ending."""
        kept: dict[str, deque[str]] = defaultdict(deque)
        for line in split_lines(self.raw, line_end(self.raw)):
            kept[printable(line).rstrip("\r\n")].append(line)
        parts = [self.encoding.mark]
        for line in split_lines(text.removeprefix("\ufeff") if self.encoding.mark else text):
            body = line.rstrip("\r\n")
            ending, same = line[len(body) :], kept.get(body)
            old = (same.popleft() if len(same) > 1 else same[0]) if same else ""
            old_body = old.rstrip("\r\n")
            if ending == "\n":
                ending = old[len(old_body) :] or self.usual_ending
            parts += [self.old_bytes(old_body) if old else self.new_bytes(body), self.old_bytes(ending)]
        return b"".join(parts)


def saved(name: str, before: bytes | None, text: str, encoding: str | None) -> bytes:
    """What `write` saves. `encoding` is the one to save in; without it, a new file is UTF-8 unless it names another."""
    text = printable(text)
    if not text.lstrip("\ufeff \t\r\n").startswith(opening := OPENINGS.get(PurePath(name).suffix.lower(), "")):
        raise Refusal(
            f"No program could open '{name}' with this text, since such a file starts with {opening}. "
            "Write it in its own format, or write a .md or .txt file."
        )
    declared = declared_in(name, text[:2048].encode())
    if not before:
        if NEVER_TEXT.fullmatch(suffix := PurePath(name).suffix):
            raise Refusal(
                f"A {suffix} file is not text, so no program could open '{name}'. "
                "Make it with a program, or write a .md, .csv, .html or .svg file."
            )
        return _encoded(name, text, _checked(encoding) or declared or "utf-8")
    old = TextFile(name, before)
    wanted = _checked(encoding)
    if not wanted and declared and declared != declared_in(name, before) and not old.encoding.mark:
        wanted = declared  # New text that names another encoding than the old text did is meant to be saved in it.
    if wanted and (wanted != old.encoding.name or old.encoding.guessed):
        return _encoded(name, re.sub(r"(?<!\r)\n", old.usual_ending, text), wanted)
    return old.replaced(text)


def _checked(encoding: str | None) -> str | None:
    try:
        b"a".decode(encoding or "ascii", "replace")  # This also refuses codecs such as base64.
        return encoding and codecs.lookup(encoding).name
    except LookupError:
        raise Refusal(f"'{encoding}' is no text encoding. Try utf-8, cp1252 or cp932.") from None


def _encoded(name: str, text: str, encoding: str) -> bytes:
    try:
        return text.encode(encoding)
    except UnicodeEncodeError as error:
        raise Refusal(
            f"'{name}' is saved as {encoding}, which has no {text[error.start]!a}. "
            'Use another character, or write the whole file again with encoding="utf-8".'
        ) from None
