"""From a path or a `data:` URL to a page: the bounds, the sidecars, the choice of reader, and OCR."""

import base64
import codecs
import contextlib
import mimetypes
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from urllib.parse import unquote_to_bytes

from callboard import threads
from callboard.errors import Refusal
from callboard.toolkit.bounds import Bounds
from callboard.toolkit.reading import pool
from callboard.toolkit.reading.detect import HEAD_BYTES, check_name, detect, kind_by_name
from callboard.toolkit.reading.formats import text
from callboard.toolkit.reading.ocr import OcrEngine
from callboard.toolkit.reading.page import ReadPage, WorkspaceFileKind
from callboard.toolkit.reading.source import (
    MIB,
    Read,
    ReadSource,
    Request,
    Unreadable,
    numbered,
    open_source,
    paginate,
)

DATA_URL_CHARS = 32 * MIB


@dataclass(frozen=True)
class Reader:
    """A file format. `matches(head, name)` gets the first 8 KiB, and `read(source)` yields lines.

    Given as "module:function", `read` runs in the parser process, under its limits; given as a function,
    it runs on a thread of this one.
    """

    name: str
    matches: Callable[[bytes, str], bool]
    read: Read | str
    kind: WorkspaceFileKind = WorkspaceFileKind.TEXT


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


def locate(bounds: Bounds, path: str, request: Request) -> tuple[Request, bytes | None]:
    """The request with its file filled in, or with the bytes of a `data:` URL."""
    if path[:5].lower() == "data:":
        return _data_url(path, request)
    place = bounds.resolve(path)
    if len(request.member or "") > 4096:
        raise Refusal("`member` is too long to be the name of anything in a file.")
    if request.member and (reason := bounds.hides_member(place, request.member)):
        raise Refusal(f"'{request.member}' {reason}, so no tool may read it. Go on without it.")
    name = bounds.relative(place)
    stem = name.removesuffix(place.suffix)
    spellings = {
        "ocr": [f"{name}.ocr.txt", f"{name}.OCR.TXT"],
        "text": [f"{name}.txt", f"{name}.TXT"],
        "aae": [f"{base}.{end}" for base in (name, stem, stem.upper(), stem.lower()) for end in ("AAE", "aae")],
        "wal": [f"{name}-wal"],
    }
    sidecars: dict[str, str] = {}
    for role, names in spellings.items():
        for other in names:
            with contextlib.suppress(Refusal, OSError):
                if (bounds.root / other).is_file():
                    sidecars.setdefault(role, str(bounds.resolve(other)))
    return replace(request, name=name, root=str(bounds.root), path=str(place), sidecars=sidecars), None


async def read(
    request: Request,
    data: bytes | None,
    readers: Sequence[Reader] = (),
    ocr: OcrEngine | None = None,
    seconds: float = 60,
) -> ReadPage:
    here: tuple[ReadSource, ReadPage | None] = await threads.call(_read_here, request, data, readers)
    source, page = here
    if page:
        return page
    request = replace(source.request, ocr=ocr is not None)
    try:
        found, scans = await pool.parse(request, data, seconds)
        if ocr and scans:
            recognized = {key: await ocr.recognize(scan) for key, scan in scans.items()}
            found, _ = await pool.parse(replace(request, recognized=recognized), data, seconds)
    except Unreadable as error:
        if source.format in ("zip", "ole", "tiff"):
            source.kind = kind_by_name(source) or source.kind
        source.warn(error.code, str(error))
        return source.page("", None)
    return found


def _read_here(request: Request, data: bytes | None, readers: Sequence[Reader]) -> tuple[ReadSource, ReadPage | None]:
    """Plain text needs no parser, so it does not pay for a process."""
    source = open_source(request, data)
    with source.file:
        head = source.head(HEAD_BYTES)
        for reader in readers:
            if reader.matches(head, PurePath(request.name).name):
                source.kind, source.format = reader.kind, reader.name
                source.step(reader.name)
                if isinstance(reader.read, str):
                    source.request = replace(request, reader=reader.read, kind=reader.kind)
                    return source, None
                return source, paginate(source, numbered(source, reader.read))[0]
        found = detect(source)
        if request.reader or request.member or not (found == "text" or (found == "binary" and request.encoding)):
            return source, None
        source.kind, source.format = WorkspaceFileKind.TEXT, "text"
        source.step("detect", "text, by content")
        check_name(source)
        return source, text.page(source)


def _data_url(url: str, request: Request) -> tuple[Request, bytes]:
    header, comma, body = url.partition(",")
    if len(url) > DATA_URL_CHARS:
        raise Refusal("A data: URL may have 32 MiB. Save the content as a file and read that.")
    media_type, *options = (part.strip() for part in header[5:].lower().split(";"))
    data = unquote_to_bytes(body.encode(errors="replace"))
    try:
        if not comma:
            raise ValueError("it has no comma")
        if "base64" in options:
            data = b"".join(data.split()).rstrip(b"=")
            data = base64.b64decode(data + b"=" * (-len(data) % 4), validate=True)
    except ValueError as error:
        raise Refusal(f"The data: URL is malformed ({error}). Write data:TYPE;base64,DATA.") from None
    charset = next((option[8:] for option in options if option.startswith("charset=")), None)
    encoding = request.encoding or request_for(1, None, None, charset).encoding
    name = Path("data").with_suffix(mimetypes.guess_extension(media_type) or "").name
    return replace(request, name=name, encoding=encoding), data
